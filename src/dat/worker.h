/* An IA's thread. It serves rdma_cm, timeouts, armed CQs, the device's events and CNO agents. */
#pragma once

#include "dat/ia.h"

/*
 * Starts the thread if need be. That is put off until something depends on it: a device can
 * register memory more cheaply in a process that has a single thread.
 */
bool vb_worker_start(struct vb_ia *ia);

/* Makes it look at the IA's deadline and agents again. */
void vb_worker_wake(struct vb_ia *ia);

/* Lets go of the lock while it waits for the thread to end. */
void vb_worker_stop(struct vb_ia *ia);
