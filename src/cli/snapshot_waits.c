/* Says what each waiting request and each sleeping thread waits for. */
#include <inttypes.h>

#include "base/clock.h"
#include "cli/snapshot.h"
#include "fabric/sleep.h"
#include "transport/diagnosis.h"
#include "transport/responder.h"

/* Anything shorter is the ordinary course of a busy program. */
#define SHORTEST_WAIT (100 * VB_MILLISECOND)

enum {
	MOST_QPS_NAMED = 3
};

static bool has_lasted(const struct vb_snapshot *snapshot, uint64_t since)
{
	return since && since + SHORTEST_WAIT <= snapshot->time;
}

static void say_no_receive(struct vb_phrase *why, const struct vb_qp_record *qp,
			   const struct vb_arena *arena, const struct vb_qp_record *peer)
{
	const struct vb_rq_record *rq = peer && peer->rq ? vb_arena_at(arena, peer->rq) : NULL;

	if (peer) {
		vb_say_qp(why, peer);
	} else {
		vb_say(why, "QP %#x at ", qp->attr.dest_qp_num);
		vb_say_gid(why, qp->attr.ah_attr.grh.dgid.raw);
	}
	vb_say(why, " has no receive posted%s", rq && rq->object.number ? " on its SRQ" : "");
}

/* `outcome` is that of the attempt with which the wait began, or VB_DONE if none has failed. */
static void explain_request(struct vb_wait_row *wait, const struct vb_responder *own,
			    const struct vb_send_wqe *wqe, enum vb_outcome outcome)
{
	const struct vb_qp_record *qp = own->qp;
	struct vb_phrase *why = &wait->cause;
	bool is_connected = vb_is_connected(qp->type);
	struct vb_arena *arena = NULL;
	const struct vb_qp_record *peer =
		is_connected ? vb_find_peer(own->guard, qp, &arena) : NULL;
	bool peer_is_unable =
		peer ? vb_qp_is_orphaned(peer) || !vb_state_receives(vb_qp_state(peer))
		     : is_connected && vb_qp_has_gid(qp, qp->attr.ah_attr.grh.dgid.raw);

	if (peer) {
		wait->peer_pid = vb_process_get(peer->object.owner)->identity.pid;
		wait->peer = peer->qpn;
	}
	if (vb_process_is_suspended(qp->object.owner))
		vb_say(why, "its own process is stopped");
	else if (!outcome && vb_qp_state(qp) != IBV_QPS_RTS)
		vb_say(why, "its QP is in state %s", vb_word_for_state(vb_qp_state(qp)));
	else if (vb_consequence(outcome) == VB_RECEIVER_NOT_READY && !peer_is_unable)
		say_no_receive(why, qp, arena, peer);
	else if ((!outcome && !peer_is_unable) || !vb_diagnose_silence(why, own, wqe))
		vb_say(why, "%s", outcome ? vb_outcome_meaning(outcome) : "it has not completed");
}

void vb_snapshot_take_request(struct vb_snapshot *snapshot, const struct vb_qp_row *row,
			      struct vb_arena *arena, struct vb_qp_record *qp)
{
	bool has_failed = qp->wait.since && qp->wait.position == row->oldest;
	uint64_t since = has_failed ? qp->wait.since : row->oldest_seen_at;
	uint32_t outcome = has_failed ? qp->wait.outcome : VB_DONE;

	if (!row->oldest_seen_at || !has_lasted(snapshot, since) || outcome >= VB_OUTCOMES)
		return;

	const struct vb_send_wqe *wqe = vb_sq_slot(arena, &qp->sq, row->oldest);
	struct vb_wait_row *wait = vb_snapshot_add_wait(snapshot);

	wait->pid = row->pid;
	wait->qpn = row->number;
	wait->duration = snapshot->time - since;
	vb_say_qp(&wait->waiter, qp);
	vb_say(&wait->waiter, ", %s of %u bytes, wr_id %" PRIu64, vb_word_for_opcode(wqe->opcode),
	       wqe->length, wqe->wr_id);
	explain_request(wait, &(struct vb_responder){ vb_guard_get(), arena, qp }, wqe, outcome);
}

static void say_cqs(struct vb_phrase *why, const struct vb_snapshot *snapshot, vb_address channel)
{
	unsigned count = 0, armed = 0, solicited = 0, unpolled = 0;

	for (const struct vb_cq_row *cq = snapshot->cqs;
	     cq && cq < snapshot->cqs + snapshot->cq_count; cq++) {
		if (cq->channel != channel)
			continue;
		count++;
		armed += cq->arming != VB_UNARMED;
		solicited += cq->arming == VB_ARMED_SOLICITED;
		unpolled += cq->unpolled;
	}
	if (!count)
		vb_say(why, "its channel has no CQ");
	else if (!armed)
		vb_say(why, "no CQ of its channel is armed");
	else if (unpolled)
		vb_say(why, "no new %scompletion has come, but %u earlier %s not been polled",
		       solicited ? "solicited " : "", unpolled,
		       unpolled == 1 ? "one has" : "ones have");
	else
		vb_say(why, "no completion has come");
}

static void say_qps(struct vb_wait_row *wait, const struct vb_snapshot *snapshot,
		    vb_address channel)
{
	unsigned count = 0;

	for (size_t i = 0; i < snapshot->qp_count; i++) {
		const struct vb_qp_row *qp = &snapshot->qps[i];

		if (qp->channel != channel || count++ >= MOST_QPS_NAMED)
			continue;
		if (!wait->qpn)
			wait->qpn = qp->number;
		vb_say(&wait->cause, "%sQP %#x is in %s with %u receive%s posted",
		       count == 1 ? " (" : "; ", qp->number, vb_word_for_state(qp->state),
		       qp->receive.used, qp->receive.used == 1 ? "" : "s");
	}
	if (count > MOST_QPS_NAMED)
		vb_say(&wait->cause, "; and %u more", count - MOST_QPS_NAMED);
	if (count)
		vb_say(&wait->cause, ")");
}

void vb_snapshot_take_sleepers(struct vb_snapshot *snapshot)
{
	static const char *const calls[VB_SLEEP_KINDS] = {
		[VB_SLEEP_CQ_EVENT] = "ibv_get_cq_event",
		[VB_SLEEP_ASYNC_EVENT] = "ibv_get_async_event",
		[VB_SLEEP_CM_EVENT] = "rdma_get_cm_event",
	};

	for (uint32_t i = 0; i < atomic_load(&vb_fabric->guard_count); i++) {
		const struct vb_guard *guard = &vb_fabric->guards[i];
		vb_pid process = atomic_load(&guard->sleep.process);
		uint64_t since = guard->sleep.since;
		uint32_t kind = guard->sleep.kind;

		if (!process || !vb_process_alive(process) || !has_lasted(snapshot, since) ||
		    kind >= VB_SLEEP_KINDS)
			continue;

		struct vb_wait_row *wait = vb_snapshot_add_wait(snapshot);

		wait->pid = vb_process_get(process)->identity.pid;
		wait->thread = guard->sleep.thread;
		wait->duration = snapshot->time - since;
		vb_say(&wait->waiter, "thread %d of ", wait->thread);
		vb_say_process(&wait->waiter, process);
		vb_say(&wait->waiter, ", in %s", calls[kind]);
		if (vb_process_is_suspended(process)) {
			vb_say(&wait->cause, "its own process is stopped");
		} else if (kind == VB_SLEEP_CQ_EVENT) {
			say_cqs(&wait->cause, snapshot, guard->sleep.mailbox);
			say_qps(wait, snapshot, guard->sleep.mailbox);
		} else {
			vb_say(&wait->cause, "no event has come");
		}
	}
}

void vb_say_wait(struct vb_phrase *line, const struct vb_wait_row *wait)
{
	vb_say(line, "%s: %s, for ", wait->waiter.text, wait->cause.text);
	vb_say_duration(line, wait->duration);
	vb_make_printable(line->text);
}
