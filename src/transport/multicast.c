/* Delivers a datagram to each member of a multicast group. */
#include "transport/multicast.h"

#include "base/random.h"
#include "fabric/topics.h"
#include "object/route.h"
#include "transport/grh.h"
#include "transport/responder.h"

uint64_t vb_group_topic(const uint8_t group[16])
{
	uint64_t halves[2];

	memcpy(halves, group, sizeof(halves));
	return vb_mix(halves[0]) ^ halves[1];
}

/* The QP of a listener that is a member of the group, or 0. */
static uint32_t member_qpn(struct vb_guard *guard, uint32_t listener, const uint8_t group[16])
{
	struct vb_arena *arena;
	const struct vb_membership_record *member =
		vb_number_find(guard, VB_TABLE_LISTENER, listener, &arena);

	if (!member || member->object.kind != VB_KIND_MEMBERSHIP ||
	    memcmp(member->group.raw, group, sizeof(member->group.raw)) != 0)
		return 0;
	return member->qpn;
}

/* A QP of another device may have the sender's number, but then it has not the sender's GID. */
static bool is_sender(const struct vb_responder *member, const struct vb_request *request)
{
	union vb_grh grh;
	union ibv_gid addressed;
	struct vb_path back;

	if (request->source_qpn != member->qp->qpn)
		return false;
	memcpy(&grh, request->data->bytes, sizeof(grh));
	return !vb_grh_parse(&grh, &back, &addressed) || vb_qp_has_gid(member->qp, back.dgid);
}

static bool is_cut_off(const struct vb_responder *member, const struct vb_request *request)
{
	union vb_grh grh;
	union ibv_gid addressed;
	struct vb_path back;

	memcpy(&grh, request->data->bytes, sizeof(grh));
	return vb_grh_parse(&grh, &back, &addressed) &&
	       vb_route_in_is_cut(
		       (struct vb_route_target){ .gid = back.dgid, .qpn = request->source_qpn },
		       vb_qp_port(member->qp), member->qp->object.owner);
}

static enum vb_outcome deliver(struct vb_guard *guard, uint32_t qpn, struct vb_request *request)
{
	struct vb_responder responder = { .guard = guard };
	enum vb_outcome outcome = vb_responder_find(&responder, qpn, NULL, IBV_QPT_UD, request);

	if (outcome || (responder.qp->blocks_own_multicast && is_sender(&responder, request)))
		return outcome;
	if (vb_unlikely(vb_paths_exist()) && is_cut_off(&responder, request))
		return VB_NO_ROUTE;
	return vb_respond(&responder, request);
}

enum vb_outcome vb_multicast(struct vb_guard *guard, const uint8_t group[16],
			     struct vb_request *request, uint32_t *last)
{
	uint64_t topic = vb_group_topic(group);
	unsigned depth = vb_guard_depth(guard);

	for (uint32_t next; (next = vb_topic_next(topic, *last)); *last = next) {
		uint32_t qpn = member_qpn(guard, next, group);
		enum vb_outcome outcome = qpn ? deliver(guard, qpn, request) : VB_DONE;

		vb_guard_drop_to(guard, depth);
		if (outcome == VB_BUSY || vb_consequence(outcome) == VB_LOCAL_ERROR)
			return outcome;
	}
	return VB_DONE;
}

bool vb_group_has_members(struct vb_guard *guard, const uint8_t group[16])
{
	uint64_t topic = vb_group_topic(group);
	bool found = false;

	for (uint32_t next = 0; !found && (next = vb_topic_next(topic, next));) {
		found = member_qpn(guard, next, group);
		vb_guard_drop_all(guard);
	}
	return found;
}
