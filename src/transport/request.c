/* Finds the SRQ that an XRC request names. */
#include "transport/request.h"

enum vb_outcome vb_destination_redirect(struct vb_destination *destination, uint32_t srqn)
{
	struct vb_arena *arena = NULL;
	struct vb_rq_record *srq =
		vb_number_find(destination->who.guard, VB_TABLE_HANDLE, srqn, &arena);

	/* It exists, but we cannot map it yet. */
	if (!srq && vb_number_entry(VB_TABLE_HANDLE, srqn))
		return VB_BUSY;
	if (!srq || srq->object.kind != VB_KIND_SRQ ||
	    srq->xrc_domain != destination->qp->xrc_domain)
		return VB_BAD_XRC_SRQ;
	if (!vb_process_alive(srq->object.owner))
		return VB_NO_SUCH_QP;
	destination->who.arena = destination->arena = arena;
	destination->who.pd = srq->pd;
	destination->rq = srq;
	destination->cq = vb_arena_at(arena, srq->cq);
	return VB_DONE;
}
