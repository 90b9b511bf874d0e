/* What a QP does with a request that reaches it. */
#pragma once

#include "transport/request.h"

/*
 * Finds the QP, under the responder's guard, and says whether it would look at a request from this
 * type of sender at all. `dgid` is NULL for a multicast.
 */
enum vb_outcome vb_responder_find(struct vb_responder *responder, uint32_t qpn, const uint8_t *dgid,
				  enum ibv_qp_type sender_type, const struct vb_request *request);

/* Whether the responder's acknowledgements and responses go to this QP. */
static inline bool vb_responder_answers(const struct vb_qp_record *responder,
					const struct vb_qp_record *requester)
{
	return responder->attr.dest_qp_num == requester->qpn;
}

/* Whether the next request raises IBV_EVENT_COMM_EST. */
static inline bool vb_responder_awaits_first(const struct vb_qp_record *qp)
{
	return vb_qp_state(qp) == IBV_QPS_RTR && vb_is_connected(qp->type) &&
	       !atomic_load_explicit(&qp->established, memory_order_relaxed);
}

/* For an operation on the QP's memory. */
static inline bool vb_responder_allows(const struct vb_qp_record *qp,
				       const struct vb_operation *operation)
{
	return (qp->attr.qp_access_flags & operation->remote_access) &&
	       (!operation->fetches || qp->attr.max_dest_rd_atomic);
}

/* Executes an admitted request. After VB_BUSY or VB_NO_RECEIVE it may be executed again. */
enum vb_outcome vb_respond(const struct vb_responder *responder, struct vb_request *request);

/* Does to the QP what a failed request does to it. Returns `outcome`. */
enum vb_outcome vb_responder_fail(struct vb_qp_record *qp, enum vb_outcome outcome);

/* Moves a QP to ERR from any process; its owner then flushes it. False if it was not in use. */
bool vb_qp_fail(struct vb_qp_record *qp);

/* The same, and tells the owner with an asynchronous event. */
void vb_qp_fail_with_event(struct vb_qp_record *qp, enum ibv_event_type event);

/* An unreliable QP just drops what it will not do. */
static inline bool vb_outcome_fails_responder(enum vb_outcome outcome, enum ibv_qp_type type)
{
	return vb_consequence(outcome) == VB_RECEIVE_FAILED ||
	       (vb_consequence(outcome) == VB_REFUSED && vb_is_reliable(type));
}

static inline bool vb_qp_is_orphaned(const struct vb_qp_record *qp)
{
	if (vb_unlikely(qp->type == IBV_QPT_XRC_RECV))
		return !vb_xrc_is_held((const struct vb_xrc_receiver_record *)qp);
	return !vb_process_alive(qp->object.owner);
}

/* The two halves of an XRC connection talk to each other; other QPs to their own type. */
static inline enum ibv_qp_type vb_partner_type(enum ibv_qp_type type)
{
	return type == IBV_QPT_XRC_SEND	  ? IBV_QPT_XRC_RECV
	       : type == IBV_QPT_XRC_RECV ? IBV_QPT_XRC_SEND
					  : type;
}

static inline bool vb_port_is_down(const struct vb_arena *arena, const struct vb_qp_record *qp)
{
	return !vb_port_is_up(arena, vb_qp_port(qp));
}

/* The checks of vb_responder_find() that can begin to fail while the fabric counts no change. */
static inline enum vb_outcome vb_responder_check_alive(const struct vb_qp_record *qp)
{
	if (vb_unlikely(vb_qp_is_orphaned(qp)))
		return VB_NO_SUCH_QP;
	return vb_likely(vb_state_receives(vb_qp_state(qp))) ? VB_DONE : VB_PEER_NOT_READY;
}
