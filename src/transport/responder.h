/* What a QP does with a request that reaches it. */
#pragma once

#include "transport/request.h"

/*
 * Finds the QP, under the responder's guard, and says whether it would look at a request from this
 * type of sender at all. `dgid` is NULL for a multicast.
 */
enum vb_outcome vb_responder_find(struct vb_responder *responder, uint32_t qpn, const uint8_t *dgid,
				  enum ibv_qp_type sender_type, const struct vb_request *request);

/* Executes an admitted request. After VB_BUSY or VB_NO_RECEIVE it may be executed again. */
enum vb_outcome vb_respond(const struct vb_responder *responder, struct vb_request *request);

/* Does to the QP what a failed request does to it. Returns `outcome`. */
enum vb_outcome vb_responder_suffer(struct vb_qp_record *qp, enum vb_outcome outcome);

/* Moves a QP to ERR from any process; its owner then flushes it. False if it was not in use. */
bool vb_qp_fail(struct vb_qp_record *qp);
