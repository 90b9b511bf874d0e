/* Notes the requests that the program posts as lists, and checks them. */
#include "check/posting.h"

#include "check/fences.h"
#include "check/queues.h"
#include "check/refusal.h"

/* The posting verbs are inline in the public header, so this is in the program. */
#define CALLER __builtin_return_address(0)

static void describe_target(struct vb_posted *posted, const struct ibv_send_wr *wr)
{
	switch (wr->opcode) {
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		posted->action = VB_POSTED_ATOMIC;
		posted->remote =
			(struct ibv_sge){ wr->wr.atomic.remote_addr, 0, wr->wr.atomic.rkey };
		break;
	case IBV_WR_RDMA_READ:
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
	case IBV_WR_ATOMIC_WRITE:
		posted->action = wr->opcode == IBV_WR_RDMA_READ ? VB_POSTED_READ : VB_POSTED_WRITE;
		posted->remote = (struct ibv_sge){ wr->wr.rdma.remote_addr, 0, wr->wr.rdma.rkey };
		break;
	case IBV_WR_SEND_WITH_INV:
		posted->action = VB_POSTED_INVALIDATION;
		posted->invalidated_rkey = wr->invalidate_rkey;
		break;
	default:
		break;
	}
	posted->is_written = posted->action == VB_POSTED_READ || posted->action == VB_POSTED_ATOMIC;
}

static void stage_send(struct vb_queues *queues, const char *verb, const struct ibv_send_wr *wr,
		       void *caller)
{
	struct vb_posted *posted = vb_ring_stage(&queues->sends, wr->wr_id, caller);

	if (!posted)
		return;
	posted->is_signaled = queues->signals_all || (wr->send_flags & IBV_SEND_SIGNALED);
	posted->is_fenced = wr->send_flags & IBV_SEND_FENCE;
	if (wr->opcode == IBV_WR_LOCAL_INV || wr->opcode == IBV_WR_BIND_MW)
		return;
	describe_target(posted, wr);
	vb_ring_set_sges(&queues->sends, posted, wr->sg_list, (size_t)wr->num_sge);
	/* These bytes are copied by the call. */
	if ((wr->send_flags & IBV_SEND_INLINE) || wr->opcode == IBV_WR_ATOMIC_WRITE) {
		for (uint32_t i = 0; !posted->is_written && i < posted->sge_count; i++)
			vb_fence_check_inline(queues, verb, posted, posted->sges[i].addr,
					      posted->sges[i].length);
		posted->sge_count = 0;
	}
	vb_fence_check(queues, verb, posted);
}

static bool names_live_objects(const char *verb, const struct ibv_qp *qp,
			       const struct ibv_send_wr *wr)
{
	for (; wr; wr = wr->next) {
		if (qp->qp_type == IBV_QPT_UD && !vb_may_use(verb, qp->context, wr->wr.ud.ah))
			return false;
		if (wr->opcode == IBV_WR_BIND_MW &&
		    !(vb_may_use(verb, qp->context, wr->bind_mw.mw) &&
		      vb_may_use(verb, qp->context, wr->bind_mw.bind_info.mr)))
			return false;
	}
	return true;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
	static const char verb[] = "ibv_post_send";
	const struct vb_tracked *tracked = vb_use(verb, qp->context, qp);

	if (!tracked || !names_live_objects(verb, qp, wr)) {
		*bad_wr = wr;
		return EINVAL;
	}

	struct vb_queues *queues = tracked->queues;
	uint32_t accepted = 0;

	if (!queues || vb_queues_in_own_batch(queues))
		return vb_check_result(verb, tracked->below->post_send(qp, wr, bad_wr));
	vb_spin_lock(&queues->sends.posting);
	for (const struct ibv_send_wr *each = wr; each; each = each->next)
		stage_send(queues, verb, each, CALLER);
	vb_queues_commit(queues, &queues->sends, verb);

	int err = tracked->below->post_send(qp, wr, bad_wr);

	for (; wr && !(err && wr == *bad_wr); wr = wr->next)
		accepted++;
	vb_queues_confirm(queues, &queues->sends, verb, accepted, err);
	vb_spin_unlock(&queues->sends.posting);
	return vb_check_result(verb, err);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	static const char verb[] = "ibv_bind_mw";
	const struct vb_tracked *tracked = vb_use(verb, qp->context, qp);
	const struct ibv_send_wr wr = { .wr_id = bind->wr_id,
					.opcode = IBV_WR_BIND_MW,
					.send_flags = bind->send_flags };

	if (!tracked || !vb_use(verb, qp->context, mw) ||
	    !vb_may_use(verb, qp->context, bind->bind_info.mr))
		return EINVAL;

	struct vb_queues *queues = tracked->queues;

	if (!queues || vb_queues_in_own_batch(queues))
		return vb_check_result(verb, tracked->below->bind_mw(qp, mw, bind));
	vb_spin_lock(&queues->sends.posting);
	stage_send(queues, verb, &wr, CALLER);
	vb_queues_commit(queues, &queues->sends, verb);

	int err = tracked->below->bind_mw(qp, mw, bind);

	vb_queues_confirm(queues, &queues->sends, verb, !err, err);
	vb_spin_unlock(&queues->sends.posting);
	return vb_check_result(verb, err);
}

typedef int receive_poster(const struct vb_tracked *tracked, void *queue, struct ibv_recv_wr *wr,
			   struct ibv_recv_wr **bad_wr);

static int post_to_qp(const struct vb_tracked *tracked, void *queue, struct ibv_recv_wr *wr,
		      struct ibv_recv_wr **bad_wr)
{
	return tracked->below->post_recv(queue, wr, bad_wr);
}

static int post_to_srq(const struct vb_tracked *tracked, void *queue, struct ibv_recv_wr *wr,
		       struct ibv_recv_wr **bad_wr)
{
	return tracked->below->post_srq_recv(queue, wr, bad_wr);
}

static int post_to_wq(const struct vb_tracked *tracked, void *queue, struct ibv_recv_wr *wr,
		      struct ibv_recv_wr **bad_wr)
{
	return tracked->queues->below.post_wq_recv(queue, wr, bad_wr);
}

static int post_receives(const char *verb, const struct vb_tracked *tracked, void *queue,
			 receive_poster *post_below, struct ibv_recv_wr *wr,
			 struct ibv_recv_wr **bad_wr, void *caller)
{
	if (!tracked) {
		*bad_wr = wr;
		return EINVAL;
	}
	if (tracked->kind == VB_TRACKED_UNSEEN)
		return vb_check_result(verb, post_below(tracked, queue, wr, bad_wr));

	struct vb_ring *ring = &tracked->queues->receives;
	uint32_t accepted = 0;

	vb_spin_lock(&ring->posting);
	for (const struct ibv_recv_wr *each = wr; each; each = each->next) {
		struct vb_posted *posted = vb_ring_stage(ring, each->wr_id, caller);

		if (!posted)
			break;
		posted->is_signaled = posted->is_written = true;
		vb_ring_set_sges(ring, posted, each->sg_list, (size_t)each->num_sge);
	}
	vb_queues_commit(tracked->queues, ring, verb);

	int err = post_below(tracked, queue, wr, bad_wr);

	for (; wr && !(err && wr == *bad_wr); wr = wr->next)
		accepted++;
	vb_queues_confirm(tracked->queues, ring, verb, accepted, err);
	vb_spin_unlock(&ring->posting);
	return vb_check_result(verb, err);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	static const char verb[] = "ibv_post_recv";

	return post_receives(verb, vb_use(verb, qp->context, qp), qp, post_to_qp, wr, bad_wr,
			     CALLER);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	static const char verb[] = "ibv_post_srq_recv";

	return post_receives(verb, vb_use(verb, srq->context, srq), srq, post_to_srq, wr, bad_wr,
			     CALLER);
}

static int post_wq_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	static const char verb[] = "ibv_post_wq_recv";

	return post_receives(verb, vb_use_seen(verb, wq), wq, post_to_wq, wr, bad_wr, CALLER);
}

static int post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *op, struct ibv_ops_wr **bad_op)
{
	static const char verb[] = "ibv_post_srq_ops";
	const struct vb_tracked *tracked = vb_use(verb, srq->context, srq);

	if (tracked)
		return vb_check_result(verb, tracked->below->post_srq_ops(srq, op, bad_op));
	*bad_op = op;
	return EINVAL;
}

void vb_check_wrap_wq(struct vb_tracked *wq)
{
	struct ibv_wq *verbs = wq->object;

	wq->queues->below.post_wq_recv = verbs->post_recv;
	verbs->post_recv = post_wq_recv;
}

void vb_check_install_posting(struct vb_ops *ops)
{
	ops->post_send = post_send;
	ops->bind_mw = bind_mw;
	ops->post_recv = post_recv;
	ops->post_srq_recv = post_srq_recv;
	ops->post_srq_ops = post_srq_ops;
}
