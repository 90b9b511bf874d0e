/* The fast path: remembers a QP's look-ups, and repeats a request with them. */
#include "transport/shortcut.h"

#include "base/faults.h"
#include "base/trace.h"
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

static char *own_bytes(const struct vb_shortcut *shortcut, const struct vb_brief *brief,
		       const struct vb_operation *operation)
{
	if (brief->flags & IBV_SEND_INLINE)
		return (char *)(uintptr_t)brief->own.addr;
	return vb_known_key_bytes(&shortcut->local, brief->own.lkey, brief->own.addr,
				  brief->own.length, vb_operation_local_access(operation));
}

/* Afterwards, whoever changes what we know waits for us. Nothing of the peer's is read before. */
static bool still_holds(const struct vb_shortcut *shortcut, struct vb_guard *guard,
			const struct vb_brief *brief, const struct vb_known_key *far)
{
	vb_guard_hold_three(guard, shortcut->peer_name, far->name,
			    brief->flags & IBV_SEND_INLINE ? far->name : shortcut->local.name);
	return vb_likely(shortcut->changes == vb_fabric_changes() &&
			 shortcut->learnt_by == vb_self &&
			 !vb_responder_check_alive(shortcut->to.qp) &&
			 !vb_port_is_down_by_fault(shortcut->to.arena));
}

static bool transfer(const struct vb_shortcut *shortcut, struct vb_guard *guard,
		     const struct vb_brief *brief, const struct vb_operation *operation)
{
	char *own = own_bytes(shortcut, brief, operation);
	char *target = vb_known_key_bytes(&shortcut->remote, brief->rkey, brief->remote_address,
					  brief->own.length, operation->remote_access);

	if (vb_unlikely(!own || !target || !still_holds(shortcut, guard, brief, &shortcut->remote)))
		return false;
	vb_copy_in_order(operation->fetches ? own : target, operation->fetches ? target : own,
			 brief->own.length);
	return true;
}

static bool send_message(const struct vb_requester *requester, struct vb_guard *guard,
			 const struct vb_brief *brief, const struct vb_operation *operation)
{
	const struct vb_shortcut *shortcut = &requester->shortcut;
	const char *message = own_bytes(shortcut, brief, operation);

	if (vb_unlikely(!message || !still_holds(shortcut, guard, brief, &shortcut->receive)))
		return false;

	const struct vb_request request = { .operation = operation,
					    .length = brief->own.length,
					    .source_qpn = requester->qp->qpn,
					    .immediate = brief->immediate,
					    .solicited = brief->flags & IBV_SEND_SOLICITED,
					    .slid = requester->qp->lid };

	return vb_receive_known(&shortcut->to, &request, message, &shortcut->receive);
}

/* On success `*after` is the place of its completion. */
static bool execute(struct vb_requester *requester, struct vb_guard *guard,
		    const struct vb_brief *brief, const struct vb_operation *operation,
		    uint32_t *after)
{
	const struct vb_shortcut *shortcut = &requester->shortcut;
	struct vb_qp_record *own = requester->qp;

	*after = vb_requester_place(requester, brief->flags);

	bool is_done = operation->action == VB_ACTION_SEND
			       ? send_message(requester, guard, brief, operation)
			       : transfer(shortcut, guard, brief, operation);

	if (vb_likely(is_done)) {
		own->sq.next_psn = vb_psn_after(own, own->sq.next_psn, brief->own.length);
		vb_expect_psn(shortcut->to.qp, own->sq.next_psn);
	}
	vb_guard_drop_all(guard);
	/* It comes before any reply, but after our own receive. */
	if (operation->action == VB_ACTION_SEND && shortcut->to.arena == requester->arena)
		*after = vb_requester_place(requester, brief->flags);
	return is_done;
}

static bool is_known(const struct vb_shortcut *shortcut, const struct vb_brief *brief)
{
	return vb_likely(vb_shortcut_knows(shortcut, brief->opcode) &&
			 brief->own.length - 1 < VB_MAX_MESSAGE &&
			 !(brief->flags & VB_SEND_RENDEZVOUS));
}

static bool post_as(struct vb_requester *requester, struct vb_guard *guard,
		    const struct vb_brief *brief, const struct vb_operation *operation)
{
	struct vb_sq_record *sq = &requester->qp->sq;
	uint32_t after;

	if (vb_unlikely(!execute(requester, guard, brief, operation, &after)))
		return false;
	vb_sq_publish(sq, ++sq->completed);
	vb_requester_succeed(requester, guard, brief, operation, after);
	return true;
}

/* Out of line: inlined this deep, gcc takes it for cold code and compiles it for size. */
VB_APART VB_FLAT static bool post_send(struct vb_requester *requester, struct vb_guard *guard,
				       const struct vb_brief *brief)
{
	return post_as(requester, guard, brief, &vb_operations[IBV_WR_SEND]);
}

VB_APART VB_FLAT static bool post_other(struct vb_requester *requester, struct vb_guard *guard,
					const struct vb_brief *brief)
{
	return post_as(requester, guard, brief, &vb_operations[brief->opcode]);
}

bool vb_shortcut_post(struct vb_requester *requester, const struct vb_brief *brief)
{
	struct vb_guard *guard = vb_own_guard;

	/* Whatever may want a say in the request, or news of it, finds it only in the queue. */
	if (vb_unlikely(!is_known(&requester->shortcut, brief) || !guard ||
			requester->qp->sq.completed != vb_sq_posted(&requester->qp->sq) ||
			vb_qp_state(requester->qp) != IBV_QPS_RTS || requester->is_timed ||
			vb_faults_are_on() || vb_watches_requests()))
		return false;
	/* WRITE and SEND are each compiled with their operation's properties as constants. */
	if (brief->opcode == IBV_WR_RDMA_WRITE)
		return post_as(requester, guard, brief, &vb_operations[IBV_WR_RDMA_WRITE]);

	/* A copy, so that a WRITE's can stay in registers. */
	const struct vb_brief copy = *brief;

	return (brief->opcode == IBV_WR_SEND ? post_send : post_other)(requester, guard, &copy);
}

bool vb_shortcut_take(struct vb_requester *requester, struct vb_guard *guard,
		      const struct vb_send_wqe *wqe)
{
	struct vb_shortcut *shortcut = &requester->shortcut;
	const struct vb_brief brief = vb_brief_of(wqe);
	uint32_t after;

	if (is_known(shortcut, &brief) &&
	    vb_likely(execute(requester, guard, &brief, &vb_operations[brief.opcode], &after))) {
		vb_requester_complete(requester, guard, VB_DONE, after);
		return true;
	}
	if (++shortcut->misses % MISSES_PER_LESSON == 0)
		learn(requester, guard, wqe);
	return false;
}
