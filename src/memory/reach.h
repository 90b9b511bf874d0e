/* Bytes of a region that have no address here: the choice among the ways to them. */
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

/* Copies to or from the region. A write stores its last byte last. Returns 0, EFAULT or ESRCH. */
int vb_reach_transfer(const struct vb_reach *reach, uint64_t offset, char *bytes, uint32_t length,
		      bool writing);
