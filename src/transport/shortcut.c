/* The fast path: remembers a QP's look-ups, and repeats a request with them. */
#include "transport/shortcut.h"

#include "transport/receive.h"
#include "transport/responder.h"
#include "transport/sequence.h"
#include "transport/stages.h"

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
	    !vb_stages_are_plain(requester, peer.qp))
		return false;
	shortcut->to = vb_destination_at(&peer);
	shortcut->peer_name = vb_number_name(VB_TABLE_QP, peer.qp->object.number);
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

static char *own_bytes(const struct vb_shortcut *shortcut, const struct vb_send_wqe *wqe,
		       const struct vb_operation *operation)
{
	if (wqe->flags & IBV_SEND_INLINE)
		return (char *)wqe->sges;
	return wqe->num_sge == 1
		       ? vb_known_key_bytes(&shortcut->local, wqe->sges->lkey, wqe->sges->addr,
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
			 !vb_responder_check_alive(shortcut->to.qp) &&
			 !vb_port_is_down_by_fault(shortcut->to.arena));
}

static bool transfer(const struct vb_shortcut *shortcut, struct vb_guard *guard,
		     const struct vb_send_wqe *wqe, const struct vb_operation *operation)
{
	char *own = own_bytes(shortcut, wqe, operation);
	char *target = vb_known_key_bytes(&shortcut->remote, wqe->remote.rkey, wqe->remote.address,
					  wqe->length, operation->remote_access);

	if (vb_unlikely(!own || !target || !still_holds(shortcut, guard, wqe, &shortcut->remote)))
		return false;
	vb_copy_in_order(operation->fetches ? own : target, operation->fetches ? target : own,
			 wqe->length);
	return true;
}

static bool send_message(const struct vb_requester *requester, struct vb_guard *guard,
			 const struct vb_send_wqe *wqe)
{
	const struct vb_shortcut *shortcut = &requester->shortcut;
	const char *message = own_bytes(shortcut, wqe, &vb_operations[IBV_WR_SEND]);

	if (vb_unlikely(!message || !still_holds(shortcut, guard, wqe, &shortcut->receive)))
		return false;

	struct vb_request request = vb_request_of(requester->qp, wqe);

	request.slid = requester->qp->lid;
	return vb_receive_known(&shortcut->to, &request, message, &shortcut->receive);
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

bool vb_shortcut_take(struct vb_requester *requester, struct vb_guard *guard,
		      const struct vb_send_wqe *wqe)
{
	struct vb_shortcut *shortcut = &requester->shortcut;

	if (vb_likely((shortcut->opcodes >> wqe->opcode & 1) && wqe->length - 1 < VB_MAX_MESSAGE &&
		      !(wqe->flags & VB_SEND_RENDEZVOUS))) {
		uint32_t after = vb_requester_place(requester, wqe);

		if (vb_likely(execute(requester, guard, wqe))) {
			struct vb_qp_record *own = requester->qp;

			own->sq.next_psn = vb_psn_after(own, own->sq.next_psn, wqe->length);
			vb_expect_psn(shortcut->to.qp, own->sq.next_psn);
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
