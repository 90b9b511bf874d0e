/* Records why a responder failed, and prints it in the QP's own process. */
#include "transport/verdict.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/explain.h"
#include "transport/diagnosis.h"
#include "transport/responder.h"

#define LONGEST_WAIT (100 * VB_MILLISECOND)

enum stage {
	EMPTY,
	BEING_WRITTEN,
	ABOUT_PEER,
	ABOUT_ITSELF,
	BEING_ANNOUNCED,
	ANNOUNCED,
};

static void leave(struct vb_verdict *verdict, enum stage stage, enum vb_outcome outcome,
		  const char *text)
{
	uint8_t empty = EMPTY;

	if (!atomic_compare_exchange_strong(&verdict->stage, &empty, BEING_WRITTEN))
		return;
	verdict->outcome = (uint8_t)outcome;
	snprintf(verdict->text, sizeof(verdict->text), "%.*s", (int)sizeof(verdict->text) - 1,
		 text);
	atomic_store(&verdict->stage, stage);
}

/* The QP whose request this one was serving, if the fabric has it. */
static struct vb_qp_record *find_requester(struct vb_guard *guard, const struct vb_qp_record *qp)
{
	struct vb_arena *arena;
	struct vb_qp_record *peer =
		vb_is_reliable(qp->type) ? vb_find_peer(guard, qp, &arena) : NULL;

	return peer && peer->attr.dest_qp_num == qp->qpn && vb_state_receives(vb_qp_state(peer))
		       ? peer
		       : NULL;
}

/* `why` may be empty. */
static void pass(struct vb_qp_record *qp, enum vb_outcome outcome, struct vb_phrase *why)
{
	struct vb_guard *guard = vb_guard_get();

	if (!guard)
		return;

	unsigned depth = vb_guard_depth(guard);
	struct vb_qp_record *requester = find_requester(guard, qp);

	if (!why->length)
		vb_say(why, "%s", vb_outcome_meaning(outcome));
	if (outcome == VB_MTU_MISMATCH) {
		vb_say(why, ": its path_mtu is %u", vb_mtu_bytes(qp->attr.path_mtu));
		if (requester)
			vb_say(why, " and the sender's is %u",
			       vb_mtu_bytes(requester->attr.path_mtu));
	}
	if (requester) {
		struct vb_phrase told = { 0 };

		vb_say(&told, "at peer ");
		vb_say_qp(&told, qp);
		vb_say(&told, ", %s", why->text);
		leave(&requester->verdict, ABOUT_PEER, outcome, told.text);
	}
	vb_guard_drop_to(guard, depth);
	leave(&qp->verdict, ABOUT_ITSELF, outcome, why->text);
}

static bool is_due(const struct vb_qp_record *qp, enum vb_outcome outcome)
{
	return vb_outcome_fails_responder(outcome, qp->type) &&
	       atomic_load(&qp->verdict.stage) < ABOUT_ITSELF;
}

VB_COLD void vb_verdict_on_request(const struct vb_destination *at,
				   const struct vb_request *request, enum vb_outcome outcome)
{
	if (!is_due(at->qp, outcome))
		return;

	struct vb_phrase why = { 0 };

	vb_diagnose_request(&why, at, request, outcome);
	pass(at->qp, outcome, &why);
}

VB_COLD void vb_verdict_on_receive(const struct vb_delivery *delivery, enum vb_outcome outcome)
{
	const struct vb_destination *to = delivery->to;

	if (!is_due(to->qp, outcome))
		return;

	struct vb_accessor who = to->who;
	uint32_t length = delivery->entry.byte_len;
	struct vb_phrase why = { 0 };

	who.pd = to->rq->pd;
	vb_say(&why, "receive wr_id %" PRIu64 ": ", delivery->entry.wr_id);
	if (outcome == VB_RECEIVE_TOO_SHORT)
		vb_say(&why, "it has room for %" PRIu64 " bytes, but the message has %s%u%s",
		       vb_sges_length(delivery->sges, delivery->num_sge),
		       delivery->is_partial ? "more than " : "", length,
		       to->qp->type == IBV_QPT_UD ? ", with the 40 of its GRH" : "");
	else if (!vb_diagnose_sges(&why, &who, delivery->sges, length, IBV_ACCESS_LOCAL_WRITE) &&
		 !vb_diagnose_orphaned_memory(&why, &who, delivery->sges, length))
		vb_say(&why, "%s", vb_outcome_meaning(outcome));
	pass(to->qp, outcome, &why);
}

VB_COLD void vb_verdict_on_qp(struct vb_qp_record *qp, enum vb_outcome outcome)
{
	if (is_due(qp, outcome))
		pass(qp, outcome, &(struct vb_phrase){ 0 });
}

const char *vb_verdict_of_peer(const struct vb_qp_record *qp)
{
	return atomic_load(&qp->verdict.stage) == ABOUT_PEER ? qp->verdict.text : NULL;
}

static void announce(const struct vb_qp_record *qp)
{
	const struct vb_outcome_rule *rule = &vb_outcome_rules[qp->verdict.outcome];
	struct vb_phrase line = { 0 };

	vb_say_qp(&line, qp);
	if (rule->receiver)
		vb_say(&line, ": %s on a message", vb_word_for_status(rule->receiver));
	else
		vb_say(&line, ": event %s on a request",
		       rule->event == IBV_EVENT_QP_ACCESS_ERR ? "QP_ACCESS_ERR" : "QP_REQ_ERR");
	if (vb_is_connected(qp->type))
		vb_say(&line, " from QP %#x", qp->attr.dest_qp_num);
	vb_explain("%s: %s", line.text, qp->verdict.text);
}

void vb_verdict_announce(struct vb_qp_record *qp)
{
	_Atomic uint8_t *stage = &qp->verdict.stage;
	uint8_t seen = ABOUT_ITSELF;
	unsigned rounds = 0;

	if (atomic_compare_exchange_strong(stage, &seen, BEING_ANNOUNCED)) {
		announce(qp);
		atomic_store(stage, ANNOUNCED);
	} else if (seen == BEING_ANNOUNCED) {
		/* This thread may be about to end the program, and the other's line with it. */
		for (uint64_t deadline = vb_now() + LONGEST_WAIT;
		     atomic_load(stage) == BEING_ANNOUNCED && vb_now() < deadline;)
			vb_back_off(&rounds);
	}
}

VB_COLD void vb_verdict_announce_number(const struct vb_arena *home, uint32_t qpn)
{
	struct vb_guard *guard = vb_guard_get();
	struct vb_arena *arena;

	if (!guard)
		return;

	unsigned depth = vb_guard_depth(guard);
	uint32_t number = vb_qpn_resolve(vb_port_address(vb_first_port(home)), qpn);
	struct vb_qp_record *qp = vb_number_find(guard, VB_TABLE_QP, number, &arena);

	if (qp && qp->qpn == qpn)
		vb_verdict_announce(qp);
	vb_guard_drop_to(guard, depth);
}

void vb_verdict_announce_event(struct vb_object *object)
{
	if (object->kind == VB_KIND_QP)
		vb_verdict_announce((struct vb_qp_record *)object);
	else if (object->kind == VB_KIND_CQ)
		vb_cq_explain_overrun((struct vb_cq_record *)object);
}

void vb_verdict_clear(struct vb_qp_record *qp)
{
	atomic_store(&qp->verdict.stage, EMPTY);
}
