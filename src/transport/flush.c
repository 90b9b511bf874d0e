/* Executes a FLUSH at its responder. */
#include "transport/flush.h"

struct ibv_sge vb_flush_range(const struct vb_destination *destination,
			      const struct vb_request *request)
{
	if ((request->swap >> VB_FLUSH_LEVEL_SHIFT & 3) != VB_FLUSH_MR)
		return (struct ibv_sge){ request->address, (uint32_t)request->operand,
					 request->rkey };

	const struct vb_key_record *key =
		vb_key_find(destination->who.guard, destination->arena, request->rkey);

	return (struct ibv_sge){ key ? key->iova : 0, 0, request->rkey };
}

enum vb_outcome vb_flush_execute(const struct vb_destination *destination,
				 const struct vb_request *request)
{
	const struct ibv_sge range = vb_flush_range(destination, request);
	unsigned access = vb_request_access(request);

	if (!vb_access_includes(destination->qp->attr.qp_access_flags, access))
		return VB_OPERATION_NOT_ENABLED;
	if (!vb_key_check(&destination->who, &range, access))
		return VB_BAD_RKEY;
	/* Earlier requests have been executed by now, so only the CPU may still hold them back. */
	atomic_thread_fence(memory_order_seq_cst);
	return VB_DONE;
}
