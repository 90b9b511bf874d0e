/* Holds each request until its time, and carries out the faults that strike it. */
#include "transport/schedule.h"

#include <stdlib.h>

#include "base/clock.h"
#include "fabric/service.h"
#include "transport/diagnosis.h"
#include "transport/grh.h"
#include "transport/responder.h"
#include "transport/retry.h"
#include "transport/timetable.h"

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
	struct plan plans[];
};

static void wake_self(struct vb_timer *timer VB_UNUSED)
{
	vb_process_wake(vb_self);
}

static struct vb_timer waker = { .fire = wake_self };

static enum vb_outcome hold_until(struct plan *plan, uint64_t time)
{
	plan->not_before = time;
	if (time != VB_NEVER)
		vb_timer_arm(&waker, time);
	return VB_BUSY;
}

static struct vb_fault_target target_of(const struct vb_requester *requester,
					const struct vb_send_wqe *wqe)
{
	return (struct vb_fault_target){ (int)vb_context_record(requester->arena)->device,
					 requester->qp->qpn, wqe->opcode };
}

static struct plan make_plan(const struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	const struct vb_fault_target target = target_of(requester, wqe);
	struct plan plan = { 0 };

	if (!vb_operations[wqe->opcode].is_local)
		vb_fault_hooks->decide(&target, &plan.faults);
	if (plan.faults.delay)
		plan.not_before = vb_now() + plan.faults.delay;
	return plan;
}

/* Plans all that has been posted, so that delays run side by side. NULL without memory. */
static struct plan *plan_of(struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	const struct vb_sq_record *sq = &requester->qp->sq;
	uint32_t slot = (vb_arena_ref(requester->arena, wqe) - sq->ring) / sq->stride;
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
	for (; schedule->planned != vb_sq_posted(sq); schedule->planned++)
		schedule->plans[schedule->planned & sq->mask] =
			make_plan(requester, vb_sq_slot(requester->arena, sq, schedule->planned));
	return &schedule->plans[slot];
}

void vb_schedule_forget(struct vb_requester *requester)
{
	vb_timetable_forget(requester);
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

	if (outcome || plan->is_through || !vb_fault_hooks->may_lose_packets())
		return outcome;

	uint32_t packets =
		vb_is_connected(qp->type) ? vb_packets_in(wqe->length, qp->attr.path_mtu) : 1;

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

	const struct vb_fault_target target = target_of(requester, wqe);
	struct plan *plan = plan_of(requester, wqe);

	if (!plan)
		return VB_BUSY;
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
	if (!requester->qp->on_wire)
		return cross(requester, wqe, plan, &target);
	vb_fault_leaving = (struct vb_fault_leaving){ target, obstacle(requester, wqe) != VB_DONE };
	return VB_DONE;
}
