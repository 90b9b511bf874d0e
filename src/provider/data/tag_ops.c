/* ibv_post_srq_ops: adding, deleting and synchronising a tag-matching SRQ's tags. */
#include "base/explain.h"
#include "provider/control/srq.h"

static int add(struct vb_arena *arena, struct vb_tag_list *list, struct ibv_ops_wr *op)
{
	if (vb_exceeds("num_sge", (unsigned)op->tm.add.num_sge, "the limit for a tag", VB_TAG_SGES))
		return EINVAL;

	struct vb_tag *tag = vb_tags_add(arena, list, op->tm.add.tag, op->tm.add.mask);

	if (!tag)
		return vb_refuse(ENOMEM, "the SRQ has max_num_tags tags already");
	tag->wr_id = op->tm.add.recv_wr_id;
	tag->buffer = op->tm.add.num_sge ? op->tm.add.sg_list[0] : (struct ibv_sge){ 0 };
	op->tm.handle = tag->handle;
	return 0;
}

/* Returns whether the program has seen every unexpected message. Only then may new tags match. */
static bool synchronise(const struct vb_rq_record *rq, struct vb_tag_list *list,
			const struct ibv_ops_wr *op)
{
	if ((op->flags & IBV_OPS_TM_SYNC) || op->opcode == IBV_WR_TAG_SYNC)
		list->reported = op->tm.unexpected_cnt;
	if (list->reported != atomic_load(&rq->consumed) >> 32)
		return false;
	list->matchable_before = list->next_order;
	return true;
}

/* With the receive queue's lock. */
static int execute(struct vb_soft_srq *srq, struct ibv_ops_wr *op)
{
	struct vb_arena *arena = srq->proxy.context->allocator.arena;
	struct vb_tag_list *list = vb_arena_at(arena, srq->record->tags);
	struct vb_send_cqe completion = { .wr_id = op->wr_id,
					  .retired = &srq->ops_retired,
					  .opcode = IBV_WC_TM_SYNC };
	int err = 0;

	if ((unsigned)op->opcode > IBV_WR_TAG_SYNC ||
	    (op->flags & ~(IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC)))
		return vb_refuse(EINVAL, "opcode %d or flags %#x is unknown", op->opcode,
				 op->flags);
	if (srq->ops_posted - atomic_load_explicit(&srq->ops_retired, memory_order_acquire) >=
	    srq->max_ops)
		return vb_refuse(ENOMEM, "the operations' queue is full: max_ops is %u",
				 srq->max_ops);
	if (op->opcode == IBV_WR_TAG_ADD) {
		completion.opcode = IBV_WC_TM_ADD;
		err = add(arena, list, op);
	} else if (op->opcode == IBV_WR_TAG_DEL) {
		completion.opcode = IBV_WC_TM_DEL;
		err = vb_tags_delete(arena, list, op->tm.handle);
		if (err == EINVAL)
			vb_note_reason("no tag has had handle %#x", op->tm.handle);
	}
	if (err && err != ENOENT)
		return err;
	completion.status = err ? IBV_WC_TM_ERR : IBV_WC_SUCCESS;
	completion.wc_flags = synchronise(srq->record, list, op) ? 0 : IBV_WC_TM_SYNC_REQ;
	completion.retire_to = ++srq->ops_posted;
	if (err || (op->flags & IBV_OPS_SIGNALED)) {
		completion.after = vb_cq_view_position(&srq->cq->rings);
		vb_cq_view_push(&srq->cq->rings, completion);
	}
	return 0;
}

int vb_post_srq_ops(struct ibv_srq *verbs, struct ibv_ops_wr *op, struct ibv_ops_wr **bad_op)
{
	struct vb_soft_srq *srq = vb_soft_srq(verbs);
	int err = !srq->record->tags	? vb_refuse(EINVAL, "the SRQ does not match tags")
		  : vb_attach_process() ? 0
					: errno;

	if (!err) {
		vb_rq_lock(srq->proxy.context->allocator.arena, srq->record);
		while (op && !(err = execute(srq, op)))
			op = op->next;
		vb_rq_unlock(srq->record);
		vb_rq_wake_waiter(srq->record);
	}
	if (err)
		*bad_op = op;
	return err;
}
