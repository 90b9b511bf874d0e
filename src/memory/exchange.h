/* Trading descriptors with peers. Nobody ever waits for an answer on the data path. */
#pragma once

#include "memory/peers.h"

/* `ended` runs on the service thread when another process has deregistered one of our regions. */
int vb_exchange_open(void (*ended)(uint64_t address, uint64_t serial));
bool vb_exchange_is_open(void);

void vb_exchange_tell_ended(vb_pid owner, uint64_t address, uint64_t serial);

/* Wakes a process to look for memory/owner_copy.h's requests. False if it has to be repeated. */
bool vb_exchange_tell_copy(vb_pid owner);

/* This process's own descriptors, which last until it leaves the fabric. It takes no lock. */
struct vb_descriptors vb_exchange_own_descriptors(void);

/*
 * Finds the region's owner, which may be this process, and its descriptors. They stay valid while
 * the caller holds a guard. Returns 0, ENOMEM, ESRCH, or EAGAIN after asking for them.
 */
int vb_exchange_reach(const struct vb_region *region, struct vb_peer **owner,
		      struct vb_descriptors *descriptors);

/* Makes this process retry its queued requests within `delay` nanoseconds. */
void vb_exchange_retry_in(uint64_t delay);
