/*
 * How a QP takes receives from its SRQ. A sender locks only the QP's intake, a receive queue of one
 * slot, and moves the SRQ's oldest receive there with a compare-and-swap. So a stopped sender keeps
 * one receive, as a half-delivered message does on a card, and holds up no other QP. In the SRQ's
 * `consumed`, the low half is the position and the high half is the last intake that took a
 * receive. An intake's own `consumed` says which receive it holds, or is 0.
 */
#pragma once

#include "object/rq.h"

enum {
	VB_XRC_INTAKES = 16
};

/* `count` intakes in a row, for the receives of `srq`. 0 if there is no room. */
vb_ref vb_intakes_create(const struct vb_allocator *allocator, const struct vb_rq_record *srq,
			 unsigned count);

/* Once nobody can find them. */
void vb_intakes_destroy(const struct vb_allocator *allocator, vb_ref intakes, unsigned count);

/*
 * An XRC SRQ's QPs are in other arenas, so it has intakes of its own, and a sender locks any that
 * is free. Returns that, or NULL. Those that ask `for_the_first` exclude one another too.
 */
struct vb_rq_record *vb_intakes_try_lock(struct vb_arena *arena, const struct vb_rq_record *srq,
					 bool for_the_first);

/* The rest need the intake's lock. */

/* The receive that the intake holds, or else one that it takes now. NULL if none is posted. */
const struct vb_recv_wqe *vb_intake_take(struct vb_arena *arena, struct vb_rq_record *intake,
					 struct vb_rq_record *srq);

/* Puts back a receive that was not used. False if it has to stay, because later ones have gone. */
bool vb_intake_put_back(struct vb_arena *arena, struct vb_rq_record *intake,
			struct vb_rq_record *srq);
