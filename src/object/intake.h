/*
 * A QP's way into its SRQ. A sender locks only the QP's intake, a receive queue of one slot, and
 * moves the SRQ's oldest receive there with a compare-and-swap. So a sender that is stopped keeps
 * one receive, as a message that is half way does on a card, and keeps no other QP waiting.
 *
 * The SRQ's `consumed` has the last intake to take a receive above its position. The intake's own
 * says what it holds, and is 0 if that is nothing.
 */
#pragma once

#include "object/rq.h"

/* These need the intake's lock. */

/* The receive that the intake holds, or else one that it takes now. NULL if none is posted. */
const struct vb_recv_wqe *vb_intake_take(struct vb_arena *arena, struct vb_rq_record *intake,
					 struct vb_rq_record *srq);

/* Puts back a receive that was not used. False if it has to stay, because later ones have gone. */
bool vb_intake_put_back(struct vb_arena *arena, struct vb_rq_record *intake,
			struct vb_rq_record *srq);
