/* The line that a QP's owner prints when one of its requests fails. */
#pragma once

#include "transport/requester.h"

/* Before the request completes. */
void vb_explain_request(const struct vb_requester *requester, const struct vb_send_wqe *wqe,
			enum vb_outcome outcome, enum ibv_wc_status status);

/* UC and UD report no loss. Says so if a request is for a QP that this fabric has never had. */
void vb_explain_if_stray(const struct vb_requester *requester, const struct vb_send_wqe *wqe);

/* A card reports success for a request that its peer takes for a duplicate but has never seen. */
void vb_explain_false_duplicate(const struct vb_qp_record *responder, uint32_t psn);
