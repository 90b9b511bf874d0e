#include "link/local/local.h"

#include "base/clock.h"
#include "fabric/shortage.h"
#include "link/local/ethernet.h"
#include "transport/connection.h"
#include "transport/explanation.h"
#include "transport/grh.h"
#include "transport/multicast.h"
#include "transport/responder.h"
#include "transport/window.h"

/* The UDP header, BTH, DETH and ICRC that would surround a datagram. */
enum {
	DATAGRAM_OVERHEAD = 8 + 12 + 8 + 4
};

/* What follows an InfiniBand GRH. */
enum {
	INFINIBAND_TRANSPORT = 0x1b
};

/* One try at the oldest request. */
struct attempt {
	struct vb_requester *requester;
	const struct vb_send_wqe *wqe;
	struct vb_request request;
	struct vb_responder responder;
	uint8_t min_rnr_timer;
	bool looped_back; /* it may have completed a receive on the requester's own send CQ */
};

static enum vb_outcome reach(struct attempt *attempt, uint32_t qpn, const uint8_t *dgid)
{
	enum vb_outcome outcome = vb_responder_find(
		&attempt->responder, qpn, dgid, attempt->requester->qp->type, &attempt->request);

	attempt->looped_back = !outcome && attempt->responder.arena == attempt->requester->arena;
	return outcome;
}

static enum vb_outcome check_connection(const struct attempt *attempt)
{
	const struct vb_qp_record *own = attempt->requester->qp;
	struct vb_qp_record *peer = attempt->responder.qp;
	enum vb_outcome outcome =
		vb_is_reliable(own->type) ? vb_connection_check(own, peer) : VB_DONE;

	if (vb_unlikely(outcome))
		return outcome;
	/* Each end would take the other's packets to be of the wrong size. */
	if (vb_unlikely(peer->attr.path_mtu != own->attr.path_mtu) &&
	    attempt->request.length > vb_mtu_bytes(VB_MIN(peer->attr.path_mtu, own->attr.path_mtu)))
		return vb_responder_fail(peer, VB_MTU_MISMATCH);
	return VB_DONE;
}

static enum vb_outcome carry_connected(struct attempt *attempt)
{
	struct vb_qp_record *own = attempt->requester->qp;
	enum vb_outcome outcome =
		reach(attempt, own->attr.dest_qp_num, own->attr.ah_attr.grh.dgid.raw);

	if (vb_likely(!outcome))
		outcome = check_connection(attempt);
	if (vb_unlikely(outcome))
		return outcome;

	struct vb_qp_record *peer = attempt->responder.qp;

	attempt->min_rnr_timer = peer->attr.min_rnr_timer;
	outcome = vb_respond(&attempt->responder, &attempt->request);
	if (vb_likely(!outcome))
		vb_connection_advance(own, peer, attempt->request.length);
	return outcome;
}

static enum vb_outcome carry_atomic(struct attempt *attempt)
{
	struct vb_requester *requester = attempt->requester;

	if (!requester->has_original) {
		enum vb_outcome outcome = carry_connected(attempt);

		if (outcome)
			return outcome;
		requester->original = attempt->request.original;
		requester->has_original = true;
	}

	struct vb_span original = { .bytes = (char *)&requester->original,
				    .length = sizeof(requester->original) };

	return vb_copy_outcome(vb_spans_copy(attempt->request.data, &original, original.length),
			       VB_LOCAL_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
}

static enum vb_outcome deliver_datagram(struct attempt *attempt, uint32_t qpn, const uint8_t *dgid)
{
	enum vb_outcome outcome = reach(attempt, qpn, dgid);

	return outcome ? outcome : vb_respond(&attempt->responder, &attempt->request);
}

static enum vb_outcome carry_datagram(struct attempt *attempt, union vb_grh *grh)
{
	const struct vb_send_wqe *wqe = attempt->wqe;
	const struct vb_path *path = &wqe->datagram.path;
	struct vb_request *request = &attempt->request;
	uint32_t udp_length = DATAGRAM_OVERHEAD + (uint32_t)vb_round_up(request->length, 4) +
			      (request->operation->has_immediate ? sizeof(wqe->immediate) : 0);

	request->network =
		vb_grh_build(grh, vb_port_gid(attempt->requester->arena, path->sgid_index)->raw,
			     path, udp_length);
	request->length += sizeof(*grh);
	if (request->slid) {
		request->sl = path->sl;
		request->network *= path->is_global;
		grh->ipv6.next_hdr = INFINIBAND_TRANSPORT;
	}
	if (!vb_gid_is_multicast(path->dgid))
		return deliver_datagram(attempt, wqe->datagram.qpn, path->dgid);
	attempt->looped_back = true;
	if (wqe->datagram.qpn != VB_MULTICAST_QPN)
		return VB_NO_SUCH_QP;
	return vb_multicast(attempt->responder.guard, path->dgid, request,
			    &attempt->requester->last_listener);
}

static enum vb_outcome carry(struct attempt *attempt, bool wake_me)
{
	enum ibv_qp_type type = attempt->requester->qp->type;
	struct vb_spans data;
	union vb_grh grh;

	if (vb_unlikely(vb_operations[attempt->wqe->opcode].is_local))
		return vb_window_try(attempt->requester->arena, attempt->requester->qp,
				     attempt->wqe);
	data.count = 0;
	if (type == IBV_QPT_UD)
		vb_spans_add_bytes(&data, &grh, sizeof(grh));

	enum vb_outcome outcome = vb_requester_prepare(attempt->requester, attempt->responder.guard,
						       attempt->wqe, &data, &attempt->request);

	if (vb_unlikely(outcome))
		return outcome;
	attempt->request.slid = vb_context_record(attempt->requester->arena)->lid;
	attempt->request.wake_sender = wake_me && vb_is_reliable(type);
	if (type == IBV_QPT_UD)
		return carry_datagram(attempt, &grh);
	if (vb_unlikely(type == IBV_QPT_RAW_PACKET))
		return vb_ethernet_carry(attempt->requester, attempt->responder.guard,
					 &attempt->request);
	if (attempt->request.operation->action == VB_ACTION_ATOMIC)
		return carry_atomic(attempt);
	return carry_connected(attempt);
}

bool vb_local_execute(struct vb_requester *requester, struct vb_guard *guard,
		      const struct vb_send_wqe *wqe, bool wake_me)
{
	struct attempt attempt;
	bool signaled = wqe->flags & IBV_SEND_SIGNALED;
	uint32_t after = vb_requester_place(requester, wqe);

	attempt.requester = requester;
	attempt.wqe = wqe;
	attempt.responder.guard = guard;
	attempt.min_rnr_timer = 0;
	attempt.looped_back = false;

	enum vb_outcome outcome = carry(&attempt, wake_me);

	vb_guard_drop_all(guard);
	if (vb_unlikely(outcome == VB_BUSY) && vb_shortage_persists())
		outcome = VB_SHORT_OF_RESOURCES;
	if (vb_unlikely(outcome == VB_NO_SUCH_QP))
		vb_explain_if_stray(requester, wqe);
	if (vb_unlikely(outcome) &&
	    vb_requester_keeps_waiting(requester, outcome, attempt.min_rnr_timer, vb_now()))
		return false;
	if (vb_unlikely(outcome || (signaled && attempt.looped_back)))
		after = vb_cq_view_position(requester->cq);
	vb_requester_complete(requester, guard, outcome, after);
	return true;
}

bool vb_local_run(struct vb_requester *requester, bool wake_me)
{
	struct vb_guard *guard = vb_guard_get();
	const struct vb_send_wqe *wqe;

	while ((wqe = vb_requester_oldest(requester)) && vb_requester_may_send(requester)) {
		if (vb_unlikely(!guard) || (!vb_shortcut_take(requester, guard, wqe) &&
					    !vb_local_execute(requester, guard, wqe, wake_me)))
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

	if (!wqe || vb_port_is_down(requester->arena) ||
	    vb_responder_find(&peer, own->attr.dest_qp_num, own->attr.ah_attr.grh.dgid.raw,
			      own->type, &(struct vb_request){ 0 }))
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
