/* Looks up the memory that a WRITE is for. */
#include "transport/write_target.h"

#include "transport/responder.h"

struct vb_write_target vb_write_target_of(const struct vb_responder *responder,
					  const struct vb_request *request)
{
	const struct ibv_sge range = { request->address, request->length + request->to_come,
				       request->rkey };
	struct vb_destination to = vb_destination_at(responder);
	const struct vb_key_record *key = NULL;
	struct vb_write_target target = { 0 };
	unsigned depth = vb_guard_depth(responder->guard);

	if (vb_responder_allows(to.qp, request->operation) &&
	    (to.qp->type != IBV_QPT_XRC_RECV || !vb_destination_redirect(&to, request->srqn)))
		key = vb_key_check(&to.who, &range, request->operation->remote_access);
	if (key && key->backing == VB_BACKING_REGION) {
		const struct vb_region *region = vb_arena_at(to.arena, key->memory);

		target.is_open = true;
		target.is_relaxed = key->access & IBV_ACCESS_RELAXED_ORDERING;
		target.address = region->address + key->offset + (range.addr - key->iova);
	}
	vb_guard_drop_to(responder->guard, depth);
	return target;
}
