/* Which queues get a frame. Every port sees it, and decides by its own rules. */
#pragma once

#include "fabric/settings.h"
#include "transport/frame.h"

struct vb_steering {
	struct vb_guard *guard;
	const union vb_flow_fields *fields;
	uint32_t sender;
	/* By device: the rank of the best rule that traps the frame. */
	uint8_t trapped_at[VB_MAX_DEVICES];
};

void vb_steering_begin(struct vb_steering *steering, struct vb_guard *guard,
		       const struct vb_frame *frame, uint32_t sender);

/*
 * The lowest QP number above `after` that gets the frame, or 0. Going by number gives a queue one
 * copy however many rules lead to it, and lets a sender resume from a single word.
 */
uint32_t vb_steering_next(const struct vb_steering *steering, uint32_t after);
