/* The instant driver: runs all the stages of a request at once, in the calling thread. */
#include "link/local/local.h"

#include "link/local/ethernet.h"
#include "transport/responder.h"
#include "transport/schedule.h"
#include "transport/stages.h"
#include "transport/window.h"

static enum vb_outcome run_stages(struct vb_attempt *attempt, bool wake_me)
{
	struct vb_requester *requester = attempt->requester;

	if (vb_unlikely(vb_operations[attempt->wqe->opcode].is_local))
		return vb_window_try(requester->arena, requester->qp, attempt->wqe);

	enum vb_outcome outcome = vb_stage_fetch(attempt);

	if (vb_unlikely(outcome))
		return outcome;
	if (vb_unlikely(requester->qp->type == IBV_QPT_RAW_PACKET))
		return vb_ethernet_carry(requester, attempt->responder.guard, &attempt->request);
	attempt->request.wake_sender = wake_me && vb_is_reliable(requester->qp->type);
	outcome = vb_stage_travel(attempt);
	if (vb_likely(!outcome))
		outcome = vb_stage_execute(attempt);
	return vb_stage_answer(attempt, outcome);
}

/* `admission` is what the schedule has said of this attempt. */
VB_APART static bool try_request(struct vb_requester *requester, struct vb_guard *guard,
				 const struct vb_send_wqe *wqe, enum vb_outcome admission,
				 bool wake_me)
{
	struct vb_attempt attempt;

	vb_attempt_begin(&attempt, requester, guard, wqe);
	return vb_stage_complete(&attempt, vb_unlikely(admission) ? admission
								  : run_stages(&attempt, wake_me));
}

bool vb_local_execute(struct vb_requester *requester, struct vb_guard *guard,
		      const struct vb_send_wqe *wqe, bool wake_me)
{
	return try_request(requester, guard, wqe, vb_schedule_admit(requester, wqe), wake_me);
}

bool vb_local_run(struct vb_requester *requester, bool wake_me)
{
	struct vb_guard *guard = vb_guard_get();
	const struct vb_send_wqe *wqe;

	while ((wqe = vb_requester_oldest(requester)) && vb_requester_may_send(requester)) {
		if (vb_unlikely(!guard))
			return true;

		enum vb_outcome admission = vb_schedule_admit(requester, wqe);

		if (vb_likely(!admission && vb_shortcut_take(requester, guard, wqe)))
			continue;
		if (!try_request(requester, guard, wqe, admission, wake_me))
			return true;
	}
	return false;
}

static struct vb_rq_record *awaited_queue(const struct vb_requester *requester,
					  struct vb_guard *guard, struct vb_arena **arena)
{
	const struct vb_send_wqe *wqe = vb_requester_oldest(requester);
	const struct vb_qp_record *own = requester->qp;
	struct vb_responder peer = { .guard = guard };

	if (!wqe || vb_port_is_down(requester->arena, requester->qp) ||
	    vb_responder_find(&peer, own->attr.dest_qp_num, own->attr.ah_attr.grh.dgid.raw,
			      own->type, &(struct vb_request){ 0 }))
		return NULL;
	/* On the wire a repeated packet may have found a receive, and its ACK have been lost. */
	if (own->on_wire && atomic_load(&peer.qp->expected_psn) != wqe->psn)
		return NULL;

	struct vb_destination to = vb_destination_at(&peer);

	if (peer.qp->type == IBV_QPT_XRC_RECV ? vb_destination_redirect(&to, wqe->srqn)
					      : !peer.qp->rq)
		return NULL;
	*arena = to.arena;
	/* A message that waits for a tag need not hold up those behind it. */
	return to.rq->tags ? NULL : to.rq;
}

uint64_t vb_local_await_receive(const struct vb_requester *requester,
				uint32_t (*bell_of)(uint64_t queue))
{
	struct vb_guard *guard = vb_guard_get();
	struct vb_arena *arena;
	uint64_t queue = 0;

	if (!guard)
		return 0;

	struct vb_rq_record *rq = awaited_queue(requester, guard, &arena);

	if (rq) {
		queue = (uint64_t)arena->id << 32 | vb_arena_ref(arena, rq);
		atomic_store(&rq->waiters.bell, bell_of(queue));
		/* A post that takes its lock after this sees us. We see any that is earlier. */
		if (!vb_waiters_join(&rq->waiters) || atomic_load(&rq->post_lock.held) ||
		    vb_rq_peek(arena, rq, (uint32_t)atomic_load(&rq->consumed)))
			queue = 0;
	}
	vb_guard_drop_all(guard);
	return queue;
}

void vb_local_introduce(uint32_t qpn)
{
	struct vb_guard *guard = vb_guard_get();
	struct vb_arena *arena;

	if (!guard)
		return;

	const struct vb_qp_record *peer = vb_number_find(guard, VB_TABLE_QP, qpn, &arena);
	vb_pid owner = peer ? peer->object.owner : 0;

	vb_guard_drop_all(guard);
	if (owner && owner != vb_self)
		vb_memory_introduce(owner);
}
