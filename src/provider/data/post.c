/* ibv_post_send, ibv_bind_mw and ibv_post_recv. */
#include "provider/data/progress.h"
#include "provider/data/wqe.h"

static int set_data(const struct vb_soft_qp *qp, struct vb_send_wqe *wqe,
		    const struct ibv_send_wr *wr)
{
	int err = 0;

	if (vb_unlikely(vb_operations[wqe->opcode].is_local || wqe->opcode == IBV_WR_ATOMIC_WRITE))
		return 0;
	if (!(wr->send_flags & IBV_SEND_INLINE))
		return vb_wqe_set_sges(qp, wqe, wr->sg_list, (size_t)wr->num_sge);
	if (vb_wqe_has_too_many_sges(qp, (size_t)wr->num_sge))
		return EINVAL;
	for (int i = 0; !err && i < wr->num_sge; i++)
		err = vb_wqe_add_inline(qp, wqe, (const void *)(uintptr_t)wr->sg_list[i].addr,
					wr->sg_list[i].length);
	return err;
}

/* The bytes are taken at once, and need no key. */
static int set_atomic_write(struct vb_send_wqe *wqe, const struct ibv_send_wr *wr)
{
	if (wr->num_sge != 1 || wr->sg_list->length != sizeof(uint64_t))
		return vb_refuse(EINVAL, "an ATOMIC_WRITE takes one SGE of 8 bytes");
	vb_wqe_set_atomic_write(wqe, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr,
				(const void *)(uintptr_t)wr->sg_list->addr);
	return 0;
}

static int set_target(const struct vb_soft_qp *qp, struct vb_send_wqe *wqe,
		      const struct ibv_send_wr *wr)
{
	const struct vb_operation *operation = &vb_operations[wqe->opcode];

	if (operation->has_immediate || operation->invalidates)
		wqe->immediate = wr->imm_data;
	if (qp->verbs.qp_type == IBV_QPT_XRC_SEND)
		wqe->srqn = wr->qp_type.xrc.remote_srqn;
	if (vb_unlikely(operation->action == VB_ACTION_BIND))
		return vb_wqe_set_bind(wqe, wr->bind_mw.mw, IBV_MW_TYPE_2, wr->bind_mw.rkey,
				       &wr->bind_mw.bind_info);
	if (vb_unlikely(operation->action == VB_ACTION_ATOMIC_WRITE))
		return set_atomic_write(wqe, wr);
	if (vb_unlikely(operation->action == VB_ACTION_FLUSH))
		return vb_refuse(EINVAL, "only ibv_wr_flush can give a FLUSH its type");
	if (vb_unlikely(wqe->opcode == IBV_WR_TSO))
		return vb_wqe_set_tso(qp, wqe, wr->tso.hdr, wr->tso.hdr_sz, wr->tso.mss);
	if (qp->verbs.qp_type == IBV_QPT_UD)
		return vb_wqe_set_destination(wqe, wr->wr.ud.ah, wr->wr.ud.remote_qpn,
					      wr->wr.ud.remote_qkey);
	if (operation->action == VB_ACTION_ATOMIC)
		vb_wqe_set_remote(wqe, wr->wr.atomic.rkey, wr->wr.atomic.remote_addr,
				  wr->wr.atomic.compare_add, wr->wr.atomic.swap);
	else if (operation->remote_access)
		vb_wqe_set_remote(wqe, wr->wr.rdma.rkey, wr->wr.rdma.remote_addr, 0, 0);
	return 0;
}

static int queue(struct vb_soft_qp *qp, const struct ibv_send_wr *wr)
{
	struct vb_sq_record *sq = &qp->requester.qp->sq;
	struct vb_send_wqe *wqe;
	uint32_t position = vb_sq_posted(sq);
	int err = vb_wqe_begin(qp, position, wr->opcode, wr->wr_id, wr->send_flags, &wqe);

	if (vb_likely(!err))
		err = set_target(qp, wqe, wr);
	if (vb_likely(!err))
		err = set_data(qp, wqe, wr);
	if (vb_likely(!err))
		vb_sq_publish(sq, position + 1);
	return err;
}

VB_APART static int queue_and_unlock(struct vb_soft_qp *qp, struct ibv_send_wr *wr,
				     struct ibv_send_wr **bad_wr)
{
	int err = qp->batch.thread ? vb_batch_await_end(&qp->batch, &qp->requester.lock) : 0;

	while (!err && wr && !(err = queue(qp, wr)))
		wr = wr->next;
	vb_progress_run_and_unlock(qp);
	if (vb_unlikely(err))
		*bad_wr = wr;
	return err;
}

/*
 * Only a lone request can skip the queue. In a list, a card takes every request's inline bytes
 * before it executes the first.
 */
static bool post_at_once(struct vb_soft_qp *qp, const struct ibv_send_wr *wr)
{
	uint32_t position = vb_sq_posted(&qp->requester.qp->sq);

	if (wr->next || wr->num_sge != 1 || !qp->cap.max_send_sge || qp->batch.thread ||
	    !vb_wqe_may_begin(qp, position, wr->opcode, wr->send_flags) ||
	    !vb_shortcut_knows(&qp->requester.shortcut, wr->opcode))
		return false;

	const struct vb_brief brief = {
		.wr_id = wr->wr_id,
		.opcode = wr->opcode,
		.flags = (wr->send_flags & (VB_SEND_FLAGS | IBV_SEND_INLINE)) | qp->forced_flags,
		.own = *wr->sg_list,
		.remote_address = wr->wr.rdma.remote_addr,
		.rkey = wr->wr.rdma.rkey,
		.immediate = wr->opcode == IBV_WR_SEND_WITH_IMM ? wr->imm_data : 0,
	};

	if ((brief.flags & IBV_SEND_INLINE) &&
	    (brief.opcode == IBV_WR_RDMA_READ || brief.own.length > qp->cap.max_inline_data))
		return false;
	return vb_shortcut_post(&qp->requester, &brief);
}

VB_FLAT int vb_post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	struct vb_soft_qp *qp = vb_soft_qp(verbs);

	vb_biased_lock(&qp->requester.lock);
	if (wr && wr->opcode == IBV_WR_RDMA_WRITE)
		vb_shortcut_foresee_write(&qp->requester.shortcut, wr->wr.rdma.rkey,
					  wr->wr.rdma.remote_addr);
	if (vb_unlikely(!wr || !post_at_once(qp, wr)))
		return queue_and_unlock(qp, wr, bad_wr);
	vb_biased_unlock(&qp->requester.lock);
	return 0;
}

int vb_bind_mw(struct ibv_qp *verbs, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct vb_soft_qp *qp = vb_soft_qp(verbs);
	struct vb_sq_record *sq = &qp->requester.qp->sq;
	struct vb_send_wqe *wqe;
	int err = vb_batch_lock_to_post(&qp->batch, &qp->requester.lock);
	uint32_t position = vb_sq_posted(sq);

	if (!err)
		err = vb_wqe_begin(qp, position, IBV_WR_BIND_MW, bind->wr_id, bind->send_flags,
				   &wqe);
	if (!err)
		err = vb_wqe_set_bind(wqe, mw, IBV_MW_TYPE_1, ibv_inc_rkey(mw->rkey),
				      &bind->bind_info);
	if (!err) {
		mw->rkey = wqe->bind.key;
		vb_sq_publish(sq, position + 1);
	}
	vb_progress_run_and_unlock(qp);
	return err;
}

int vb_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct vb_soft_qp *qp = vb_soft_qp(verbs);
	struct vb_rq_record *rq = qp->rq;

	if (vb_unlikely(qp->has_srq || !rq || vb_qp_state(qp->requester.qp) == IBV_QPS_RESET)) {
		*bad_wr = wr;
		return vb_refuse(EINVAL, "the QP %s",
				 qp->has_srq ? "takes its receives from an SRQ"
				 : !rq	     ? "has no receive queue"
				       : "is in state RESET, and takes receives only from INIT on");
	}
	vb_spin_lock(&rq->post_lock);

	int err = vb_rq_post(qp->requester.arena, rq, wr, bad_wr);
	/* Under the lock, so that either we see the failure or its flush sees our requests. */
	bool failed = vb_qp_state(qp->requester.qp) == IBV_QPS_ERR;

	vb_spin_unlock(&rq->post_lock);
	if (vb_unlikely(failed))
		vb_progress_kick(qp);
	vb_rq_wake_waiter(rq);
	return err;
}
