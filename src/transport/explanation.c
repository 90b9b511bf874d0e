/* Words the line that says why a request failed or was lost. */
#include "transport/explanation.h"

#include <inttypes.h>

#include "base/clock.h"
#include "base/explain.h"
#include "base/throttle.h"
#include "transport/diagnosis.h"
#include "transport/retry.h"
#include "transport/sequence.h"
#include "transport/verdict.h"

static void say_peer(struct vb_phrase *why, const struct vb_qp_record *qp,
		     const struct vb_qp_record *peer)
{
	vb_say(why, "peer ");
	if (peer) {
		vb_say_qp(why, peer);
	} else {
		vb_say(why, "QP %#x at ", qp->attr.dest_qp_num);
		vb_say_gid(why, qp->attr.ah_attr.grh.dgid.raw);
	}
}

static void say_no_receive(struct vb_phrase *why, const struct vb_responder *own)
{
	struct vb_arena *arena;
	const struct vb_qp_record *peer = vb_find_peer(own->guard, own->qp, &arena);
	const struct vb_rq_record *rq = peer && peer->rq ? vb_arena_at(arena, peer->rq) : NULL;

	say_peer(why, own->qp, peer);
	vb_say(why, " had no receive posted");
	if (rq && rq->object.number)
		vb_say(why, " on its SRQ");
	vb_say(why, " (rnr_retry %u", own->qp->attr.rnr_retry);
	if (peer) {
		vb_say(why, ", its min_rnr_timer ");
		vb_say_duration(why, vb_rnr_delay(peer->attr.min_rnr_timer));
	}
	vb_say(why, "; rnr_retry 7 waits for ever)");
}

/* For a peer outside the fabric, which would otherwise be called unreachable. */
static bool say_reachable(struct vb_phrase *why, const struct vb_responder *own,
			  enum vb_outcome outcome)
{
	struct vb_arena *arena;

	if ((outcome != VB_ONLY_HOST_ANSWERS && outcome != VB_NOT_ACKNOWLEDGED) ||
	    vb_qp_has_gid(own->qp, own->qp->attr.ah_attr.grh.dgid.raw) ||
	    vb_find_peer(own->guard, own->qp, &arena))
		return false;
	say_peer(why, own->qp, NULL);
	if (outcome == VB_ONLY_HOST_ANSWERS)
		vb_say(why, " does not answer, though its host answers other QPs: it is gone, not "
			    "in RTR or RTS, or connected elsewhere, or its packets are lost");
	else
		vb_say(why, " is sending packets, but none acknowledges the request: it or its "
			    "answer is lost each time, as when path_mtu is too large for the path, "
			    "or the peer's rq_psn is not this QP's sq_psn");
	return true;
}

static void say_silence(struct vb_phrase *why, const struct vb_responder *own,
			const struct vb_send_wqe *wqe, enum vb_outcome outcome)
{
	const struct ibv_qp_attr *attr = &own->qp->attr;

	bool is_said =
		outcome == VB_SHORT_OF_RESOURCES
			? vb_say_shortage(why)
			: say_reachable(why, own, outcome) || (outcome != VB_SOURCE_GID_GONE &&
							       vb_diagnose_silence(why, own, wqe));

	if (!is_said && !(outcome == VB_NO_ANSWER && vb_say_shortage(why)))
		vb_say(why, "%s", vb_outcome_meaning(outcome));
	vb_say(why, " (timeout %u and retry_cnt %u allow ", attr->timeout, attr->retry_cnt);
	vb_say_duration(why, vb_retry_patience(attr));
	vb_say(why, ")");
}

/* A peer outside the fabric sends only a code, so the request's own values are all that we have. */
static void say_refusal(struct vb_phrase *why, const struct vb_qp_record *qp,
			const struct vb_send_wqe *wqe, enum vb_outcome outcome)
{
	const char *verdict = vb_verdict_of_peer(qp);

	if (verdict) {
		vb_say(why, "%s", verdict);
		return;
	}
	vb_say(why, "at ");
	say_peer(why, qp, NULL);
	vb_say(why, ", %s", vb_outcome_meaning(outcome));
	if (vb_operations[wqe->opcode].remote_access)
		vb_say(why, " (rkey 0x%x, remote address 0x%" PRIx64 ")", wqe->remote.rkey,
		       wqe->remote.address);
}

static bool say_unequal_mtus(struct vb_phrase *why, const struct vb_responder *own)
{
	struct vb_arena *arena;
	const struct vb_qp_record *peer = vb_find_peer(own->guard, own->qp, &arena);

	if (!peer || !vb_state_receives(vb_qp_state(peer)) ||
	    peer->attr.path_mtu == own->qp->attr.path_mtu)
		return false;
	say_peer(why, own->qp, peer);
	vb_say(why, " answers in packets of the wrong size: its path_mtu is %u and this QP's is %u",
	       vb_mtu_bytes(peer->attr.path_mtu), vb_mtu_bytes(own->qp->attr.path_mtu));
	return true;
}

static bool diagnose_locally(struct vb_phrase *why, const struct vb_responder *own,
			     const struct vb_send_wqe *wqe, enum vb_outcome outcome)
{
	const struct vb_qp_record *qp = own->qp;
	const struct vb_accessor who = { own->guard, own->arena, qp->pd, qp->object.number };

	switch (outcome) {
	case VB_BAD_LKEY:
		return vb_diagnose_sges(why, &who, wqe->sges, wqe->length,
					vb_operation_local_access(&vb_operations[wqe->opcode]));
	case VB_LOCAL_MEMORY_GONE:
		return !(wqe->flags & IBV_SEND_INLINE) &&
		       vb_diagnose_orphaned_memory(why, &who, wqe->sges, wqe->length);
	case VB_BAD_BIND:
		return vb_diagnose_bind(why, &who, wqe);
	case VB_BAD_LOCAL_INVALIDATE:
		return vb_diagnose_invalidation(why, &who, wqe->immediate);
	case VB_BAD_RESPONSE:
		return say_unequal_mtus(why, own);
	case VB_MESSAGE_TOO_LONG:
		vb_say(why, "a message on this %s QP has at most %u bytes",
		       vb_word_for_type(qp->type), vb_longest_message(qp));
		return true;
	default:
		return false;
	}
}

static void say_cause(struct vb_phrase *why, const struct vb_responder *own,
		      const struct vb_send_wqe *wqe, enum vb_outcome outcome)
{
	enum vb_consequence consequence = vb_consequence(outcome);

	if (consequence == VB_RECEIVER_NOT_READY)
		say_no_receive(why, own);
	else if (consequence == VB_SILENCE)
		say_silence(why, own, wqe, outcome);
	else if (consequence == VB_REFUSED || consequence == VB_RECEIVE_FAILED ||
		 outcome == VB_PEER_FAILED)
		say_refusal(why, own->qp, wqe, outcome);
	else if (!diagnose_locally(why, own, wqe, outcome))
		vb_say(why, "%s", vb_outcome_meaning(outcome));
}

VB_COLD void vb_explain_request(const struct vb_requester *requester, const struct vb_send_wqe *wqe,
				enum vb_outcome outcome, enum ibv_wc_status status)
{
	const struct vb_responder own = { vb_guard_get(), requester->arena, requester->qp };
	struct vb_phrase line = { 0 };

	if (!vb_explains() || !own.guard)
		return;

	unsigned depth = vb_guard_depth(own.guard);

	vb_say_qp(&line, own.qp);
	vb_say(&line, ": %s on %s of %u bytes, wr_id %" PRIu64 ": ", vb_word_for_status(status),
	       vb_word_for_opcode(wqe->opcode), wqe->length, wqe->wr_id);
	say_cause(&line, &own, wqe, outcome);
	vb_guard_drop_to(own.guard, depth);
	vb_explain("%s", line.text);
}

void vb_explain_if_stray(const struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	static struct vb_throttle lines = { .period = 60 * VB_SECOND };
	const struct vb_qp_record *qp = requester->qp;
	bool is_datagram = qp->type == IBV_QPT_UD;
	uint32_t qpn = is_datagram ? wqe->datagram.qpn : qp->attr.dest_qp_num;
	const uint8_t *gid = is_datagram ? wqe->datagram.path.dgid : qp->attr.ah_attr.grh.dgid.raw;

	/* Sending to a peer that has gone is an ordinary part of these transports. */
	if ((!is_datagram && qp->type != IBV_QPT_UC) || vb_operations[wqe->opcode].is_local ||
	    vb_number_was_issued(VB_TABLE_QP, vb_qpn_resolve(gid, qpn)) ||
	    !vb_qp_has_gid(qp, gid) || !vb_explains() ||
	    !vb_throttle_admits(&lines, (uint64_t)qp->object.number << 32 | qpn))
		return;

	struct vb_phrase line = { 0 };

	vb_say_qp(&line, qp);
	vb_say(&line, ": %s %s of %u bytes, wr_id %" PRIu64 ", is dropped: peer QP 0x%x ",
	       vb_word_for_type(qp->type), vb_word_for_opcode(wqe->opcode), wqe->length, wqe->wr_id,
	       qpn);
	vb_diagnose_unknown_qp(&line, gid, qpn);
	vb_explain("%s", line.text);
}

VB_COLD void vb_explain_false_duplicate(const struct vb_qp_record *responder, uint32_t psn)
{
	static struct vb_throttle lines = { .period = 60 * VB_SECOND };
	uint32_t expected = vb_expected_psn(responder);
	struct vb_phrase line = { 0 };

	if (!vb_explains() ||
	    !vb_throttle_admits(&lines, (uint64_t)responder->object.number << 32 | expected))
		return;
	vb_say_qp(&line, responder);
	vb_explain("%s: a request with PSN 0x%x is acknowledged as a duplicate and not executed, "
		   "though its sender may see success: this QP expects PSN 0x%x, and its rq_psn "
		   "must equal the sq_psn of QP %#x",
		   line.text, psn, expected, responder->attr.dest_qp_num);
}
