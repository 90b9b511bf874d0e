/* Taking the responses to a QP's requests, in whichever process received them. */
#include "link/roce/protocol.h"
#include "transport/answer.h"

struct answer {
	const struct vb_responder *requester;
	struct vb_roce_answers *answers;
	uint32_t begun;
	uint32_t acked;
};

static const struct vb_send_wqe *current(const struct answer *answer)
{
	return vb_sq_slot(answer->requester->arena, &answer->requester->qp->sq,
			  answer->answers->position);
}

/* Within the current request. */
static void advance(struct answer *answer, uint32_t count)
{
	const struct vb_send_wqe *wqe = current(answer);

	answer->acked = vb_psn_add(answer->acked, count);
	answer->answers->gap_reported = false;
	if (answer->acked == vb_psn_add(wqe->psn, wqe->packets))
		answer->answers->position++;
}

/*
 * A response stands for every packet before it. False if one of those lacks a response of its own.
 */
static bool acknowledge_before(struct answer *answer, uint32_t psn)
{
	while (answer->acked != psn) {
		const struct vb_send_wqe *wqe = current(answer);

		if (answer->answers->position == answer->begun ||
		    vb_needs_response(&vb_operations[wqe->opcode]))
			return false;

		int32_t to_end = vb_psn_distance(answer->acked, vb_psn_add(wqe->psn, wqe->packets));
		int32_t to_psn = vb_psn_distance(answer->acked, psn);

		advance(answer, (uint32_t)VB_MIN(to_end, to_psn));
	}
	return true;
}

static enum vb_outcome store_data(const struct answer *answer, const struct vb_packet *packet)
{
	const struct vb_send_wqe *wqe = current(answer);
	const struct vb_responder *own = answer->requester;
	enum vb_action action = vb_operations[wqe->opcode].action;
	uint32_t mtu = vb_mtu_bytes(own->qp->attr.path_mtu);
	uint32_t offset = (uint32_t)vb_psn_distance(wqe->psn, packet->psn) * mtu;
	enum vb_outcome outcome = VB_BAD_RESPONSE;

	if (packet->kind == VB_PACKET_ATOMIC_ACK) {
		if (action == VB_ACTION_ATOMIC)
			outcome = vb_answer_store(own, wqe, &packet->original, 0,
						  sizeof(packet->original));
	} else if ((action == VB_ACTION_ATOMIC_WRITE || action == VB_ACTION_FLUSH) &&
		   !packet->length) {
		outcome = VB_DONE;
	} else if (action == VB_ACTION_READ) {
		outcome = vb_answer_check_size(own->qp, wqe, offset, packet->length);
		if (!outcome)
			outcome =
				vb_answer_store(own, wqe, packet->payload, offset, packet->length);
	}
	return outcome;
}

/* A hostile card may store a READ's responses and yet ask for them again. */
static enum vb_outcome take_data(struct answer *answer, const struct vb_packet *packet)
{
	const struct vb_responder *own = answer->requester;
	_Atomic uint32_t *read_twice = &vb_roce_connection(own->arena, own->qp)->sending.read_twice;
	enum vb_outcome outcome = store_data(answer, packet);

	if (outcome)
		return outcome;
	answer->answers->unconfirmed = vb_unlikely(*read_twice == packet->psn + 1);
	if (answer->answers->unconfirmed)
		*read_twice = 0;
	else
		advance(answer, 1);
	return VB_DONE;
}

static enum vb_outcome meaning_of(uint8_t syndrome)
{
	switch (syndrome) {
	case VB_NAK_SEQUENCE:
		return VB_WRONG_PSN;
	case VB_NAK_INVALID_REQUEST:
		return VB_PEER_FOUND_INVALID;
	case VB_NAK_ACCESS:
		return VB_PEER_DENIED_ACCESS;
	case VB_NAK_OPERATION:
		return VB_PEER_FAILED;
	default:
		return (syndrome & VB_SYNDROME_KIND) == VB_SYNDROME_RNR ? VB_NO_RECEIVE
									: VB_BAD_RESPONSE;
	}
}

/* Returns whether that is all there is to do with the packet. */
VB_COLD static bool take_after_unconfirmed(struct answer *answer, const struct vb_packet *packet)
{
	const struct vb_send_wqe *wqe = current(answer);
	uint32_t *count = &answer->answers->unconfirmed;
	uint32_t next = vb_psn_add(answer->acked, *count);

	if (next != vb_psn_add(wqe->psn, wqe->packets)) {
		bool is_stored = packet->kind == VB_PACKET_READ_RESPONSE && packet->psn == next &&
				 !store_data(answer, packet);

		*count += is_stored;
		return is_stored;
	}
	/* A responder that has failed a later request will not answer again, so what we have
	 * counts. */
	if (packet->kind == VB_PACKET_ACK && vb_psn_distance(next, packet->psn) >= 0 &&
	    (packet->syndrome == VB_NAK_INVALID_REQUEST || packet->syndrome == VB_NAK_ACCESS ||
	     packet->syndrome == VB_NAK_OPERATION)) {
		advance(answer, *count);
		*count = 0;
	}
	return false;
}

/* What is wrong with the packet at `answer->acked`, once this response has been taken. */
static enum vb_outcome take(struct answer *answer, const struct vb_packet *packet)
{
	bool is_ack = packet->kind == VB_PACKET_ACK &&
		      (packet->syndrome & VB_SYNDROME_KIND) == VB_SYNDROME_ACK;

	if (vb_unlikely(answer->answers->unconfirmed) && take_after_unconfirmed(answer, packet))
		return VB_DONE;
	if (!acknowledge_before(answer, is_ack ? vb_psn_add(packet->psn, 1) : packet->psn)) {
		/*
		 * Responses were lost. Those already on their way all show it, so we ask again
		 * once, until their PSNs start over: then the answer to that has a gap too.
		 */
		bool is_news = !answer->answers->gap_reported ||
			       vb_psn_distance(answer->answers->gap_psn, packet->psn) <= 0;

		answer->answers->gap_reported = true;
		answer->answers->gap_psn = packet->psn;
		return is_news ? VB_WRONG_PSN : VB_DONE;
	}
	if (packet->kind != VB_PACKET_ACK)
		return take_data(answer, packet);
	return is_ack ? VB_DONE : meaning_of(packet->syndrome);
}

/* The owner may complete a request late, yet it must come before what is received after now. */
static void note_receives_so_far(const struct answer *answer)
{
	const struct vb_responder *own = answer->requester;

	if (!own->qp->recv_cq)
		return;

	const struct vb_cq_record *cq = vb_arena_at(own->arena, own->qp->recv_cq);

	atomic_store_explicit(&answer->answers->received,
			      __atomic_load_n(&cq->tail, __ATOMIC_RELAXED), memory_order_relaxed);
}

VB_APART bool vb_roce_take_response(struct vb_arrival *arrival,
				    const struct vb_responder *requester,
				    const struct vb_packet *packet)
{
	struct vb_roce_connection *connection = vb_roce_connection(requester->arena, requester->qp);
	uint32_t highest = atomic_load_explicit(&connection->sending.highest, memory_order_acquire);
	struct answer answer = { requester, &connection->answers,
				 atomic_load_explicit(&connection->sending.begun,
						      memory_order_acquire),
				 atomic_load(&connection->answers.acked) };

	if (!vb_psn_is_in_flight(packet->psn, answer.acked, highest) || answer.acked == highest)
		return vb_roce_drop(VB_DROP_OUT_OF_SEQUENCE);

	enum vb_outcome outcome = take(&answer, packet);

	note_receives_so_far(&answer);
	atomic_store(&connection->answers.acked, answer.acked);
	if (outcome && outcome != VB_BUSY)
		atomic_store(
			&connection->answers.complaint,
			vb_complaint(answer.acked, outcome, packet->syndrome & ~VB_SYNDROME_KIND));
	arrival->answered = requester->qp->object.number;
	arrival->answered_owner = requester->qp->object.owner;
	/* After the stores above: an owner that sets it later sees them for itself. */
	arrival->wake_owner |= atomic_load(&connection->sending.wake_owner) &&
			       atomic_exchange(&connection->sending.wake_owner, false);
	return outcome != VB_BUSY;
}
