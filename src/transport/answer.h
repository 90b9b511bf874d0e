/* What a requester does with the answer to a READ or an atomic. Any process may do it. */
#pragma once

#include "transport/request.h"

/* Whether a READ response of `length` bytes is what belongs at `offset` in the message. */
enum vb_outcome vb_answer_check_size(const struct vb_qp_record *own, const struct vb_send_wqe *wqe,
				     uint32_t offset, uint32_t length);

/* Finds where the answer goes. The request's lkeys are checked only now, as on a card. */
enum vb_outcome vb_answer_open(const struct vb_responder *own, const struct vb_send_wqe *wqe,
			       struct vb_spans *buffer);

/* Stores the answer, or the part of it that starts at `offset`. */
enum vb_outcome vb_answer_store(const struct vb_responder *own, const struct vb_send_wqe *wqe,
				const void *bytes, uint32_t offset, uint32_t length);
