/* The fault layer's posts and polls. */
#include "fault/data_path.h"

#include "fault/completions.h"

static const struct vb_ops *below(struct ibv_context *context)
{
	return vb_below(context, VB_LAYER_FAULT);
}

static const struct vb_object_ops *object_below(struct ibv_context *context, const void *object)
{
	return vb_object_below(context, VB_LAYER_FAULT, object);
}

/* The functions below, if the call needs neither a rule's test nor a look-up. Otherwise NULL. */
static inline const struct vb_object_ops *direct_ops(struct ibv_context *context)
{
	return vb_faults_are_on() ? NULL : vb_usual_below(context, VB_LAYER_FAULT);
}

/* The busiest calls have a second half out of line, so that the first needs no stack frame. */
VB_COLD static int screen_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr,
				    struct ibv_send_wr **bad_wr)
{
	uint32_t opcodes = 0;

	for (const struct ibv_send_wr *each = wr; each; each = each->next)
		opcodes |= vb_opcode_bit(each->opcode);
	if (!vb_fault_screen_call(VB_CALL_ibv_post_send, qp->context, qp, opcodes))
		return vb_completions_are_needed(qp->context)
			       ? vb_completions_post(qp, wr, bad_wr)
			       : below(qp->context)->post_send(qp, wr, bad_wr);
	*bad_wr = wr;
	return errno;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return vb_faults_are_on() ? screen_post_send(qp, wr, bad_wr)
				  : below(qp->context)->post_send(qp, wr, bad_wr);
}

VB_COLD static int screen_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr,
				    struct ibv_recv_wr **bad_wr)
{
	if (!vb_fault_screen_call(VB_CALL_ibv_post_recv, qp->context, qp, 0))
		return below(qp->context)->post_recv(qp, wr, bad_wr);
	*bad_wr = wr;
	return errno;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return vb_faults_are_on() ? screen_post_recv(qp, wr, bad_wr)
				  : below(qp->context)->post_recv(qp, wr, bad_wr);
}

VB_COLD static int screen_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	if (vb_fault_call(VB_CALL_ibv_poll_cq, cq->context))
		return -errno;

	int taken = below(cq->context)->poll_cq(cq, count, wc);

	for (int i = 0; i < taken; i++) {
		if (wc[i].status)
			wc[i].status =
				vb_completions_status(cq, wc[i].qp_num, wc[i].wr_id, wc[i].status);
	}
	return taken;
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return vb_faults_are_on() ? screen_poll_cq(cq, count, wc)
				  : below(cq->context)->poll_cq(cq, count, wc);
}

VB_COLD static int screen_wr_complete(struct ibv_qp_ex *qp)
{
	int err =
		vb_fault_screen_call(VB_CALL_ibv_wr_complete, qp->qp_base.context, &qp->qp_base, 0);

	if (err)
		object_below(qp->qp_base.context, qp)->wr_abort(qp);
	else
		err = object_below(qp->qp_base.context, qp)->wr_complete(qp);
	vb_completions_end_batch(qp, !err);
	return err;
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	const struct vb_object_ops *direct = direct_ops(qp->qp_base.context);

	return direct ? direct->wr_complete(qp) : screen_wr_complete(qp);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (!vb_fault_call(VB_CALL_ibv_post_srq_recv, srq->context))
		return below(srq->context)->post_srq_recv(srq, wr, bad_wr);
	*bad_wr = wr;
	return errno;
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *op, struct ibv_ops_wr **bad_op)
{
	if (!vb_fault_call(VB_CALL_ibv_post_srq_ops, srq->context))
		return below(srq->context)->post_srq_ops(srq, op, bad_op);
	*bad_op = op;
	return errno;
}

static int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (!vb_fault_call(VB_CALL_ibv_post_wq_recv, wq->context))
		return object_below(wq->context, wq)->post_recv(wq, wr, bad_wr);
	*bad_wr = wr;
	return errno;
}

static int after_step(struct ibv_cq_ex *cq, int err)
{
	if (!err && cq->status)
		cq->status = vb_completions_status(ibv_cq_ex_to_cq(cq), cq->read_qp_num(cq),
						   cq->wr_id, cq->status);
	return err;
}

VB_COLD static int screen_start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_start_poll, cq->context)
		       ? errno
		       : after_step(cq, object_below(cq->context, cq)->start_poll(cq, attr));
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	const struct vb_object_ops *direct = direct_ops(cq->context);

	return direct ? direct->start_poll(cq, attr) : screen_start_poll(cq, attr);
}

VB_COLD static int screen_next_poll(struct ibv_cq_ex *cq)
{
	return vb_fault_call(VB_CALL_ibv_next_poll, cq->context)
		       ? errno
		       : after_step(cq, object_below(cq->context, cq)->next_poll(cq));
}

static int next_poll(struct ibv_cq_ex *cq)
{
	const struct vb_object_ops *direct = direct_ops(cq->context);

	return direct ? direct->next_poll(cq) : screen_next_poll(cq);
}

static int memcpy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	return vb_fault_call(VB_CALL_ibv_memcpy_to_dm, dm->context)
		       ? errno
		       : object_below(dm->context, dm)->memcpy_to_dm(dm, offset, from, length);
}

static int memcpy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	return vb_fault_call(VB_CALL_ibv_memcpy_from_dm, dm->context)
		       ? errno
		       : object_below(dm->context, dm)->memcpy_from_dm(to, dm, offset, length);
}

void vb_fault_cover_data_path(struct vb_ops *ops)
{
	ops->post_send = post_send;
	ops->post_recv = post_recv;
	ops->poll_cq = poll_cq;
	ops->post_srq_recv = post_srq_recv;
	ops->post_srq_ops = post_srq_ops;
}

void *vb_fault_cover_object(struct ibv_context *context, enum vb_object_kind kind, void *object)
{
	struct vb_object_ops ops = { 0 };

	if (vb_completions_are_needed(context))
		ops = vb_completions_builders;
	ops.wr_complete = wr_complete;
	ops.start_poll = start_poll;
	ops.next_poll = next_poll;
	ops.post_recv = post_wq_recv;
	ops.memcpy_to_dm = memcpy_to_dm;
	ops.memcpy_from_dm = memcpy_from_dm;
	vb_cover_object(context, VB_LAYER_FAULT, kind, object, &ops);
	return object;
}
