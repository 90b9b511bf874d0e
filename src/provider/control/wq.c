/* Creates, modifies and destroys work queues. */
#include "provider/control/wq.h"

#include "base/explain.h"
#include "provider/device/limits.h"

static int post_recv(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	return vb_post_recv(&vb_soft_wq(wq)->qp->verbs, wr, bad_wr);
}

static int move(struct vb_soft_qp *qp, enum ibv_qp_state state)
{
	struct ibv_qp_attr attr = { .qp_state = state, .port_num = VB_FIRST_PORT };

	return vb_modify_qp(&qp->verbs, &attr,
			    IBV_QP_STATE | (state == IBV_QPS_INIT ? IBV_QP_PORT : 0));
}

/* A work queue in RESET takes receives, as a QP does only from INIT on. */
static int reset(struct vb_soft_qp *qp)
{
	int err = move(qp, IBV_QPS_RESET);

	return err ? err : move(qp, IBV_QPS_INIT);
}

static enum ibv_wq_state state_of(const struct vb_soft_qp *qp)
{
	enum ibv_qp_state state = vb_qp_state(qp->requester.qp);

	return state == IBV_QPS_RTR   ? IBV_WQS_RDY
	       : state == IBV_QPS_ERR ? IBV_WQS_ERR
				      : IBV_WQS_RESET;
}

/* The device supports none of the flags. */
static int check_flags(uint32_t flags)
{
	return flags ? vb_refuse(flags >= IBV_WQ_FLAGS_RESERVED ? EINVAL : EOPNOTSUPP,
				 "the device lacks flags %#x", flags)
		     : 0;
}

struct ibv_wq *vb_create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	struct ibv_qp_init_attr_ex init = {
		.send_cq = attr->cq,
		.recv_cq = attr->cq,
		.cap = { .max_recv_wr = attr->max_wr, .max_recv_sge = attr->max_sge },
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = attr->pd,
	};
	int err = check_flags(attr->comp_mask & IBV_WQ_INIT_ATTR_FLAGS ? attr->create_flags : 0);
	struct vb_soft_wq *wq = err ? vb_null(err) : vb_proxy_alloc(context, sizeof(*wq));

	if (!wq)
		return NULL;

	struct ibv_qp *qp = vb_create_qp(context, &init);

	if (!qp)
		return vb_proxy_fail(&wq->proxy, errno);
	qp->qp_type = init.qp_type;
	wq->qp = vb_soft_qp(qp);
	wq->qp->work_queue = &wq->verbs;
	reset(wq->qp);
	attr->max_wr = init.cap.max_recv_wr;
	attr->max_sge = init.cap.max_recv_sge;
	wq->verbs.handle = wq->verbs.wq_num = qp->qp_num;
	wq->verbs.post_recv = post_recv;
	return &wq->verbs;
}

static int change_state(struct vb_soft_qp *qp, enum ibv_wq_state from, enum ibv_wq_state to)
{
	switch (to) {
	case IBV_WQS_RESET:
		return reset(qp);
	case IBV_WQS_RDY:
		return from == IBV_WQS_RDY ? 0 : move(qp, IBV_QPS_RTR);
	case IBV_WQS_ERR:
		return from == IBV_WQS_RESET ? vb_refuse(EINVAL, "a WQ cannot go from RESET to ERR")
					     : move(qp, IBV_QPS_ERR);
	default:
		return vb_refuse(EINVAL, "there is no wq_state %d", to);
	}
}

int vb_modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
	struct vb_soft_qp *qp = vb_soft_wq(wq)->qp;
	enum ibv_wq_state state = state_of(qp);
	int err = check_flags(attr->attr_mask & IBV_WQ_ATTR_FLAGS ? attr->flags & attr->flags_mask
								  : 0);

	if ((attr->attr_mask & IBV_WQ_ATTR_CURR_STATE) && attr->curr_wq_state != state)
		return vb_refuse(EINVAL, "curr_wq_state is %d, but the WQ's is %d",
				 attr->curr_wq_state, state);
	if (err || !(attr->attr_mask & IBV_WQ_ATTR_STATE))
		return err;
	return change_state(qp, state, attr->wq_state);
}

int vb_destroy_wq(struct ibv_wq *verbs)
{
	struct vb_soft_wq *wq = vb_soft_wq(verbs);
	int err = vb_destroy_qp(&wq->qp->verbs);

	if (!err)
		vb_proxy_free(&wq->proxy);
	return err;
}
