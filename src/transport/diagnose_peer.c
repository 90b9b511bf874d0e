/* What is wrong at the other end of a connection. */
#include <inttypes.h>

#include "fabric/destroyed.h"
#include "fabric/others.h"
#include "transport/crossing.h"
#include "transport/diagnosis.h"
#include "transport/flush.h"
#include "transport/responder.h"

static void say_not_enabled(struct vb_phrase *why, const struct vb_qp_record *qp, unsigned needed)
{
	if (vb_access_includes(qp->attr.qp_access_flags, needed)) {
		vb_say(why, "its max_dest_rd_atomic is 0, so it takes no READ or atomic");
		return;
	}
	vb_say(why, "its qp_access_flags (");
	vb_say_access(why, qp->attr.qp_access_flags);
	vb_say(why, ") lack ");
	vb_say_access(why, needed);
}

bool vb_diagnose_request(struct vb_phrase *why, const struct vb_destination *at,
			 const struct vb_request *request, enum vb_outcome outcome)
{
	struct ibv_sge range = { request->address, request->length + request->to_come,
				 request->rkey };

	if (request->operation->action == VB_ACTION_FLUSH)
		range = vb_flush_range(at, request);
	switch (outcome) {
	case VB_BAD_RKEY:
		return vb_diagnose_key(why, &at->who, &range, vb_request_access(request));
	case VB_BAD_REMOTE_INVALIDATE:
		return vb_diagnose_invalidation(why, &at->who, request->immediate);
	case VB_OPERATION_NOT_ENABLED:
		say_not_enabled(why, at->qp, vb_request_access(request));
		return true;
	case VB_MISALIGNED_ATOMIC:
		vb_say(why, "%s 0x%" PRIx64 " is not aligned to 8 bytes",
		       request->address % sizeof(uint64_t) ? "remote address"
							   : "the memory behind remote address",
		       request->address);
		return true;
	case VB_REMOTE_MEMORY_GONE:
		if (vb_diagnose_orphaned_memory(why, &at->who, &range, range.length))
			return true;
		vb_say(why,
		       "rkey %#x is valid, but the %u bytes at 0x%" PRIx64
		       " have been unmapped or protected since they were registered",
		       request->rkey, range.length, request->address);
		return true;
	case VB_BAD_XRC_SRQ:
		vb_say(why, "SRQ %#x is not an XRC SRQ in its domain", request->srqn);
		return true;
	default:
		return false;
	}
}

struct vb_qp_record *vb_find_peer(struct vb_guard *guard, const struct vb_qp_record *qp,
				  struct vb_arena **arena)
{
	return vb_qp_find(guard, qp->attr.ah_attr.grh.dgid.raw, qp->attr.dest_qp_num, arena);
}

void vb_diagnose_unknown_qp(struct vb_phrase *why, const uint8_t gid[16], uint32_t qpn)
{
	struct vb_phrase elsewhere = { 0 };
	bool was_issued = vb_number_was_issued(VB_TABLE_QP, vb_qpn_resolve(gid, qpn));

	vb_say(why, "does not exist in fabric '%s': ", vb_settings()->fabric);
	if (vb_others_say_qp(&elsewhere, qpn))
		vb_say(why, "a QP of that number belongs to %s", elsewhere.text);
	else if (was_issued)
		vb_say(why, "its process has ended, or it was destroyed long ago");
	else
		vb_say(why, "the number is wrong, or from another fabric%s", elsewhere.text);
}

static bool say_absent(struct vb_phrase *why, const struct vb_responder *own)
{
	const uint8_t *gid = own->qp->attr.ah_attr.grh.dgid.raw;
	uint32_t qpn = own->qp->attr.dest_qp_num;
	uint32_t number = vb_qpn_resolve(gid, qpn);
	bool is_ours = vb_qp_has_gid(own->qp, gid);
	struct vb_destruction destruction;
	struct vb_arena *arena;
	const struct vb_qp_record *found = vb_number_find(own->guard, VB_TABLE_QP, number, &arena);

	/* That fabric-wide number belongs to a QP which programs know by another. */
	if (found && found->qpn != qpn) {
		found = NULL;
		number = 0;
	}
	vb_say(why, "peer QP 0x%x at ", qpn);
	vb_say_gid(why, gid);
	vb_say(why, " ");
	if (own->qp->on_wire && !is_ours) {
		vb_say(why, "does not answer: it is unreachable, gone, not in RTR or RTS, or "
			    "connected elsewhere");
		if (vb_port_gid_type(own->arena, vb_qp_port(own->qp),
				     own->qp->attr.ah_attr.grh.sgid_index) == IBV_GID_TYPE_ROCE_V1)
			vb_say(why, "; the GID at sgid_index is RoCEv1, which crosses no router");
	} else if (found) {
		vb_say(why,
		       "cannot be reached: the port of the QP with that number has no such GID");
	} else if (vb_number_entry(VB_TABLE_QP, number)) {
		vb_say(why, "exists, but ");
		vb_say_shortage(why);
	} else if (vb_destroyed_find(VB_TABLE_QP, number, &destruction)) {
		vb_say(why, "was destroyed ");
		vb_say_destruction(why, &destruction);
	} else if (is_ours || vb_number_was_issued(VB_TABLE_QP, number)) {
		vb_diagnose_unknown_qp(why, gid, qpn);
	} else {
		vb_say(why,
		       "does not exist in fabric '%s': another host is reached only with --netdev",
		       vb_settings()->fabric);
	}
	return true;
}

static bool say_unwilling(struct vb_phrase *why, const struct vb_qp_record *own,
			  const struct vb_qp_record *peer, uint32_t psn)
{
	enum ibv_qp_state state = vb_qp_state(peer);
	uint32_t expected = atomic_load(&peer->expected_psn);

	if (vb_qp_is_orphaned(peer))
		vb_say(why, "is gone: its process has ended");
	/* A QP that is its own peer is in ERR because of this very failure. */
	else if (peer != own && !vb_state_receives(state))
		vb_say(why, "is in state %s, not RTR or RTS", vb_word_for_state(state));
	else if (peer->type != vb_partner_type(own->type))
		vb_say(why, "is of type %s, not %s", vb_word_for_type(peer->type),
		       vb_word_for_type(vb_partner_type(own->type)));
	else if (!vb_responder_answers(peer, own))
		vb_say(why,
		       "is connected to QP 0x%x, not to this one: it may have executed the "
		       "request, but its answers go there",
		       peer->attr.dest_qp_num);
	else if (!vb_qp_has_gid(own, peer->attr.ah_attr.grh.dgid.raw))
		vb_say(why, "takes packets only from its dgid, which is not a GID of this port");
	else if (((expected - psn) & VB_PSN_MASK) > ((own->sq.next_psn - psn) & VB_PSN_MASK))
		vb_say(why, "expects PSN 0x%x, not 0x%x: its rq_psn must equal this QP's sq_psn",
		       expected, psn);
	else if (own->on_wire != peer->on_wire)
		vb_say(why, "uses another link: give both the same --link and --capture");
	else if (own->on_wire && vb_process_is_suspended(peer->object.owner))
		vb_say(why,
		       "is ready, but no answer came; its process is stopped, which may be why");
	else
		return false;
	return true;
}

bool vb_diagnose_silence(struct vb_phrase *why, const struct vb_responder *own,
			 const struct vb_send_wqe *wqe)
{
	struct vb_arena *arena;
	const struct vb_qp_record *peer = vb_find_peer(own->guard, own->qp, &arena);
	struct vb_phrase fault = { 0 };

	if (vb_port_is_down(own->arena, own->qp)) {
		vb_say(why, "%s", vb_outcome_meaning(VB_PORT_DOWN));
		return true;
	}
	if (vb_diagnose_path(why, own, wqe))
		return true;
	if (!peer)
		return say_absent(why, own);
	if (vb_port_is_down(arena, peer) && !vb_qp_is_orphaned(peer))
		vb_say(&fault, "is on a port that is down");
	else if (!say_unwilling(&fault, own->qp, peer,
				own->qp->on_wire ? wqe->psn : own->qp->sq.next_psn))
		return false;
	vb_say(why, "peer ");
	vb_say_qp(why, peer);
	vb_say(why, " %s", fault.text);
	return true;
}
