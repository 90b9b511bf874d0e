/* A set of ranges that may overlap: a treap, in which each node knows its subtree's last end. */
#pragma once

#include "memory/system.h"

struct vb_interval {
	struct vb_range range;
	uint64_t tag; /* unique among those with the same start */
	uint64_t last_end;
	struct vb_interval *child[2];
};

void vb_intervals_add(struct vb_interval **root, struct vb_interval *interval);
void vb_intervals_remove(struct vb_interval **root, struct vb_interval *interval);
struct vb_interval *vb_intervals_find(struct vb_interval *root, uint64_t start, uint64_t tag);

/* The first interval that overlaps `range` and comes after `previous`, which may be NULL. */
struct vb_interval *vb_intervals_next(struct vb_interval *root, struct vb_range range,
				      const struct vb_interval *previous);

/* The first part of `range` that no interval covers; empty if there is none. */
struct vb_range vb_intervals_gap(struct vb_interval *root, struct vb_range range);
