/* The steps of delivering one message, which ordinary receives and tag matching share. */
#pragma once

#include "object/intake.h"
#include "transport/request.h"

/*
 * Takes the lock that a delivery holds throughout: the receive queue's, or for an SRQ that of an
 * intake. Returns whose it is, or NULL if it is busy.
 */
static inline struct vb_rq_record *vb_delivery_try_lock(const struct vb_destination *to)
{
	struct vb_rq_record *queue = to->rq;

	if (vb_unlikely(to->qp->intake))
		queue = vb_arena_at(to->arena, to->qp->intake);
	else if (vb_unlikely(queue->intakes))
		/*
		 * A receive that is open needs the same lock for every packet, and for its flush.
		 */
		return vb_intakes_try_lock(to->arena, queue, to->open);
	return vb_rq_try_lock(to->arena, queue) ? queue : NULL;
}

/* After a delivery that consumed nothing, and before its lock is let go. */
static inline void vb_delivery_undo(const struct vb_destination *to, struct vb_rq_record *locked)
{
	if (locked != to->rq)
		vb_intake_put_back(to->arena, locked, to->rq);
}

struct vb_delivery {
	const struct vb_destination *to;
	struct vb_rq_record *locked; /* from vb_delivery_try_lock() */
	struct vb_key_record *invalidating;
	const struct ibv_sge *sges; /* the buffer */
	uint32_t num_sge;
	uint32_t filled; /* by the message's earlier packets */
	bool is_partial; /* more are coming, so the receive stays open */
	/* The store that consumes the buffer, made together with the completion. */
	_Atomic uint64_t *commit_word;
	uint64_t commit_value;
	/* Built here: the poller is spinning on the ring's entry, and would steal its line. */
	struct vb_cqe entry;
};

/* Starts the completion. `request` is NULL for a flush. */
void vb_delivery_start(struct vb_delivery *delivery, const struct vb_destination *to,
		       struct vb_rq_record *locked, const struct vb_request *request);

/* Chooses the queue's oldest receive as the buffer. NULL if none is posted. */
const struct vb_recv_wqe *vb_delivery_take_oldest(struct vb_delivery *delivery);

/* Chooses the receive that is open. On UC a message that follows a lost one starts it afresh. */
void vb_delivery_resume(struct vb_delivery *delivery, bool continues);

/* Puts `length` bytes in the buffer that the SGEs describe. */
enum vb_outcome vb_delivery_scatter(struct vb_delivery *delivery, const struct ibv_sge *sges,
				    uint32_t count, const struct vb_span *data, uint32_t length);

/*
 * If `outcome` is one that a receive completes with, publishes the completion and consumes the
 * buffer. Returns `outcome`; or VB_BUSY, and then nothing is consumed.
 */
enum vb_outcome vb_delivery_complete(struct vb_delivery *delivery, enum vb_outcome outcome);
