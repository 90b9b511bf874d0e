#include "fault/data_path.h"

#include "provider/control/qp.h"

static struct vb_ops below;

/* The provider gives every object of a kind the same functions. */
static struct {
	int (*_Atomic wr_complete)(struct ibv_qp_ex *qp);
	int (*_Atomic start_poll)(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr);
	int (*_Atomic next_poll)(struct ibv_cq_ex *cq);
	int (*_Atomic post_wq_recv)(struct ibv_wq *wq, struct ibv_recv_wr *wr,
				    struct ibv_recv_wr **bad_wr);
	int (*_Atomic memcpy_to_dm)(struct ibv_dm *dm, uint64_t offset, const void *from,
				    size_t length);
	int (*_Atomic memcpy_from_dm)(void *to, struct ibv_dm *dm, uint64_t offset, size_t length);
} own;

/* The busiest calls have a second half out of line, so that the first needs no stack frame. */
VB_COLD static int screen_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr,
				    struct ibv_send_wr **bad_wr)
{
	uint32_t opcodes = 0;

	for (const struct ibv_send_wr *each = wr; each; each = each->next)
		opcodes |= (unsigned)each->opcode < VB_OPCODES ? UINT32_C(1) << each->opcode : 0;
	if (!vb_fault_screen_call(VB_CALL_ibv_post_send, qp->context, qp, opcodes))
		return below.post_send(qp, wr, bad_wr);
	*bad_wr = wr;
	return errno;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	return (vb_faults_are_on() ? screen_post_send : below.post_send)(qp, wr, bad_wr);
}

VB_COLD static int screen_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr,
				    struct ibv_recv_wr **bad_wr)
{
	if (!vb_fault_screen_call(VB_CALL_ibv_post_recv, qp->context, qp, 0))
		return below.post_recv(qp, wr, bad_wr);
	*bad_wr = wr;
	return errno;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return (vb_faults_are_on() ? screen_post_recv : below.post_recv)(qp, wr, bad_wr);
}

VB_COLD static int screen_poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return vb_fault_call(VB_CALL_ibv_poll_cq, cq->context) ? -errno
							       : below.poll_cq(cq, count, wc);
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	return (vb_faults_are_on() ? screen_poll_cq : below.poll_cq)(cq, count, wc);
}

VB_COLD static int screen_wr_complete(struct ibv_qp_ex *qp)
{
	int err =
		vb_fault_screen_call(VB_CALL_ibv_wr_complete, qp->qp_base.context, &qp->qp_base, 0);

	/* As if a request of the batch had been refused. */
	if (err)
		vb_soft_qp(&qp->qp_base)->batch.err = err;
	return own.wr_complete(qp);
}

static int wr_complete(struct ibv_qp_ex *qp)
{
	return (vb_faults_are_on() ? screen_wr_complete : own.wr_complete)(qp);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (!vb_fault_call(VB_CALL_ibv_post_srq_recv, srq->context))
		return below.post_srq_recv(srq, wr, bad_wr);
	*bad_wr = wr;
	return errno;
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *op, struct ibv_ops_wr **bad_op)
{
	if (!vb_fault_call(VB_CALL_ibv_post_srq_ops, srq->context))
		return below.post_srq_ops(srq, op, bad_op);
	*bad_op = op;
	return errno;
}

static int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	if (!vb_fault_call(VB_CALL_ibv_post_wq_recv, wq->context))
		return own.post_wq_recv(wq, wr, bad_wr);
	*bad_wr = wr;
	return errno;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_start_poll, cq->context) ? errno
								  : own.start_poll(cq, attr);
}

static int next_poll(struct ibv_cq_ex *cq)
{
	return vb_fault_call(VB_CALL_ibv_next_poll, cq->context) ? errno : own.next_poll(cq);
}

static int memcpy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	return vb_fault_call(VB_CALL_ibv_memcpy_to_dm, dm->context)
		       ? errno
		       : own.memcpy_to_dm(dm, offset, from, length);
}

static int memcpy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	return vb_fault_call(VB_CALL_ibv_memcpy_from_dm, dm->context)
		       ? errno
		       : own.memcpy_from_dm(to, dm, offset, length);
}

void vb_fault_cover_data_path(struct vb_ops *ops)
{
	below = *ops;
	ops->post_send = post_send;
	ops->post_recv = post_recv;
	ops->poll_cq = poll_cq;
	ops->post_srq_recv = below.post_srq_recv ? post_srq_recv : NULL;
	ops->post_srq_ops = below.post_srq_ops ? post_srq_ops : NULL;
}

struct ibv_qp *vb_fault_cover_qp(struct ibv_qp *qp)
{
	struct ibv_qp_ex *extended = qp ? &vb_soft_qp(qp)->extended : NULL;

	if (extended && extended->wr_complete) {
		own.wr_complete = extended->wr_complete;
		extended->wr_complete = wr_complete;
	}
	return qp;
}

struct ibv_cq_ex *vb_fault_cover_cq(struct ibv_cq_ex *cq)
{
	if (cq && cq->start_poll) {
		own.start_poll = cq->start_poll;
		own.next_poll = cq->next_poll;
		cq->start_poll = start_poll;
		cq->next_poll = next_poll;
	}
	return cq;
}

struct ibv_wq *vb_fault_cover_wq(struct ibv_wq *wq)
{
	if (wq) {
		own.post_wq_recv = wq->post_recv;
		wq->post_recv = post_wq_recv;
	}
	return wq;
}

struct ibv_dm *vb_fault_cover_dm(struct ibv_dm *dm)
{
	if (dm) {
		own.memcpy_to_dm = dm->memcpy_to_dm;
		own.memcpy_from_dm = dm->memcpy_from_dm;
		dm->memcpy_to_dm = memcpy_to_dm;
		dm->memcpy_from_dm = memcpy_from_dm;
	}
	return dm;
}
