/* The QP state machine: which changes exist, and which attributes each needs and allows. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

#include "base/phrase.h"

struct vb_qp_change {
	bool legal;
	int required, optional; /* enum ibv_qp_attr_mask */
};

/* Each half of an XRC connection accepts the other half's attributes, and drops them. */
int vb_qp_ignored_attributes(enum ibv_qp_type type);

struct vb_qp_change vb_qp_change(enum ibv_qp_type type, enum ibv_qp_state from,
				 enum ibv_qp_state to);

/* Every fault of a refused change is named, so that one run finds them all. */
static inline struct vb_phrase *vb_next_fault(struct vb_phrase *why)
{
	if (why->length)
		vb_say(why, "; ");
	return why;
}

/* Says what the mask lacks, and has too much. Returns whether there is such a change at all. */
bool vb_say_mask_faults(struct vb_phrase *why, struct vb_qp_change change, int mask);
