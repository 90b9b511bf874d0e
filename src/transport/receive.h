/* Consuming receive requests: delivery, completion and flushing. */
#pragma once

#include "transport/request.h"

/*
 * Completes the QP's next receive for a SEND, whose bytes go to the receive's buffers, or for a
 * WRITE with immediate, whose bytes go to `written`. Nothing is consumed unless it returns VB_DONE
 * or an outcome whose consequence is VB_RECEIVE_FAILED.
 */
enum vb_outcome vb_receive(const struct vb_destination *destination,
			   const struct vb_request *request, const struct vb_span *written);

/*
 * The same for a plain SEND, if the next receive's first SGE holds it and is under the known key.
 * Otherwise it returns false, has consumed nothing, and leaves the outcome to vb_receive().
 */
bool vb_receive_known(const struct vb_destination *destination, const struct vb_request *request,
		      const char *message, const struct vb_known_key *known);

/* Completes what a failed QP's own receive queue holds. False if it has to be tried again. */
bool vb_receive_flush(struct vb_arena *arena, struct vb_qp_record *qp);

/* Frees the slot of a receive that is open, with no completion. Nobody is using the QP. */
void vb_receive_abandon(struct vb_arena *arena, struct vb_qp_record *qp);

/*
 * Puts some bytes of a message in the receive that it is going to take, and leaves that posted. It
 * does nothing if another sender could take the receive, or if anything is amiss.
 */
void vb_receive_preview(const struct vb_destination *destination, const struct vb_request *request,
			uint32_t start, uint32_t end);
