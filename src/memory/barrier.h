/* Keeps the program from writing to pages, pinning them or waiting on them while they move. */
#pragma once

#include <signal.h>

#include "memory/system.h"

enum {
	VB_MOVE_STEP =
		4 << 20 /* pages move this much at a time, to bound the memory that is held twice */
};

static inline struct vb_range vb_first_step(struct vb_range range)
{
	return (struct vb_range){ range.start, VB_MIN(range.end, range.start + VB_MOVE_STEP) };
}

/* Blocks signals, because a handler could write to the pages. Returns the mask to restore. */
sigset_t vb_block_signals(void);

/* A barrier for anonymous pages, or for those of the pool; -1 if this process may not have one. */
int vb_barrier_open(struct vb_range pages, bool pooled);

/* From now on, writers wait. Anonymous pages must be present. */
bool vb_barrier_raise(int barrier, struct vb_range pages);

/* Lets the writers of pages that have been replaced go on. Closing the barrier lets all go on. */
void vb_barrier_wake(int barrier, struct vb_range pages);

/* Faults the pages in without changing them. */
bool vb_populate(struct vb_range pages, bool writing);
