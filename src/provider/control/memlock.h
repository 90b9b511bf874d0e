/* Counts what a card's driver would pin against RLIMIT_MEMLOCK. */
#pragma once

#include "provider/context.h"

/* What one object has been charged. It starts as zeros. */
struct vb_memlock {
	uint64_t bytes;
	bool is_queue;
};

/*
 * Each returns 0 or ENOMEM. As in Linux, a region counts all its pages, whatever else has them
 * too. A queue counts the least that a ConnectX needs for it.
 */
int vb_memlock_region(struct vb_memlock *charge, uintptr_t address, size_t length);
int vb_memlock_cq(struct vb_memlock *charge, uint32_t entries);
int vb_memlock_work_queues(struct vb_memlock *charge, const struct ibv_qp_cap *cap);

/* Takes back the charge of this proxy's object. */
void vb_memlock_return(struct vb_memlock *charge, const struct vb_proxy *proxy);
