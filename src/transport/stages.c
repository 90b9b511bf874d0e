/* What each stage of a request checks and does, when no real packets carry it. */
#include "transport/stages.h"

#include "base/clock.h"
#include "fabric/port_counters.h"
#include "fabric/shortage.h"
#include "transport/answer.h"
#include "transport/crossing.h"
#include "transport/explanation.h"
#include "transport/late_datagram.h"
#include "transport/multicast.h"
#include "transport/receive.h"
#include "transport/responder.h"
#include "transport/retry.h"
#include "transport/schedule.h"
#include "transport/sequence.h"

enum {
	/* The UDP header, BTH, DETH and ICRC that would surround a datagram. */
	DATAGRAM_OVERHEAD = 8 + 12 + 8 + 4,
	/* What follows an InfiniBand GRH. */
	INFINIBAND_TRANSPORT = 0x1b
};

void vb_attempt_begin(struct vb_attempt *attempt, struct vb_requester *requester,
		      struct vb_guard *guard, const struct vb_send_wqe *wqe)
{
	attempt->requester = requester;
	attempt->wqe = wqe;
	attempt->execution = &requester->execution;
	attempt->psn = requester->qp->sq.next_psn;
	attempt->after = vb_requester_place(requester, wqe->flags);
	attempt->responder = (struct vb_responder){ .guard = guard };
	attempt->skipped = 0;
	attempt->staging = NULL;
	attempt->landing = VB_DONE;
	attempt->min_rnr_timer = 0;
	attempt->is_duplicate = attempt->answers_elsewhere = attempt->answer_is_lost = false;
	attempt->looped_back = false;
}

static struct vb_responder own_end(const struct vb_attempt *attempt)
{
	return (struct vb_responder){ attempt->responder.guard, attempt->requester->arena,
				      attempt->requester->qp };
}

static void add_grh(struct vb_attempt *attempt)
{
	const struct vb_send_wqe *wqe = attempt->wqe;
	const struct vb_path *path = &wqe->datagram.path;
	const union ibv_gid *source = vb_port_gid(
		attempt->requester->arena, vb_qp_port(attempt->requester->qp), path->sgid_index);
	struct vb_request *request = &attempt->request;
	uint32_t udp_length = DATAGRAM_OVERHEAD + (uint32_t)vb_round_up(request->length, 4) +
			      (request->operation->has_immediate ? sizeof(wqe->immediate) : 0);

	request->network = vb_grh_build(&attempt->grh, source->raw, path, udp_length);
	request->length += sizeof(attempt->grh);
	if (request->slid) {
		request->sl = path->sl;
		request->network *= path->is_global;
		attempt->grh.ipv6.next_hdr = INFINIBAND_TRANSPORT;
	}
}

enum vb_outcome vb_stage_fetch(struct vb_attempt *attempt)
{
	const struct vb_requester *requester = attempt->requester;
	bool is_datagram = requester->qp->type == IBV_QPT_UD;

	attempt->data.count = 0;
	if (is_datagram)
		vb_spans_add_bytes(&attempt->data, &attempt->grh, sizeof(attempt->grh));

	enum vb_outcome outcome =
		vb_requester_prepare(requester, attempt->responder.guard, attempt->wqe,
				     &attempt->data, &attempt->request);

	if (vb_unlikely(outcome))
		return outcome;
	attempt->request.slid = requester->qp->lid;
	attempt->request.is_retry = requester->waiting_on != VB_FINISHED;
	if (is_datagram)
		add_grh(attempt);
	return VB_DONE;
}

static enum vb_outcome reach(struct vb_attempt *attempt, uint32_t qpn, const uint8_t *dgid)
{
	enum vb_outcome outcome = vb_responder_find(
		&attempt->responder, qpn, dgid, attempt->requester->qp->type, &attempt->request);

	if (!outcome)
		attempt->requester->flow =
			vb_flow(attempt->requester->qp->port, attempt->responder.qp->port);
	attempt->looped_back = !outcome && attempt->responder.arena == attempt->requester->arena;
	return outcome;
}

static bool is_multicast(const struct vb_attempt *attempt)
{
	return attempt->requester->qp->type == IBV_QPT_UD &&
	       vb_gid_is_multicast(attempt->wqe->datagram.path.dgid);
}

/* Shows the responder one packet of the request. If the first fits, so do all the others. */
static enum vb_outcome offer_packet(const struct vb_attempt *attempt, bool first)
{
	const struct vb_request *request = &attempt->request;
	struct vb_qp_record *peer = attempt->responder.qp;
	uint32_t payload = request->operation->fetches ? 0 : request->length;
	uint32_t length = vb_segment_length(attempt->requester->qp, payload, 0);
	enum vb_outcome outcome = vb_segment_check(
		peer, (struct vb_segment){ first, length == payload, length }, false);

	return vb_unlikely(outcome) ? vb_responder_fail(peer, outcome) : VB_DONE;
}

VB_COLD static enum vb_outcome arrive_out_of_sequence(struct vb_attempt *attempt)
{
	const struct vb_qp_record *peer = attempt->responder.qp;
	uint32_t end = vb_psn_after(attempt->requester->qp, attempt->psn, attempt->wqe->length);

	/* The responder has no answer to repeat for a READ or an atomic that it never saw. */
	if (vb_sequence_of(peer, attempt->psn) == VB_AHEAD ||
	    vb_needs_response(attempt->request.operation))
		return VB_WRONG_PSN;
	/* The packet that it expects is in the middle of this message. */
	if (vb_sequence_of(peer, end) == VB_AHEAD)
		return offer_packet(attempt, false);
	attempt->is_duplicate = true;
	return VB_DONE;
}

/* A packet names its sender's address, but not its sender's QP. */
static bool hears(const struct vb_qp_record *peer, const struct vb_requester *requester)
{
	return vb_qp_has_gid(requester->qp, peer->attr.ah_attr.grh.dgid.raw);
}

static bool is_cut_off(struct vb_requester *requester)
{
	if (!vb_crossing_matters(requester))
		return false;

	const struct vb_way *way = vb_crossing_way(requester, NULL);

	return way->conditions.is_cut || way->back.is_cut;
}

bool vb_stages_are_plain(struct vb_requester *requester, const struct vb_qp_record *peer)
{
	const struct vb_qp_record *own = requester->qp;

	return !is_cut_off(requester) && hears(peer, requester) &&
	       vb_responder_answers(peer, own) &&
	       vb_sequence_of(peer, own->sq.next_psn) == VB_IN_SEQUENCE &&
	       peer->attr.path_mtu == own->attr.path_mtu && !peer->on_wire &&
	       !vb_responder_awaits_first(peer);
}

static enum vb_outcome travel_connected(struct vb_attempt *attempt)
{
	const struct vb_qp_record *own = attempt->requester->qp;
	enum vb_outcome outcome =
		reach(attempt, own->attr.dest_qp_num, own->attr.ah_attr.grh.dgid.raw);

	if (vb_unlikely(outcome))
		return outcome;

	const struct vb_qp_record *peer = attempt->responder.qp;

	if (vb_unlikely(!hears(peer, attempt->requester)))
		return VB_PEER_CONNECTED_ELSEWHERE;
	attempt->request.source_qpn = peer->attr.dest_qp_num;
	attempt->answers_elsewhere = !vb_responder_answers(peer, own);
	attempt->min_rnr_timer = peer->attr.min_rnr_timer;
	if (vb_is_reliable(own->type) && vb_unlikely(vb_sequence_of(peer, attempt->psn)))
		return arrive_out_of_sequence(attempt);
	return offer_packet(attempt, true);
}

/* Whether the request gets to its responder. A READ that cannot be answered need not. */
VB_APART static bool crosses(struct vb_attempt *attempt)
{
	const struct vb_way *way = vb_crossing_way(attempt->requester, attempt->wqe);

	attempt->answer_is_lost = way->back.is_cut && vb_is_reliable(attempt->requester->qp->type);
	return !way->conditions.is_cut &&
	       !(attempt->answer_is_lost && attempt->request.operation->action == VB_ACTION_READ);
}

enum vb_outcome vb_stage_travel(struct vb_attempt *attempt)
{
	const struct vb_send_wqe *wqe = attempt->wqe;

	if (vb_crossing_matters(attempt->requester) && !crosses(attempt))
		return VB_NO_ROUTE;
	if (vb_unlikely(attempt->execution->is_done))
		return VB_DONE;
	if (attempt->requester->qp->type != IBV_QPT_UD)
		return travel_connected(attempt);
	if (!is_multicast(attempt))
		return reach(attempt, wqe->datagram.qpn, wqe->datagram.path.dgid);
	attempt->looped_back = true;
	return wqe->datagram.qpn == VB_MULTICAST_QPN ? VB_DONE : VB_NO_SUCH_QP;
}

/* A READ is copied once, straight to its buffer. So whether it will be stored is settled first. */
static void aim_read(struct vb_attempt *attempt)
{
	const struct vb_responder own = own_end(attempt);
	const struct vb_send_wqe *wqe = attempt->wqe;
	uint32_t first_response = vb_segment_length(attempt->responder.qp, wqe->length, 0);

	attempt->landing = attempt->answers_elsewhere
				   ? VB_PEER_CONNECTED_ELSEWHERE
				   : vb_answer_check_size(own.qp, wqe, 0, first_response);
	if (vb_unlikely(attempt->staging))
		attempt->data.items[0] =
			(struct vb_span){ .bytes = attempt->staging, .length = wqe->length };
	else if (vb_likely(!attempt->landing))
		attempt->landing = vb_answer_open(&own, wqe, &attempt->data);
	/* A span with no memory behind it discards what is copied to it. */
	if (vb_unlikely(attempt->landing))
		attempt->data.items[0] = (struct vb_span){ .length = wqe->length };
}

/*
 * Has the responder take the bytes from `start` to `end` of a WRITE, as a packet would bring them.
 */
VB_APART static enum vb_outcome write_part(const struct vb_attempt *attempt, uint32_t start,
					   uint32_t end)
{
	struct vb_request part = attempt->request;
	struct vb_spans rest;

	rest.count = 0;
	rest.items[0] = (struct vb_span){ 0 };
	vb_spans_add_rest(&rest, part.data, start, part.length);
	part.data = rest.items;
	part.address += start;
	part.offset = start;
	part.to_come = part.length - end;
	part.length = end - start;
	if (part.to_come)
		part.operation = &vb_operations[IBV_WR_RDMA_WRITE];
	return vb_respond(&attempt->responder, &part);
}

enum vb_outcome vb_stage_execute(struct vb_attempt *attempt)
{
	struct vb_request *request = &attempt->request;
	struct vb_qp_record *peer = attempt->responder.qp;

	if (vb_unlikely(attempt->execution->is_done || attempt->is_duplicate))
		return VB_DONE;
	if (vb_unlikely(attempt->requester->schedule) &&
	    attempt->requester->qp->type == IBV_QPT_UD) {
		const uint64_t *lateness = vb_schedule_lateness(attempt->requester, attempt->wqe);

		if (lateness)
			return vb_late_datagram_send(attempt->wqe, request, *lateness);
	}
	if (vb_unlikely(is_multicast(attempt)))
		return vb_multicast(attempt->responder.guard, attempt->wqe->datagram.path.dgid,
				    request, &attempt->requester->last_listener);
	if (request->operation->action == VB_ACTION_READ)
		aim_read(attempt);

	enum vb_outcome outcome = vb_unlikely(attempt->skipped)
					  ? write_part(attempt, attempt->skipped, request->length)
					  : vb_respond(&attempt->responder, request);

	if (vb_unlikely(outcome) || peer->type == IBV_QPT_UD)
		return outcome;
	vb_expect_psn(peer, vb_psn_after(peer, attempt->psn, request->length));
	/* The responder's own peer may remember that their PSNs agree, and they no longer do. */
	if (vb_unlikely(attempt->answers_elsewhere))
		vb_fabric_note_change();
	else
		*attempt->execution = (struct vb_execution){ true, request->original };
	return VB_DONE;
}

enum vb_outcome vb_stage_land(struct vb_attempt *attempt, uint32_t start, uint32_t end)
{
	if (attempt->request.operation->action == VB_ACTION_WRITE)
		return write_part(attempt, start, end);

	const struct vb_destination destination = vb_destination_at(&attempt->responder);

	vb_receive_preview(&destination, &attempt->request, start, end);
	return VB_DONE;
}

enum vb_outcome vb_stage_return(struct vb_attempt *attempt)
{
	const struct ibv_qp_attr *attr = &attempt->requester->qp->attr;

	return reach(attempt, attr->dest_qp_num, attr->ah_attr.grh.dgid.raw);
}

enum vb_outcome vb_stage_read_again(struct vb_attempt *attempt)
{
	aim_read(attempt);
	return attempt->landing ? attempt->landing
				: vb_respond(&attempt->responder, &attempt->request);
}

enum vb_outcome vb_stage_store(struct vb_attempt *attempt)
{
	const struct vb_responder own = own_end(attempt);

	return vb_answer_store(&own, attempt->wqe, attempt->staging, 0, attempt->wqe->length);
}

/* The PSN after the last that a card would have sent by now. */
static uint32_t end_of_posted(const struct vb_requester *requester)
{
	const struct vb_sq_record *sq = &requester->qp->sq;
	uint32_t psn = sq->next_psn;

	for (uint32_t position = sq->completed; position != vb_sq_posted(sq); position++) {
		const struct vb_send_wqe *wqe = vb_sq_slot(requester->arena, sq, position);

		if (vb_operations[wqe->opcode].is_local)
			break;
		psn = vb_psn_after(requester->qp, psn, wqe->length);
	}
	return psn;
}

VB_COLD static enum vb_outcome acknowledge_duplicate(const struct vb_attempt *attempt)
{
	const struct vb_qp_record *peer = attempt->responder.qp;

	if (!vb_psn_is_in_flight(vb_acknowledged_psn(peer), attempt->psn,
				 end_of_posted(attempt->requester)))
		return VB_WRONG_PSN;
	vb_explain_false_duplicate(peer, attempt->psn);
	return VB_DONE;
}

enum vb_outcome vb_stage_answer(struct vb_attempt *attempt, enum vb_outcome outcome)
{
	if (vb_unlikely(attempt->answers_elsewhere || attempt->answer_is_lost) &&
	    outcome != VB_BUSY && vb_consequence(outcome) != VB_LOCAL_ERROR)
		return attempt->answer_is_lost ? VB_NO_ROUTE : VB_PEER_CONNECTED_ELSEWHERE;
	if (vb_unlikely(outcome))
		return outcome;
	if (vb_unlikely(attempt->is_duplicate))
		return acknowledge_duplicate(attempt);
	if (attempt->request.operation->action != VB_ACTION_ATOMIC)
		return attempt->landing;

	const struct vb_responder own = own_end(attempt);
	const uint64_t *original = &attempt->execution->original;

	return vb_answer_store(&own, attempt->wqe, original, 0, sizeof(*original));
}

bool vb_stage_complete(struct vb_attempt *attempt, enum vb_outcome outcome)
{
	struct vb_requester *requester = attempt->requester;
	const struct vb_send_wqe *wqe = attempt->wqe;
	struct vb_qp_record *own = requester->qp;
	struct vb_guard *guard = attempt->responder.guard;
	uint32_t after = attempt->after;

	vb_guard_drop_all(guard);
	if (vb_unlikely(outcome == VB_BUSY) && vb_shortage_persists())
		outcome = VB_SHORT_OF_RESOURCES;
	if (vb_unlikely(outcome == VB_NO_SUCH_QP))
		vb_explain_if_stray(requester, wqe);
	if (vb_unlikely(outcome) &&
	    vb_retry_keeps_waiting(requester, outcome, attempt->min_rnr_timer, vb_now()))
		return false;
	if (vb_unlikely(requester->schedule) && !outcome)
		vb_schedule_spoil_result(requester, guard, wqe);
	if (vb_likely(!outcome) && vb_is_connected(own->type) &&
	    !vb_operations[wqe->opcode].is_local)
		own->sq.next_psn = vb_psn_after(own, attempt->psn, wqe->length);
	if (vb_unlikely(outcome || ((wqe->flags & IBV_SEND_SIGNALED) && attempt->looped_back)))
		after = vb_cq_view_position(requester->cq);
	vb_requester_complete(requester, guard, outcome, after);
	return true;
}
