/* The steps of delivering one message, which ordinary receives and tag matching share. */
#pragma once

#include "transport/request.h"

/* The receive queue's lock is held throughout. */
struct vb_delivery {
	const struct vb_destination *to;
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
		       const struct vb_request *request);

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
