/* Makes a request's local checks, and completes it. */
#include "transport/requester.h"

#include "base/clock.h"
#include "fabric/port_counters.h"
#include "fabric/traffic.h"
#include "transport/explanation.h"
#include "transport/responder.h"
#include "transport/schedule.h"
#include "transport/snapshot.h"
#include "transport/telling.h"
#include "transport/timetable.h"
#include "transport/verdict.h"

#define CONTROLLED_QKEY UINT32_C(0x80000000)

inline __attribute__((always_inline)) bool vb_request_add_own_bytes(struct vb_arena *arena,
								    const struct vb_qp_record *qp,
								    struct vb_guard *guard,
								    const struct vb_send_wqe *wqe,
								    struct vb_spans *data)
{
	struct vb_accessor who = { .guard = guard, .arena = arena, .pd = qp->pd };

	if (vb_unlikely(wqe->flags & VB_SEND_RENDEZVOUS))
		who.pd = ((const struct vb_rq_record *)vb_arena_at(arena, qp->rq))->pd;
	if (!(wqe->flags & (IBV_SEND_INLINE | VB_SEND_SNAPSHOT)))
		return vb_spans_add_sges(data, &who, wqe->sges, wqe->length,
					 vb_operation_local_access(&vb_operations[wqe->opcode]));
	vb_spans_add_bytes(data,
			   wqe->flags & VB_SEND_SNAPSHOT ? wqe->snapshot : (const char *)wqe->sges,
			   wqe->length);
	return true;
}

/* The lkeys have been checked all the same, as a card that sends a packet again would. */
VB_COLD static void use_early_copy(const struct vb_requester *requester,
				   const struct vb_send_wqe *wqe, struct vb_spans *data,
				   unsigned first)
{
	if (vb_operations[wqe->opcode].fetches || (wqe->flags & IBV_SEND_INLINE) ||
	    !vb_timing_of(requester, wqe)->copy)
		return;
	data->count = first;
	vb_spans_add_bytes(data, vb_timing_of(requester, wqe)->copy, wqe->length);
}

enum vb_outcome vb_requester_prepare(const struct vb_requester *requester, struct vb_guard *guard,
				     const struct vb_send_wqe *wqe, struct vb_spans *data,
				     struct vb_request *request)
{
	const struct vb_qp_record *qp = requester->qp;
	const struct vb_operation *operation = &vb_operations[wqe->opcode];
	enum vb_outcome outcome = vb_request_check_length(qp, wqe);
	unsigned first = data->count;

	if (vb_unlikely(outcome))
		return outcome;
	/* The lkeys of a READ or an atomic are checked when its answer comes. */
	if (!operation->fetches &&
	    !vb_request_add_own_bytes(requester->arena, qp, guard, wqe, data))
		return VB_BAD_LKEY;
	if (vb_unlikely(requester->timetable))
		use_early_copy(requester, wqe, data, first);
	if (vb_unlikely(requester->schedule) &&
	    (outcome = vb_schedule_spoil_payload(requester, wqe, data, first)))
		return outcome;
	*request = vb_request_of(qp, wqe);
	request->data = data->items;
	if (qp->type == IBV_QPT_UD) {
		request->qkey =
			wqe->datagram.qkey & CONTROLLED_QKEY ? qp->attr.qkey : wqe->datagram.qkey;
	} else if (operation->remote_access) {
		request->address = wqe->remote.address;
		request->rkey = wqe->remote.rkey;
		request->operand = wqe->remote.operand;
		request->swap = wqe->remote.swap;
	}
	return VB_DONE;
}

void vb_requester_stop_waiting(struct vb_requester *requester)
{
	requester->waiting_on = VB_FINISHED;
	requester->give_up_at = VB_NEVER;
	atomic_store_explicit(&requester->held_up, false, memory_order_relaxed);
	requester->last_listener = 0;
	requester->frames_sent = 0;
	requester->execution.is_done = false;
}

/* An unreliable QP loses only its send queue. */
VB_COLD static void fail(struct vb_requester *requester, const struct vb_send_wqe *wqe,
			 enum vb_outcome outcome, enum ibv_wc_status status)
{
	struct vb_qp_record *qp = requester->qp;
	uint32_t sending = IBV_QPS_RTS;

	if (!requester->has_explained)
		vb_explain_request(requester, wqe, outcome, status);
	requester->has_explained = true;
	if (vb_is_reliable(qp->type))
		vb_qp_fail(qp);
	else
		atomic_compare_exchange_strong(&qp->state, &sending, IBV_QPS_SQE);
}

static enum ibv_wc_status status_for(const struct vb_requester *requester, enum vb_outcome outcome)
{
	const struct vb_outcome_rule *rule = &vb_outcome_rules[outcome];

	if (outcome == VB_INJECTED)
		return requester->injected_status;
	/* Nothing comes back on an unreliable QP. */
	if (!vb_is_reliable(requester->qp->type) && rule->consequence != VB_LOCAL_ERROR &&
	    outcome != VB_FLUSHED)
		return IBV_WC_SUCCESS;
	return rule->requester;
}

/* The READ completes the tag. The FIN completes nothing. */
VB_APART static void complete_rendezvous(struct vb_requester *requester,
					 const struct vb_send_wqe *wqe, enum ibv_wc_status status,
					 enum vb_outcome outcome)
{
	struct vb_qp_record *qp = requester->qp;

	if (wqe->opcode == IBV_WR_RDMA_READ) {
		atomic_store(&vb_tag_at(requester->arena, wqe->remote.tag)->state, VB_TAG_CONSUMED);
		vb_cq_view_push(requester->cq,
				(struct vb_send_cqe){
					.wr_id = wqe->wr_id,
					.after = vb_cq_view_position(requester->cq),
					.byte_len = wqe->length,
					.qp_num = qp->qpn,
					.finished_tag = wqe->remote.tag,
					.status = status,
					.opcode = IBV_WC_TM_RECV,
					.wc_flags = status ? 0 : IBV_WC_TM_DATA_VALID,
					.vendor_err = outcome,
				});
	}
	atomic_store_explicit(&qp->sq.retired, qp->sq.completed, memory_order_release);
}

static void count(const struct vb_requester *requester, struct vb_guard *guard,
		  const struct vb_operation *operation, uint32_t length)
{
	static const uint8_t kinds[] = {
		[VB_ACTION_SEND] = VB_TRAFFIC_SEND,	     [VB_ACTION_WRITE] = VB_TRAFFIC_WRITE,
		[VB_ACTION_READ] = VB_TRAFFIC_READ,	     [VB_ACTION_ATOMIC] = VB_TRAFFIC_ATOMIC,
		[VB_ACTION_ATOMIC_WRITE] = VB_TRAFFIC_WRITE, [VB_ACTION_FLUSH] = VB_TRAFFIC_READ,
	};

	if (vb_unlikely(operation->is_local))
		return;
	if (vb_unlikely(atomic_load_explicit(&guard->flow, memory_order_relaxed) !=
			requester->flow))
		vb_flow_switch(guard, requester->flow);
	vb_traffic_count(guard, kinds[operation->action], length);
	if (length > vb_mtu_bytes(IBV_MTU_256) && requester->qp->attr.path_mtu)
		vb_traffic_add(&guard->further_packets[operation->action == VB_ACTION_READ],
			       vb_packets_in(length, requester->qp->attr.path_mtu) - 1);
}

/* That of a success, for the request before `sq.completed`. */
static struct vb_send_cqe completion_of(struct vb_qp_record *qp,
					const struct vb_operation *operation, uint64_t wr_id,
					uint32_t length, uint32_t after)
{
	return (struct vb_send_cqe){
		.wr_id = wr_id,
		.retired = &qp->sq.retired,
		.retire_to = qp->sq.completed,
		.after = after,
		.byte_len = length,
		.qp_num = qp->qpn,
		.opcode = operation->completion,
		.wc_flags = operation->has_immediate ? IBV_WC_WITH_IMM : 0,
	};
}

void vb_requester_succeed(struct vb_requester *requester, struct vb_guard *guard,
			  const struct vb_brief *brief, const struct vb_operation *operation,
			  uint32_t after)
{
	count(requester, guard, operation, brief->own.length);
	if (brief->flags & IBV_SEND_SIGNALED)
		vb_cq_view_push(requester->cq, completion_of(requester->qp, operation, brief->wr_id,
							     brief->own.length, after));
}

static void drop_snapshot(const struct vb_send_wqe *wqe)
{
	if (vb_unlikely(wqe->flags & VB_SEND_SNAPSHOT))
		vb_snapshot_drop(wqe);
}

void vb_requester_complete(struct vb_requester *requester, struct vb_guard *guard,
			   enum vb_outcome outcome, uint32_t after)
{
	struct vb_qp_record *qp = requester->qp;
	const struct vb_send_wqe *wqe = vb_sq_slot(requester->arena, &qp->sq, qp->sq.completed++);
	const struct vb_operation *operation = &vb_operations[wqe->opcode];
	enum ibv_wc_status status =
		vb_likely(!outcome) ? IBV_WC_SUCCESS : status_for(requester, outcome);

	vb_requester_stop_waiting(requester);
	drop_snapshot(wqe);
	if (vb_likely(!outcome))
		count(requester, guard, operation, wqe->length);
	if (vb_watches_requests())
		vb_tell_finished(requester, wqe, outcome, status);
	/* First, so that whoever polls the error finds the QP failed. */
	if (vb_unlikely(status) && outcome != VB_FLUSHED)
		fail(requester, wqe, outcome, status);
	if (vb_unlikely(wqe->flags & VB_SEND_RENDEZVOUS)) {
		complete_rendezvous(requester, wqe, status, outcome);
		return;
	}
	if (!status && !(wqe->flags & IBV_SEND_SIGNALED))
		return;

	struct vb_send_cqe completion =
		completion_of(qp, operation, wqe->wr_id, wqe->length, after);

	completion.status = status;
	completion.vendor_err = status ? outcome : 0;
	vb_cq_view_push(requester->cq, completion);
}

void vb_requester_flush(struct vb_requester *requester)
{
	struct vb_qp_record *qp = requester->qp;

	vb_verdict_announce(qp);
	if (requester->cq)
		vb_cq_explain_overrun(requester->cq->record);
	if (qp->recv_cq)
		vb_cq_explain_overrun(vb_arena_at(requester->arena, qp->recv_cq));
	while (vb_requester_oldest(requester))
		vb_requester_complete(requester, NULL, VB_FLUSHED,
				      vb_cq_view_position(requester->cq));
}

void vb_requester_reset(struct vb_requester *requester)
{
	struct vb_sq_record *sq = &requester->qp->sq;

	for (const struct vb_send_wqe *wqe; (wqe = vb_requester_oldest(requester)); sq->completed++)
		drop_snapshot(wqe);
	atomic_store(&sq->retired, sq->completed);
	vb_verdict_announce(requester->qp);
	vb_verdict_clear(requester->qp);
	vb_schedule_forget(requester);
	requester->has_explained = false;
	requester->in_flight = false;
	requester->retry_at = 0;
	vb_requester_stop_waiting(requester);
}
