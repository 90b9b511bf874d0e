/* The runs of this process's pages that are in the pool. Use them under the registry's lock. */
#pragma once

#include "memory/intervals.h"
#include "memory/mappings.h"

struct vb_extent {
	uint64_t position;     /* in the pool; 0 for a free slot */
	struct vb_range home;  /* where its pages were when they moved in */
	uint64_t mapped;       /* bytes that have not been moved out */
	uint64_t born, cost;   /* nanoseconds */
	uint32_t shared_parts; /* the regions that reach it through a shared part */
	unsigned misses;       /* searches in a row that found no mapping of it */
	bool strayed;	       /* its pages may be mapped outside the regions that hold them */
	bool locked_atomics;   /* some region reaches its pages without a shared part */
};

/* Moves the pages in, or as many of the first ones as it can. NULL if it cannot or should not. */
struct vb_extent *vb_extent_create(struct vb_range pages, uint64_t mapping_end);

/* Whether there is room and budget for a new extent. */
bool vb_extents_can_grow(void);

/* The extent of a pooled mapping, or NULL. */
struct vb_extent *vb_extent_of(const struct vb_mapping *mapping);

uint32_t vb_extent_slot(const struct vb_extent *extent);

/* Visits the extents: start with NULL. */
struct vb_extent *vb_extent_next(const struct vb_extent *previous);

/* After a region over `pages` has gone: moves out what none of the `live` regions covers. */
void vb_extent_settle(struct vb_extent *extent, struct vb_range pages, struct vb_interval *live);

/*
 * A leftover is an extent that outlasts its regions, because its pages could not move out. This
 * tries again: at once if `now`, and otherwise only if the last try is long enough ago.
 */
void vb_extents_retry_leftovers(struct vb_interval *live, bool now);

/* Frees the leftovers that the program has unmapped. Returns whether any remains. */
bool vb_extents_reap_leftovers(void);

bool vb_extents_any_leftover(void);
uint32_t vb_extents_count(void);
bool vb_extents_any_strayed(void);

/* Whether this process, or one that it was forked from, has ever moved pages. Needs no lock. */
bool vb_extents_ever(void);

/* In a forked child. */
void vb_extents_forget(void);
