/* Reaching the bytes of a region that has no address in this process. */
#pragma once

#include "memory/exchange.h"

struct vb_reach {
	const struct vb_region *region;
	struct vb_peer *owner;
	struct vb_descriptors descriptors;
};

/* Returns as vb_exchange_reach() does. */
static inline int vb_reach_open(struct vb_reach *reach, const struct vb_region *region)
{
	reach->region = region;
	return vb_exchange_reach(region, &reach->owner, &reach->descriptors);
}

/*
 * Copies to or from the region. A write stores its last byte last. Returns 0, EFAULT or ESRCH; or,
 * where the owner has to copy, what vb_owner_copy() does.
 */
int vb_reach_transfer(const struct vb_reach *reach, uint64_t offset, char *bytes, uint32_t length,
		      bool writing);

/* An atomic on an aligned word of the region's shared part, of which this process has no view. */
int vb_reach_atomic(const struct vb_reach *reach, uint64_t offset, enum vb_atomic_op op,
		    uint64_t operand, uint64_t swap, uint64_t *original);
