/* This process's mappings of other processes' shared pages. */
#pragma once

#include "fabric/process.h"

/* An extent is a run of pages that were moved into their owner's pool together. */
enum {
	VB_MAX_EXTENTS = 2048
};

/* Each extent starts at a multiple of this in the pool, and no later one starts there again. */
#define VB_EXTENT_STRIDE (UINT64_C(1) << 37)

struct vb_view {
	_Atomic uint64_t position; /* of the extent in the pool; 0 if nothing is mapped */
	char *base;
	size_t size;
};

struct vb_views {
	vb_pid owner;
	struct vb_view of_extent[VB_MAX_EXTENTS];
};

/* By process slot. An entry that is taken out is freed only after this process's guards move on. */
extern _Atomic(struct vb_views *) vb_views[VB_MAX_PROCESSES];

/* Where a position in the owner's pool is mapped here, or NULL. */
static inline char *vb_view_find(vb_pid owner, uint32_t extent_slot, uint64_t position)
{
	struct vb_views *views = atomic_load(&vb_views[VB_PID_SLOT(owner)]);

	if (vb_unlikely(!views || views->owner != owner))
		return NULL;

	struct vb_view *view = &views->of_extent[extent_slot];
	uint64_t within = position % VB_EXTENT_STRIDE;

	if (atomic_load_explicit(&view->position, memory_order_acquire) != position - within)
		return NULL;
	return view->base + within;
}

/* The rest is called under the peers' lock. */

struct vb_shared_part;

/*
 * Maps the extent that holds a shared part, and returns that part's first byte. Returns NULL if
 * there is no room.
 */
char *vb_view_open(struct vb_views **views, vb_pid owner, int pool,
		   const struct vb_shared_part *shared_part);

/* Both accept NULL. A forked child has inherited none of the mappings. */
void vb_views_withdraw(struct vb_views *views);
void vb_views_free(struct vb_views *views, bool forked);
