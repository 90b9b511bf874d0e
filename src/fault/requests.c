#include "fault/requests.h"

#include <stdlib.h>

#include "base/clock.h"
#include "fabric/bells.h"
#include "fabric/service.h"
#include "fault/plan.h"
#include "provider/control/qp.h"
#include "transport/grh.h"
#include "transport/responder.h"

enum {
	MOST_EVENTS = 4
};

/* What is in store for one request. It is decided once, however often the request is tried. */
struct fate {
	uint64_t not_before;
	struct vb_fault *failure;
	struct vb_fault *events[MOST_EVENTS]; /* that it sets off */
	unsigned event_count;
	bool has_set_off_events;
	bool is_through; /* the link has not lost it; it may still have to wait for its receiver */
	unsigned losses;
};

/* Under the requester's lock. */
struct vb_fates {
	uint32_t decided; /* a position in the send queue */
	struct fate slots[];
};

static void wake_self(struct vb_timer *timer VB_UNUSED)
{
	vb_process_wake(vb_self);
}

static struct vb_timer waker = { .fire = wake_self };

/* The request that this thread is cutting into packets. Its first ones do not show its opcode. */
static VB_THREAD_LOCAL struct {
	struct vb_occasion occasion;
	bool is_blocked;
} leaving;

static struct vb_occasion occasion_for(const struct vb_requester *requester,
				       const struct vb_send_wqe *wqe)
{
	return (struct vb_occasion){ VB_ANY, (int)vb_context_record(requester->arena)->device,
				     requester->qp->object.number, UINT32_C(1) << wqe->opcode };
}

static struct fate decide(const struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	const struct vb_occasion occasion = occasion_for(requester, wqe);
	struct fate fate = { 0 };

	if (vb_operations[wqe->opcode].is_local)
		return fate;
	vb_for_each_fault(fault)
	{
		enum vb_fault_kind kind = fault->rule.kind;

		if ((kind != VB_FAULT_COMPLETE && kind != VB_FAULT_DELAY &&
		     !vb_fault_awaits_request(fault)) ||
		    !vb_fault_strikes(fault, &occasion))
			continue;
		if (kind == VB_FAULT_DELAY) {
			fate.not_before = VB_MAX(fate.not_before, vb_now()) + fault->rule.delay;
			vb_fault_announce(fault, "a request of QP %#x is delayed", occasion.qpn);
		} else if (kind == VB_FAULT_COMPLETE) {
			fate.failure = fate.failure ? fate.failure : fault;
		} else if (fate.event_count < MOST_EVENTS) {
			fate.events[fate.event_count++] = fault;
		}
	}
	return fate;
}

/* Decides for all that has been posted, so that delays run side by side. NULL without memory. */
static struct fate *fate_of(struct vb_soft_qp *qp, const struct vb_send_wqe *wqe)
{
	const struct vb_requester *requester = &qp->requester;
	const struct vb_sq_record *sq = &requester->qp->sq;
	uint32_t slot = (vb_arena_ref(requester->arena, wqe) - sq->ring) / sq->stride;
	struct vb_fates *fates = qp->proxy.fates;

	if (!fates) {
		fates = calloc(1, sizeof(*fates) + (sq->mask + (size_t)1) * sizeof(struct fate));
		if (!fates)
			return NULL;
		fates->decided = sq->completed + ((slot - sq->completed) & sq->mask);
		qp->proxy.fates = fates;
	}
	if ((int32_t)(fates->decided - sq->completed) < 0)
		fates->decided = sq->completed;
	for (; fates->decided != vb_sq_posted(sq); fates->decided++)
		fates->slots[fates->decided & sq->mask] =
			decide(requester, vb_sq_slot(requester->arena, sq, fates->decided));
	return &fates->slots[slot];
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
	struct vb_qp_record *peer =
		vb_number_find(guard, VB_TABLE_QP, own->attr.dest_qp_num, &arena);

	if (peer && peer->attr.dest_qp_num == own->object.number &&
	    vb_port_has_gid(arena, own->attr.ah_attr.grh.dgid.raw) && vb_qp_fail(peer)) {
		vb_object_raise(&peer->object,
				status == IBV_WC_REM_ACCESS_ERR ? IBV_EVENT_QP_ACCESS_ERR
				: status == IBV_WC_REM_OP_ERR	? IBV_EVENT_QP_FATAL
								: IBV_EVENT_QP_REQ_ERR);
		vb_bell_ring_for_qp(peer->object.owner, peer->object.number);
	}
	vb_guard_drop_to(guard, depth);
}

static enum vb_outcome fail_request(struct vb_requester *requester, struct vb_fault *fault)
{
	vb_fault_announce(fault, "a request of QP %#x fails", requester->qp->object.number);
	requester->injected_status = (uint8_t)fault->rule.status;
	fail_responder(requester->qp, fault->rule.status);
	return VB_INJECTED;
}

static bool is_dropped(const struct vb_occasion *packet)
{
	bool dropped = false;

	vb_for_each_fault(fault)
	{
		if (fault->rule.kind == VB_FAULT_DROP && vb_fault_strikes(fault, packet)) {
			vb_fault_announce(fault, "a packet is lost");
			dropped = true;
		}
	}
	return dropped;
}

static bool has_drop_rule(void)
{
	vb_for_each_fault(fault)
	{
		if (fault->rule.kind == VB_FAULT_DROP && !fault->ended)
			return true;
	}
	return false;
}

/* Why nothing of the request can get out; or VB_DONE. */
static enum vb_outcome obstacle(const struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	const struct vb_context_record *record = vb_context_record(requester->arena);
	const struct vb_qp_record *qp = requester->qp;
	uint8_t index = qp->type == IBV_QPT_UD ? wqe->datagram.path.sgid_index
					       : qp->attr.ah_attr.grh.sgid_index;

	if (record->port_is_down)
		return VB_PORT_DOWN;
	if (qp->type == IBV_QPT_RAW_PACKET)
		return VB_DONE;
	return vb_gid_is_zero(vb_port_gid(requester->arena, index)) ? VB_SOURCE_GID_GONE : VB_DONE;
}

static enum vb_outcome hold_until(struct fate *fate, uint64_t time)
{
	fate->not_before = time;
	if (time != VB_NEVER)
		vb_timer_arm(&waker, time);
	return VB_BUSY;
}

/*
 * As on a card, a lost packet that others follow draws a NAK and is sent again at once. The loss of
 * the last one, or of the one sent again, costs an ACK timeout and a retry.
 */
static enum vb_outcome lose_reliably(struct vb_requester *requester, struct fate *fate,
				     const struct vb_occasion *packet, uint32_t packets)
{
	const struct vb_qp_record *qp = requester->qp;
	bool is_followed = vb_sq_posted(&qp->sq) - qp->sq.completed > 1;
	uint64_t timeout = vb_ack_timeout(&qp->attr);
	bool lost = false;

	if (fate->losses > qp->attr.retry_cnt) {
		requester->injected_status = IBV_WC_RETRY_EXC_ERR;
		return VB_INJECTED;
	}
	while (packets-- && !lost)
		lost = is_dropped(packet) &&
		       (fate->losses || (!packets && !is_followed) || is_dropped(packet));
	if (!lost)
		return VB_DONE;
	fate->losses++;
	return hold_until(fate, timeout == VB_NEVER ? VB_NEVER : vb_now() + timeout);
}

/* For requests that are not cut into real packets: those of the local link, and datagrams. */
static enum vb_outcome cross(struct vb_requester *requester, const struct vb_send_wqe *wqe,
			     struct fate *fate)
{
	const struct vb_qp_record *qp = requester->qp;
	const struct vb_occasion packet = occasion_for(requester, wqe);
	enum vb_outcome outcome = obstacle(requester, wqe);

	if (outcome || fate->is_through || !has_drop_rule())
		return outcome;

	uint32_t packets =
		vb_is_connected(qp->type) ? vb_packets_in(wqe->length, qp->attr.path_mtu) : 1;

	if (vb_is_reliable(qp->type))
		outcome = lose_reliably(requester, fate, &packet, packets);
	else
		while (packets--)
			outcome = is_dropped(&packet) ? VB_NO_ANSWER : outcome;
	fate->is_through = !outcome;
	return outcome;
}

static bool awaits_event(const struct vb_occasion *occasion, struct fate *fate)
{
	bool waits = false;

	for (unsigned i = 0; i < fate->event_count; i++) {
		struct vb_fault *event = fate->events[i];

		if (!fate->has_set_off_events && !event->ended)
			vb_fault_set_off(event, occasion);
		waits |= event->due != 0;
	}
	fate->has_set_off_events = true;
	return waits;
}

static unsigned screen_request(const struct vb_requester *given, const struct vb_send_wqe *wqe)
{
	struct vb_soft_qp *qp = vb_container_of(given, struct vb_soft_qp, requester);
	struct vb_requester *requester = &qp->requester;
	const struct vb_occasion occasion = occasion_for(requester, wqe);
	struct fate *fate = fate_of(qp, wqe);

	if (!fate)
		return VB_BUSY;
	if (fate->not_before && vb_now() < fate->not_before)
		return hold_until(fate, fate->not_before);
	/* The requests before it are to succeed. */
	if ((fate->failure || fate->event_count) && wqe != vb_requester_oldest(requester))
		return VB_BUSY;
	if (fate->event_count && awaits_event(&occasion, fate))
		return VB_BUSY;
	if (vb_context_record(requester->arena)->device_is_dead) {
		vb_qp_fail(requester->qp);
		return VB_BUSY;
	}
	if (fate->failure)
		return fail_request(requester, fate->failure);
	if (!requester->qp->on_wire)
		return cross(requester, wqe, fate);
	leaving.occasion = occasion;
	leaving.is_blocked = obstacle(requester, wqe);
	return VB_DONE;
}

static bool loses_packet(uint32_t source_qpn)
{
	if (source_qpn && source_qpn == leaving.occasion.qpn)
		return leaving.is_blocked || is_dropped(&leaving.occasion);
	return is_dropped(&(struct vb_occasion){ .call = VB_ANY, .device = VB_ANY });
}

const struct vb_fault_hooks vb_request_hooks = { screen_request, loses_packet };
