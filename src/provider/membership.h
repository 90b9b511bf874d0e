/*
 * How long this process is a member of its fabric. With no device open it holds no thread,
 * descriptor or mapping, as on rdma-core.
 */
#pragma once

#include <stdbool.h>

/* Keeps the process from leaving. Open contexts, their objects and librdmacm each hold once. */
void vb_membership_hold(void);

/* The last release leaves the fabric. It waits for the service thread, so hold no lock. */
void vb_membership_release(void);

/* Under a hold: joins, unless the process has. Says why on failure, and sets errno. */
bool vb_attach_process(void);
