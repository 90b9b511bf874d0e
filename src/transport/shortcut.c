#include "transport/shortcut.h"

#include "base/faults.h"
#include "transport/connection.h"
#include "transport/delivery.h"
#include "transport/requester.h"
#include "transport/responder.h"

enum {
	SENDS = 1 << IBV_WR_SEND | 1 << IBV_WR_SEND_WITH_IMM,
	OPCODES = SENDS | 1 << IBV_WR_RDMA_WRITE | 1 << IBV_WR_RDMA_READ,
	/* Learning costs what a request does, which is wasted on a QP that never repeats itself. */
	MISSES_PER_LESSON = 8,
};

static void learn_key(struct vb_known_key *known, const struct vb_accessor *who,
		      const struct ibv_sge *sge)
{
	const struct vb_key_record *record = vb_key_check(who, sge, 0);

	/* A peer can invalidate a window, and waits for nobody. */
	if (!record || record->backing != VB_BACKING_REGION || record->object.kind != VB_KIND_MR)
		return;

	const struct vb_region *region = vb_arena_at(who->arena, record->memory);
	uint64_t offset, length;
	char *bytes = vb_region_direct_part(region, &offset, &length);

	if (bytes)
		*known = (struct vb_known_key){
			.key = sge->lkey,
			.name = vb_number_name(VB_TABLE_KEY, record->object.number),
			.access = record->access,
			.start = record->iova + offset,
			.length = length,
			.bytes = bytes,
		};
}

static void learn_receive(struct vb_shortcut *shortcut)
{
	const struct vb_destination *to = &shortcut->to;
	struct vb_accessor who = to->who;
	struct ibv_sge sge = { 0 };

	vb_rq_guess_buffer(to->arena, to->rq, &sge);
	who.pd = to->rq->pd;
	learn_key(&shortcut->receive, &who, &sge);
}

static bool learn_peer(struct vb_requester *requester, struct vb_guard *guard, unsigned opcode)
{
	struct vb_shortcut *shortcut = &requester->shortcut;
	const struct vb_qp_record *own = requester->qp;
	struct vb_responder peer = { .guard = guard };

	if (vb_responder_find(&peer, own->attr.dest_qp_num, own->attr.ah_attr.grh.dgid.raw,
			      own->type, &(struct vb_request){ 0 }) ||
	    vb_connection_check(own, peer.qp) || peer.qp->attr.path_mtu != own->attr.path_mtu ||
	    peer.qp->on_wire || vb_responder_awaits_first(peer.qp))
		return false;
	shortcut->to = vb_destination_at(&peer);
	shortcut->peer_name = vb_number_name(VB_TABLE_QP, own->attr.dest_qp_num);
	if (SENDS >> opcode & 1 ? !peer.qp->rq || shortcut->to.rq->tags
				: !vb_responder_allows(peer.qp, &vb_operations[opcode]))
		return false;
	shortcut->opcodes |= 1U << opcode;
	return true;
}

VB_COLD static void learn(struct vb_requester *requester, struct vb_guard *guard,
			  const struct vb_send_wqe *wqe)
{
	struct vb_shortcut *shortcut = &requester->shortcut;
	const struct vb_accessor self = { guard, requester->arena, requester->qp->pd, 0 };
	const struct ibv_sge target = { wqe->remote.address, wqe->length, wqe->remote.rkey };
	uint64_t changes = vb_fabric_changes();

	if (requester->qp->type != IBV_QPT_RC || !(OPCODES >> wqe->opcode & 1))
		return;
	if (shortcut->changes != changes || shortcut->learnt_by != vb_self)
		*shortcut = (struct vb_shortcut){ .changes = changes, .learnt_by = vb_self };
	if (learn_peer(requester, guard, wqe->opcode)) {
		if (wqe->num_sge == 1)
			learn_key(&shortcut->local, &self, wqe->sges);
		if (SENDS >> wqe->opcode & 1)
			learn_receive(shortcut);
		else
			learn_key(&shortcut->remote, &shortcut->to.who, &target);
	}
	vb_guard_drop_all(guard);
}

static char *bytes_in(const struct vb_known_key *known, uint32_t key, uint64_t address,
		      uint32_t length, unsigned access)
{
	uint64_t offset = address - known->start;

	if (vb_unlikely(key != known->key || (known->access & access) != access ||
			offset >= known->length || length > known->length - offset))
		return NULL;
	return known->bytes + offset;
}

static char *own_bytes(const struct vb_shortcut *shortcut, const struct vb_send_wqe *wqe,
		       const struct vb_operation *operation)
{
	if (wqe->flags & IBV_SEND_INLINE)
		return (char *)wqe->sges;
	return wqe->num_sge == 1 ? bytes_in(&shortcut->local, wqe->sges->lkey, wqe->sges->addr,
					    wqe->length, vb_operation_local_access(operation))
				 : NULL;
}

/* Afterwards, whoever changes what we know waits for us. Nothing of the peer's is read before. */
static bool still_holds(const struct vb_shortcut *shortcut, struct vb_guard *guard,
			const struct vb_send_wqe *wqe, const struct vb_known_key *far)
{
	vb_guard_hold_three(guard, shortcut->peer_name, far->name,
			    wqe->flags & IBV_SEND_INLINE ? far->name : shortcut->local.name);
	return vb_likely(shortcut->changes == vb_fabric_changes() &&
			 shortcut->learnt_by == vb_self &&
			 vb_state_receives(vb_qp_state(shortcut->to.qp)) &&
			 vb_process_alive(shortcut->to.qp->object.owner) &&
			 !vb_port_is_down(shortcut->to.arena));
}

static bool transfer(const struct vb_shortcut *shortcut, struct vb_guard *guard,
		     const struct vb_send_wqe *wqe, const struct vb_operation *operation)
{
	char *own = own_bytes(shortcut, wqe, operation);
	char *target = bytes_in(&shortcut->remote, wqe->remote.rkey, wqe->remote.address,
				wqe->length, operation->remote_access);

	if (vb_unlikely(!own || !target || !still_holds(shortcut, guard, wqe, &shortcut->remote)))
		return false;
	vb_copy_in_order(operation->fetches ? own : target, operation->fetches ? target : own,
			 wqe->length);
	return true;
}

/* With the receive queue's lock. */
static bool deliver(const struct vb_shortcut *shortcut, struct vb_rq_record *locked,
		    const struct vb_request *request, const char *message)
{
	const struct vb_destination *to = &shortcut->to;
	struct vb_delivery delivery;

	vb_delivery_start(&delivery, to, locked, request);

	const struct vb_recv_wqe *receive = vb_delivery_take_oldest(&delivery);

	if (vb_unlikely(!receive || !receive->num_sge || receive->sges->length < request->length ||
			!vb_state_receives(vb_qp_state(to->qp)) ||
			atomic_load_explicit(&to->rq->limit, memory_order_relaxed)))
		return false;

	char *buffer = bytes_in(&shortcut->receive, receive->sges->lkey, receive->sges->addr,
				request->length, VB_ACCESS_LOCAL | IBV_ACCESS_LOCAL_WRITE);

	if (vb_unlikely(!buffer))
		return false;
	vb_copy_in_order(buffer, message, request->length);
	return !vb_delivery_complete(&delivery, VB_DONE);
}

static bool send_message(const struct vb_requester *requester, struct vb_guard *guard,
			 const struct vb_send_wqe *wqe)
{
	const struct vb_shortcut *shortcut = &requester->shortcut;
	const struct vb_destination *to = &shortcut->to;
	const char *message = own_bytes(shortcut, wqe, &vb_operations[IBV_WR_SEND]);

	if (vb_unlikely(!message || !still_holds(shortcut, guard, wqe, &shortcut->receive)))
		return false;

	struct vb_rq_record *locked = vb_delivery_try_lock(to);

	if (!locked)
		return false;

	struct vb_request request = vb_request_of(requester->qp, wqe);

	request.slid = vb_context_record(requester->arena)->lid;

	bool delivered = deliver(shortcut, locked, &request, message);

	if (vb_unlikely(!delivered))
		vb_delivery_undo(to, locked);
	vb_rq_unlock(locked);
	if (delivered)
		vb_cq_notify(to->cq, request.solicited);
	return delivered;
}

static bool execute(const struct vb_requester *requester, struct vb_guard *guard,
		    const struct vb_send_wqe *wqe)
{
	const struct vb_shortcut *shortcut = &requester->shortcut;

	if (SENDS >> wqe->opcode & 1)
		return send_message(requester, guard, wqe);
	if (wqe->opcode == IBV_WR_RDMA_WRITE)
		return transfer(shortcut, guard, wqe, &vb_operations[IBV_WR_RDMA_WRITE]);
	return transfer(shortcut, guard, wqe, &vb_operations[IBV_WR_RDMA_READ]);
}

VB_FLAT bool vb_shortcut_take(struct vb_requester *requester, struct vb_guard *guard,
			      const struct vb_send_wqe *wqe)
{
	struct vb_shortcut *shortcut = &requester->shortcut;

	if (vb_likely((shortcut->opcodes >> wqe->opcode & 1) && !vb_faults_are_on() &&
		      wqe->length - 1 < VB_MAX_MESSAGE && !(wqe->flags & VB_SEND_RENDEZVOUS))) {
		uint32_t after = vb_requester_place(requester, wqe);

		if (vb_likely(execute(requester, guard, wqe))) {
			vb_connection_advance(requester->qp, shortcut->to.qp, wqe->length);
			vb_guard_drop_all(guard);
			if (shortcut->to.arena == requester->arena)
				after = vb_requester_place(requester, wqe);
			vb_requester_complete(requester, guard, VB_DONE, after);
			return true;
		}
		vb_guard_drop_all(guard);
	}
	if (++shortcut->misses % MISSES_PER_LESSON == 0)
		learn(requester, guard, wqe);
	return false;
}
