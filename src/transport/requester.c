#include "transport/requester.h"

#include "base/clock.h"
#include "base/faults.h"
#include "fabric/traffic.h"
#include "transport/explanation.h"
#include "transport/responder.h"
#include "transport/snapshot.h"
#include "transport/verdict.h"

enum {
	RNR_RETRY_FOREVER = 7,
	ACK_TIMEOUT_UNIT = 4096
};

#define CONTROLLED_QKEY UINT32_C(0x80000000)

static enum vb_outcome check_length(const struct vb_qp_record *qp, const struct vb_send_wqe *wqe)
{
	if (vb_operations[wqe->opcode].action == VB_ACTION_ATOMIC)
		return wqe->length == sizeof(uint64_t) ? VB_DONE : VB_BAD_ATOMIC_LENGTH;
	return wqe->length > vb_longest_message(qp) ? VB_MESSAGE_TOO_LONG : VB_DONE;
}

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

enum vb_outcome vb_requester_prepare(const struct vb_requester *requester, struct vb_guard *guard,
				     const struct vb_send_wqe *wqe, struct vb_spans *data,
				     struct vb_request *request)
{
	const struct vb_qp_record *qp = requester->qp;
	const struct vb_operation *operation = &vb_operations[wqe->opcode];
	enum vb_outcome outcome = check_length(qp, wqe);

	if (vb_likely(!outcome))
		outcome = vb_fault_screen_request(requester, wqe);
	if (vb_unlikely(outcome))
		return outcome;
	if (!vb_request_add_own_bytes(requester->arena, qp, guard, wqe, data))
		return VB_BAD_LKEY;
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

uint64_t vb_ack_timeout(const struct ibv_qp_attr *attr)
{
	return attr->timeout ? (uint64_t)ACK_TIMEOUT_UNIT << attr->timeout : VB_NEVER;
}

/* 10, 20, 30, 40, 60, 80, 120 microseconds and so on; code 0 comes after 31. */
uint64_t vb_rnr_delay(uint8_t min_rnr_timer)
{
	unsigned code = min_rnr_timer ? min_rnr_timer : 32;

	if (code == 1)
		return 10 * VB_MICROSECOND;
	return (code % 2 ? 30 : 20) * VB_MICROSECOND << (code / 2 - 1);
}

static uint64_t deadline(const struct ibv_qp_attr *attr, enum vb_consequence consequence,
			 uint8_t min_rnr_timer, uint64_t now)
{
	if (consequence == VB_RECEIVER_NOT_READY)
		return attr->rnr_retry == RNR_RETRY_FOREVER
			       ? VB_NEVER
			       : now + attr->rnr_retry * vb_rnr_delay(min_rnr_timer);
	return attr->timeout ? now + (attr->retry_cnt + 1U) * vb_ack_timeout(attr) : VB_NEVER;
}

bool vb_requester_keeps_waiting(struct vb_requester *requester, enum vb_outcome outcome,
				uint8_t min_rnr_timer, uint64_t now)
{
	enum vb_consequence consequence = vb_consequence(outcome);

	atomic_store_explicit(&requester->held_up, consequence == VB_TRY_AGAIN,
			      memory_order_relaxed);
	if (consequence == VB_TRY_AGAIN)
		return true;
	if (!vb_is_reliable(requester->qp->type) ||
	    (consequence != VB_RECEIVER_NOT_READY && consequence != VB_SILENCE))
		return false;
	if (consequence != requester->waiting_on) {
		requester->waiting_on = consequence;
		requester->give_up_at =
			deadline(&requester->qp->attr, consequence, min_rnr_timer, now);
	}
	return now < requester->give_up_at;
}

void vb_requester_stop_waiting(struct vb_requester *requester)
{
	requester->waiting_on = VB_FINISHED;
	requester->give_up_at = VB_NEVER;
	atomic_store_explicit(&requester->held_up, false, memory_order_relaxed);
	requester->last_listener = 0;
	requester->frames_sent = 0;
	requester->has_original = false;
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
					.qp_num = qp->object.number,
					.finished_tag = wqe->remote.tag,
					.status = status,
					.opcode = IBV_WC_TM_RECV,
					.wc_flags = status ? 0 : IBV_WC_TM_DATA_VALID,
					.vendor_err = outcome,
				});
	}
	atomic_store_explicit(&qp->sq.retired, qp->sq.completed, memory_order_release);
}

static void count(struct vb_guard *guard, const struct vb_send_wqe *wqe)
{
	static const uint8_t kinds[] = {
		[VB_ACTION_SEND] = VB_TRAFFIC_SEND,	     [VB_ACTION_WRITE] = VB_TRAFFIC_WRITE,
		[VB_ACTION_READ] = VB_TRAFFIC_READ,	     [VB_ACTION_ATOMIC] = VB_TRAFFIC_ATOMIC,
		[VB_ACTION_ATOMIC_WRITE] = VB_TRAFFIC_WRITE,
	};
	const struct vb_operation *operation = &vb_operations[wqe->opcode];

	if (vb_likely(!operation->is_local))
		vb_traffic_count(guard, kinds[operation->action], wqe->length);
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
		count(guard, wqe);
	/* First, so that whoever polls the error finds the QP failed. */
	if (vb_unlikely(status) && outcome != VB_FLUSHED)
		fail(requester, wqe, outcome, status);
	if (vb_unlikely(wqe->flags & VB_SEND_RENDEZVOUS)) {
		complete_rendezvous(requester, wqe, status, outcome);
		return;
	}
	if (!status && !(wqe->flags & IBV_SEND_SIGNALED))
		return;
	vb_cq_view_push(requester->cq,
			(struct vb_send_cqe){
				.wr_id = wqe->wr_id,
				.retired = &qp->sq.retired,
				.retire_to = qp->sq.completed,
				.after = after,
				.byte_len = wqe->length,
				.qp_num = qp->object.number,
				.status = status,
				.opcode = operation->completion,
				.wc_flags = operation->has_immediate ? IBV_WC_WITH_IMM : 0,
				.vendor_err = status ? outcome : 0,
			});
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
	requester->has_explained = false;
	requester->in_flight = false;
	requester->retry_at = 0;
	vb_requester_stop_waiting(requester);
}
