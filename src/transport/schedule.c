/* Holds each request until its time, and carries out the faults that strike it. */
#include "transport/schedule.h"

#include <stdlib.h>

#include "base/clock.h"
#include "fabric/service.h"
#include "transport/answer.h"
#include "transport/crossing.h"
#include "transport/diagnosis.h"
#include "transport/grh.h"
#include "transport/responder.h"
#include "transport/retry.h"
#include "transport/transit.h"

/* What is in store for one request. It is decided once, however often the request is tried. */
struct plan {
	uint64_t not_before; /* a delay and the timeout after a lost packet both move it */
	struct vb_fault_decision faults;
	unsigned timeouts;
	bool is_through; /* the link has not lost it; it may still have to wait for its receiver */
};

/* Under the requester's lock. It has a plan for each slot of the send queue. */
struct vb_schedule {
	uint32_t planned; /* a position in the send queue */
	/* The bytes that a corrupted request sends, which must differ from the program's own. */
	char *spoilt;
	const struct plan *spoilt_for;
	struct plan plans[];
};

static void wake_self(struct vb_timer *timer VB_UNUSED)
{
	vb_process_wake(vb_self);
}

static struct vb_timer waker = { .fire = wake_self };

void vb_schedule_wake_at(uint64_t time)
{
	vb_timer_arm(&waker, time);
}

static enum vb_outcome hold_until(struct plan *plan, uint64_t time)
{
	plan->not_before = time;
	if (time != VB_NEVER)
		vb_schedule_wake_at(time);
	return VB_BUSY;
}

static struct vb_fault_target target_of(const struct vb_requester *requester,
					const struct vb_send_wqe *wqe)
{
	const struct vb_qp_record *qp = requester->qp;
	enum vb_action action = vb_operations[wqe->opcode].action;

	return (struct vb_fault_target){
		.device = (int)vb_context_record(requester->arena)->device,
		.qpn = qp->qpn,
		.opcode = wqe->opcode,
		.peer = qp->type == IBV_QPT_RAW_PACKET ? NULL : vb_crossing_target(qp, wqe).gid,
		.payload = action == VB_ACTION_FLUSH || action == VB_ACTION_ATOMIC_WRITE
				   ? 0
				   : wqe->length,
	};
}

/* UC drops a message whose packets come out of order. */
static bool is_lost_if_late(const struct vb_qp_record *qp, const struct vb_send_wqe *wqe)
{
	return qp->type == IBV_QPT_UC && vb_packets_in(wqe->length, qp->attr.path_mtu) > 1;
}

static struct plan make_plan(const struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	const struct vb_fault_target target = target_of(requester, wqe);
	struct plan plan = { 0 };

	if (!vb_operations[wqe->opcode].is_local)
		vb_fault_hooks->decide(&target, &plan.faults);
	/* In shared memory a connection has no packets to reorder, and only takes longer. */
	if (!requester->qp->on_wire && requester->qp->type != IBV_QPT_UD &&
	    !is_lost_if_late(requester->qp, wqe))
		plan.faults.delay += plan.faults.lateness;
	if (plan.faults.delay)
		plan.not_before = vb_now() + plan.faults.delay;
	return plan;
}

static uint32_t slot_of(const struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	const struct vb_sq_record *sq = &requester->qp->sq;

	return (vb_arena_ref(requester->arena, wqe) - sq->ring) / sq->stride;
}

/* Plans all that has been posted, so that delays run side by side. NULL without memory. */
static struct plan *plan_of(struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	const struct vb_sq_record *sq = &requester->qp->sq;
	uint32_t slot = slot_of(requester, wqe);
	struct vb_schedule *schedule = requester->schedule;

	if (!schedule) {
		schedule =
			calloc(1, sizeof(*schedule) + (sq->mask + (size_t)1) * sizeof(struct plan));
		if (!schedule)
			return NULL;
		schedule->planned = sq->completed + ((slot - sq->completed) & sq->mask);
		requester->schedule = schedule;
	}
	if ((int32_t)(schedule->planned - sq->completed) < 0)
		schedule->planned = sq->completed;
	for (; schedule->planned != vb_sq_posted(sq); schedule->planned++) {
		struct plan *plan = &schedule->plans[schedule->planned & sq->mask];

		*plan = make_plan(requester, vb_sq_slot(requester->arena, sq, schedule->planned));
		if (schedule->spoilt_for == plan)
			schedule->spoilt_for = NULL;
	}
	return &schedule->plans[slot];
}

/* NULL for a request that has no plan, as one that has outlived its place in the queue. */
static struct plan *plan_if_any(const struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	const struct vb_sq_record *sq = &requester->qp->sq;
	bool is_detached = requester->timetable && wqe == requester->timetable->cursors.late_write;

	if (is_detached || vb_operations[wqe->opcode].is_local)
		return NULL;

	uint32_t slot = slot_of(requester, wqe);
	uint32_t position = sq->completed + ((slot - sq->completed) & sq->mask);

	return (int32_t)(requester->schedule->planned - position) > 0
		       ? &requester->schedule->plans[slot]
		       : NULL;
}

VB_APART uint64_t *vb_schedule_lateness(const struct vb_requester *requester,
					const struct vb_send_wqe *wqe)
{
	struct plan *plan = plan_if_any(requester, wqe);

	return plan && plan->faults.lateness ? &plan->faults.lateness : NULL;
}

static void flip(const struct vb_requester *requester, const struct vb_send_wqe *wqe,
		 const struct vb_fault_decision *faults, char *byte)
{
	const struct vb_fault_target target = target_of(requester, wqe);

	*byte = (char)(*byte ^ 1 << faults->flipped_bit % 8);
	vb_fault_hooks->announce_corruption(&target, faults);
}

VB_APART enum vb_outcome vb_schedule_spoil_payload(const struct vb_requester *requester,
						   const struct vb_send_wqe *wqe,
						   struct vb_spans *data, unsigned first)
{
	struct vb_schedule *schedule = requester->schedule;
	const struct plan *plan = plan_if_any(requester, wqe);

	if (!plan || !plan->faults.corruption || vb_operations[wqe->opcode].fetches)
		return VB_DONE;
	if (schedule->spoilt_for != plan) {
		free(schedule->spoilt);
		schedule->spoilt_for = NULL;
		if (!(schedule->spoilt = malloc(wqe->length)))
			return VB_BUSY;

		int result = vb_spans_copy(
			&(struct vb_span){ .bytes = schedule->spoilt, .length = wqe->length },
			data->items + first, wqe->length);

		if (result)
			return vb_copy_outcome(result, VB_LOCAL_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
		flip(requester, wqe, &plan->faults,
		     schedule->spoilt + plan->faults.flipped_bit / 8);
		schedule->spoilt_for = plan;
	}
	data->count = first;
	vb_spans_add_bytes(data, schedule->spoilt, wqe->length);
	return VB_DONE;
}

VB_APART void vb_schedule_spoil_result(const struct vb_requester *requester, struct vb_guard *guard,
				       const struct vb_send_wqe *wqe)
{
	const struct plan *plan = plan_if_any(requester, wqe);

	if (!plan || !plan->faults.corruption || !vb_operations[wqe->opcode].fetches)
		return;

	const struct vb_responder own = { guard, requester->arena, requester->qp };
	uint32_t offset = (uint32_t)(plan->faults.flipped_bit / 8);
	unsigned depth = vb_guard_depth(guard);
	char byte = 0;
	const struct vb_span copy = { .bytes = &byte, .length = 1 };
	struct vb_spans buffer;

	if (!vb_answer_open(&own, wqe, &buffer) &&
	    !vb_spans_copy_part(&copy, 0, buffer.items, offset, 1)) {
		flip(requester, wqe, &plan->faults, &byte);
		vb_spans_copy_part(buffer.items, offset, &copy, 0, 1);
	}
	vb_guard_drop_to(guard, depth);
}

void vb_schedule_forget(struct vb_requester *requester)
{
	vb_timetable_forget(requester);
	if (requester->schedule)
		free(requester->schedule->spoilt);
	free(requester->schedule);
	requester->schedule = NULL;
}

/* A responder that answers with a NAK fails too. Only one in this fabric can be reached. */
static void fail_responder(const struct vb_qp_record *own, enum ibv_wc_status status)
{
	struct vb_guard *guard = vb_guard_get();
	struct vb_arena *arena;

	if (!guard || !vb_is_reliable(own->type) ||
	    (status != IBV_WC_REM_ACCESS_ERR && status != IBV_WC_REM_INV_REQ_ERR &&
	     status != IBV_WC_REM_OP_ERR))
		return;

	unsigned depth = vb_guard_depth(guard);
	struct vb_qp_record *peer = vb_find_peer(guard, own, &arena);

	if (peer && vb_responder_answers(peer, own))
		vb_qp_fail_with_event(peer, status == IBV_WC_REM_ACCESS_ERR
						    ? IBV_EVENT_QP_ACCESS_ERR
					    : status == IBV_WC_REM_OP_ERR ? IBV_EVENT_QP_FATAL
									  : IBV_EVENT_QP_REQ_ERR);
	vb_guard_drop_to(guard, depth);
}

static enum vb_outcome fail_with(struct vb_requester *requester, enum ibv_wc_status status)
{
	requester->injected_status = (uint8_t)status;
	fail_responder(requester->qp, status);
	return VB_INJECTED;
}

/* Why nothing of the request can get out; or VB_DONE. */
static enum vb_outcome obstacle(const struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	const struct vb_qp_record *qp = requester->qp;
	uint8_t index = qp->type == IBV_QPT_UD ? wqe->datagram.path.sgid_index
					       : qp->attr.ah_attr.grh.sgid_index;

	if (vb_port_is_down(requester->arena, qp))
		return VB_PORT_DOWN;
	if (qp->type == IBV_QPT_RAW_PACKET)
		return VB_DONE;
	return vb_gid_is_zero(vb_port_gid(requester->arena, vb_qp_port(qp), index))
		       ? VB_SOURCE_GID_GONE
		       : VB_DONE;
}

/*
 * As on a card, a lost packet that others follow draws a NAK and is sent again at once. The loss of
 * the last one, or of the one sent again, costs an ACK timeout and a retry.
 */
static enum vb_outcome lose_reliably(struct vb_requester *requester, struct plan *plan,
				     const struct vb_fault_target *target, uint32_t packets)
{
	const struct vb_qp_record *qp = requester->qp;
	bool is_followed = vb_sq_posted(&qp->sq) - qp->sq.completed > 1;
	uint64_t timeout = vb_ack_timeout(&qp->attr);
	bool lost = false;

	if (!vb_retry_outlasts_timeouts(&qp->attr, plan->timeouts))
		return fail_with(requester, vb_outcome_rules[VB_NO_ANSWER].requester);
	while (packets-- && !lost)
		lost = vb_fault_hooks->loses_packet(target) &&
		       (plan->timeouts || (!packets && !is_followed) ||
			vb_fault_hooks->loses_packet(target));
	if (!lost)
		return VB_DONE;
	plan->timeouts++;
	return hold_until(plan, timeout == VB_NEVER ? VB_NEVER : vb_now() + timeout);
}

/* For requests that are not cut into real packets: those of the local link, and datagrams. */
static enum vb_outcome cross(struct vb_requester *requester, const struct vb_send_wqe *wqe,
			     struct plan *plan, const struct vb_fault_target *target)
{
	const struct vb_qp_record *qp = requester->qp;
	enum vb_outcome outcome = obstacle(requester, wqe);

	if (outcome || plan->is_through)
		return outcome;

	uint32_t packets =
		vb_is_connected(qp->type) ? vb_packets_in(wqe->length, qp->attr.path_mtu) : 1;

	if (plan->faults.lateness && is_lost_if_late(qp, wqe))
		return VB_NO_ANSWER;
	if (!target->loss_per_million && !vb_fault_hooks->may_lose_packets())
		return VB_DONE;
	if (vb_is_reliable(qp->type))
		outcome = lose_reliably(requester, plan, target, packets);
	else
		while (packets--)
			outcome = vb_fault_hooks->loses_packet(target) ? VB_NO_ANSWER : outcome;
	plan->is_through = !outcome;
	return outcome;
}

VB_APART enum vb_outcome vb_schedule_consult(struct vb_requester *requester,
					     const struct vb_send_wqe *wqe)
{
	/* These never leave the card, so nothing can strike them. */
	if (vb_operations[wqe->opcode].is_local || vb_request_check_length(requester->qp, wqe))
		return VB_DONE;

	struct vb_fault_target target = target_of(requester, wqe);
	struct plan *plan = plan_of(requester, wqe);

	if (!plan)
		return VB_BUSY;
	if (vb_transit_begins(requester, wqe)) {
		vb_schedule_wake_at(vb_now());
		return VB_BUSY;
	}
	if (plan->not_before && vb_now() < plan->not_before)
		return hold_until(plan, plan->not_before);

	struct vb_fault_decision *faults = &plan->faults;

	/* The requests before it are to succeed. */
	if ((faults->failure || faults->event_count) && wqe != vb_requester_oldest(requester))
		return VB_BUSY;
	if (faults->event_count && vb_fault_hooks->awaits_events(&target, faults))
		return VB_BUSY;
	if (vb_context_record(requester->arena)->device_is_dead) {
		vb_qp_fail(requester->qp);
		return VB_BUSY;
	}
	if (faults->failure) {
		vb_fault_hooks->announce_failure(&target, faults);
		return fail_with(requester, faults->status);
	}
	/* The fast path would copy the program's own bytes. */
	if (faults->corruption)
		requester->shortcut.opcodes = 0;

	bool is_cut = false;

	if (vb_paths_exist()) {
		const struct vb_way *way = vb_crossing_way(requester, wqe);
		bool is_read = vb_operations[wqe->opcode].action == VB_ACTION_READ;

		is_cut = way->conditions.is_cut;
		target.loss_per_million = VB_MAX(way->conditions.loss_per_million,
						 is_read ? way->back.loss_per_million : 0);
	}
	if (!requester->qp->on_wire)
		return cross(requester, wqe, plan, &target);
	vb_fault_leaving = (struct vb_fault_leaving){ target, is_cut || obstacle(requester, wqe) };
	return VB_DONE;
}
