/* The responder: packet order, duplicates and acknowledgements. transport/ does the rest. */
#include "link/roce/protocol.h"
#include "link/roce/relaxed.h"
#include "transport/explanation.h"
#include "transport/hazards.h"
#include "transport/responder.h"

struct serving {
	struct vb_arrival *arrival;
	const struct vb_responder *responder;
	struct vb_qp_record *qp;
	struct vb_roce_responding *state;
	const struct vb_packet *packet;
	const struct vb_operation *operation;
	struct vb_route back;
};

static struct vb_packet response(const struct serving *serving, uint8_t kind, uint32_t psn,
				 uint8_t syndrome)
{
	return (struct vb_packet){ .service = serving->packet->service,
				   .kind = kind,
				   .first = true,
				   .last = true,
				   .syndrome = syndrome,
				   .qpn = serving->qp->attr.dest_qp_num,
				   .psn = psn,
				   .msn = serving->state->msn };
}

static void send_response(const struct serving *serving, const struct vb_packet *packet)
{
	vb_outbox_release_ack(serving->arrival->outbox);
	vb_outbox_add(serving->arrival->outbox, &serving->back, packet);
}

/* Whether every byte that has been taken has landed, or does so now. */
static bool has_landed_all(const struct serving *serving)
{
	return vb_likely(!serving->state->withheld.length) ||
	       vb_roce_land_withheld(serving->responder, &serving->state->withheld);
}

static void acknowledge(const struct serving *serving)
{
	struct vb_packet ack = response(serving, VB_PACKET_ACK, vb_acknowledged_psn(serving->qp),
					VB_SYNDROME_NO_CREDITS);

	if (has_landed_all(serving))
		vb_outbox_acknowledge(serving->arrival->outbox, &serving->back, &ack);
}

static void send_nak(const struct serving *serving, uint32_t psn, uint8_t syndrome)
{
	struct vb_packet nak = response(serving, VB_PACKET_ACK, psn, syndrome);

	if (!has_landed_all(serving))
		return;
	serving->state->nak_sent = true;
	send_response(serving, &nak);
}

static void refuse(const struct serving *serving, uint32_t psn, enum vb_outcome outcome)
{
	enum ibv_wc_status status = vb_outcome_rules[outcome].requester;

	if (!vb_is_reliable(serving->qp->type))
		serving->state->in_message = false;
	else if (status == IBV_WC_RNR_RETRY_EXC_ERR)
		send_nak(serving, psn, VB_SYNDROME_RNR | serving->qp->attr.min_rnr_timer);
	else if (status != IBV_WC_RETRY_EXC_ERR)
		send_nak(serving, psn,
			 status == IBV_WC_REM_INV_REQ_ERR  ? VB_NAK_INVALID_REQUEST
			 : status == IBV_WC_REM_ACCESS_ERR ? VB_NAK_ACCESS
							   : VB_NAK_OPERATION);
	vb_hazard_dropped_arrival(serving->qp->type, serving->qp->qpn, outcome);
	vb_roce_drop(VB_DROP_REFUSED);
}

static struct vb_request request_of(const struct serving *serving, const struct vb_span *data)
{
	const struct vb_packet *packet = serving->packet;

	return (struct vb_request){
		.operation = serving->operation,
		.data = data,
		.length = data->length,
		.source_qpn = serving->qp->attr.dest_qp_num,
		.immediate = packet->immediate,
		.psn = packet->psn,
		.rkey = packet->rkey,
		.address = packet->address,
		.operand = packet->operand,
		.swap = packet->swap,
		.srqn = packet->srqn,
		.solicited = packet->solicited,
	};
}

/* Each response is a READ of its own, straight into the outbox. `*psn` ends after the last sent. */
static enum vb_outcome serve_read(const struct serving *serving, bool is_replay, uint32_t *psn)
{
	struct vb_outbox *outbox = serving->arrival->outbox;
	unsigned depth = vb_guard_depth(serving->arrival->guard);
	uint32_t length = serving->packet->dma_length;
	uint32_t offset = 0;

	vb_outbox_release_ack(outbox);
	do {
		struct vb_packet packet =
			response(serving, VB_PACKET_READ_RESPONSE, *psn, VB_SYNDROME_NO_CREDITS);

		packet.length = vb_segment_length(serving->qp, length, offset);
		packet.first = !offset;
		packet.last = offset + packet.length == length;

		struct vb_span payload = { .bytes = (char *)vb_outbox_begin(outbox, &serving->back,
									    &packet),
					   .length = packet.length };
		struct vb_request request = request_of(serving, &payload);
		const char *lent = NULL;

		request.lent = &lent;
		request.address += offset;
		request.to_come = length - offset - packet.length;
		request.is_replay = is_replay;

		enum vb_outcome outcome = vb_respond(serving->responder, &request);

		if (!outcome)
			vb_outbox_commit(outbox, lent, packet.length);
		vb_guard_drop_to(serving->arrival->guard, depth);
		if (outcome)
			return outcome;
		*psn = vb_psn_add(*psn, 1);
		offset += packet.length;
	} while (offset < length);
	return VB_DONE;
}

static void answer_atomic(const struct serving *serving, uint64_t original)
{
	struct vb_packet packet = response(serving,
					   serving->operation->fetches ? VB_PACKET_ATOMIC_ACK
								       : VB_PACKET_READ_RESPONSE,
					   serving->packet->psn, VB_SYNDROME_NO_CREDITS);

	packet.original = original;
	send_response(serving, &packet);
}

static uint32_t psns_taken(const struct serving *serving)
{
	return serving->operation->action == VB_ACTION_READ
		       ? vb_packets_in(serving->packet->dma_length, serving->qp->attr.path_mtu)
		       : 1;
}

static const struct vb_roce_fetch *find_fetch(const struct serving *serving)
{
	for (int i = 0; i < VB_MOST_FETCHES; i++) {
		const struct vb_roce_fetch *fetch = &serving->state->fetches[i];
		int32_t start = vb_psn_distance(fetch->psn, serving->packet->psn);

		if (fetch->kind == serving->packet->kind && start >= 0 &&
		    (uint32_t)start + psns_taken(serving) <= fetch->packets)
			return fetch;
	}
	return NULL;
}

/* Its answer was lost. A READ is done again; nothing else ever is. */
static bool take_duplicate(const struct serving *serving)
{
	const struct vb_roce_fetch *fetch =
		vb_needs_response(serving->operation) ? find_fetch(serving) : NULL;
	uint32_t psn = serving->packet->psn;

	if (!serving->state->has_executed && !vb_needs_response(serving->operation))
		vb_explain_false_duplicate(serving->qp, psn);
	if (fetch && serving->operation->action == VB_ACTION_READ)
		serve_read(serving, true, &psn);
	else if (fetch)
		answer_atomic(serving, fetch->original);
	else if (!vb_needs_response(serving->operation) && serving->packet->ack_request)
		acknowledge(serving);
	return vb_roce_drop(VB_DROP_DUPLICATE);
}

static enum vb_outcome check_shape(const struct serving *serving)
{
	const struct vb_roce_responding *state = serving->state;
	const struct vb_packet *packet = serving->packet;
	enum vb_action action = serving->operation->action;
	uint64_t end = (packet->first ? 0 : (uint64_t)state->offset) + packet->length;
	uint32_t total = packet->first ? packet->dma_length : state->length;
	const struct vb_segment segment = { packet->first, packet->last, packet->length };

	if (!packet->first && action != state->action)
		return VB_BAD_PACKET_ORDER;

	enum vb_outcome outcome = vb_segment_check(serving->qp, segment, state->in_message);

	if (outcome)
		return outcome;
	if (end > VB_MAX_MESSAGE || total > VB_MAX_MESSAGE)
		return VB_BAD_PACKET_ORDER;
	if (action == VB_ACTION_ATOMIC_WRITE && (end != sizeof(uint64_t) || total != end))
		return VB_BAD_PACKET_ORDER;
	return action == VB_ACTION_WRITE && (packet->last ? end != total : end >= total)
		       ? VB_BAD_PACKET_ORDER
		       : VB_DONE;
}

static enum vb_outcome serve_message(const struct serving *serving)
{
	struct vb_roce_responding *state = serving->state;
	const struct vb_packet *packet = serving->packet;
	const struct vb_span payload = { .bytes = (char *)packet->payload,
					 .length = packet->length };
	struct vb_request request = request_of(serving, &payload);

	if (packet->first) {
		state->action = serving->operation->action;
		state->offset = 0;
		state->rkey = packet->rkey;
		state->address = packet->address;
		state->length = packet->dma_length;
	}
	request.offset = state->offset;
	request.rkey = state->rkey;
	request.address = state->address + state->offset;
	request.to_come = state->action == VB_ACTION_WRITE
				  ? state->length - state->offset - packet->length
				  : !packet->last;

	bool may_be_relaxed = (vb_hostile_does(VB_RELAXED_ORDER) || state->withheld.length) &&
			      packet->kind == IBV_WR_RDMA_WRITE &&
			      vb_is_reliable(serving->qp->type);
	enum vb_outcome outcome = may_be_relaxed ? vb_roce_write_relaxed(serving->responder,
									 &state->withheld, &request)
						 : vb_respond(serving->responder, &request);

	if (!outcome) {
		state->offset += packet->length;
		state->in_message = !packet->last;
	}
	return outcome;
}

static enum vb_outcome serve_atomic(const struct serving *serving, uint64_t *original)
{
	const struct vb_span word = { .length = sizeof(*original) };
	struct vb_request request = request_of(serving, &word);

	if (serving->packet->length)
		memcpy(&request.operand, serving->packet->payload, sizeof(request.operand));

	enum vb_outcome outcome = vb_respond(serving->responder, &request);

	*original = request.original;
	return outcome;
}

static enum vb_outcome execute(const struct serving *serving, uint32_t *failed_psn,
			       uint64_t *original)
{
	enum vb_outcome outcome = check_shape(serving);

	if (outcome)
		return vb_responder_fail(serving->qp, outcome);
	if (serving->operation->action == VB_ACTION_READ)
		return serve_read(serving, false, failed_psn);
	return vb_needs_response(serving->operation) ? serve_atomic(serving, original)
						     : serve_message(serving);
}

static bool take_in_order(const struct serving *serving)
{
	struct vb_roce_responding *state = serving->state;
	const struct vb_packet *packet = serving->packet;
	uint32_t failed_psn = packet->psn;
	uint64_t original = 0;

	/* Responses already carry the number of the message that they end. */
	state->msn += packet->last;

	enum vb_outcome outcome = execute(serving, &failed_psn, &original);

	if (outcome) {
		state->msn -= packet->last;
	} else {
		vb_expect_psn(serving->qp, vb_psn_add(packet->psn, psns_taken(serving)));
		state->has_executed = true;
		state->nak_sent = false;
		if (vb_needs_response(serving->operation))
			state->fetches[state->next_fetch++ % VB_MOST_FETCHES] =
				(struct vb_roce_fetch){ packet->psn, psns_taken(serving), original,
							packet->kind };
	}
	if (outcome == VB_BUSY)
		return false;
	if (outcome)
		refuse(serving, failed_psn, outcome);
	else if (serving->operation->action != VB_ACTION_READ &&
		 vb_needs_response(serving->operation))
		answer_atomic(serving, original);
	else if (!serving->operation->fetches && packet->ack_request &&
		 vb_is_reliable(serving->qp->type))
		acknowledge(serving);
	return true;
}

VB_APART bool vb_roce_take_request(struct vb_arrival *arrival, const struct vb_responder *responder,
				   const struct vb_packet *packet)
{
	struct vb_qp_record *qp = responder->qp;
	const struct serving serving = { arrival,
					 responder,
					 qp,
					 &vb_roce_connection(responder->arena, qp)->responding,
					 packet,
					 &vb_operations[packet->kind],
					 vb_roce_route_to_peer(responder->arena, qp) };
	enum vb_sequence sequence = vb_sequence_of(qp, packet->psn);

	arrival->asked = qp->object.number;
	if (packet->kind != IBV_WR_RDMA_WRITE && !has_landed_all(&serving))
		return false;
	if (!vb_is_reliable(qp->type)) {
		/* A loss costs the message that it is in, and the next one starts afresh. */
		if (sequence != VB_IN_SEQUENCE || packet->first)
			serving.state->in_message = false;
		if (!packet->first && !serving.state->in_message)
			return vb_roce_drop(VB_DROP_OUT_OF_SEQUENCE);
	} else if (sequence == VB_DUPLICATE) {
		return take_duplicate(&serving);
	} else if (sequence == VB_AHEAD) {
		if (!serving.state->nak_sent)
			send_nak(&serving, vb_expected_psn(qp), VB_NAK_SEQUENCE);
		return vb_roce_drop(VB_DROP_OUT_OF_SEQUENCE);
	}
	return take_in_order(&serving);
}
