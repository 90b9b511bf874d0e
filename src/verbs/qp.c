/* Queue pairs. */
#include "verbs/verbs.h"

static bool mixes_contexts(const struct ibv_context *context,
			   const struct ibv_qp_init_attr_ex *attr)
{
	return (attr->send_cq && attr->send_cq->context != context) ||
	       (attr->recv_cq && attr->recv_cq->context != context) ||
	       (attr->srq && attr->srq->context != context) ||
	       (attr->pd && attr->pd->context != context) ||
	       (attr->rwq_ind_tbl && attr->rwq_ind_tbl->context != context) ||
	       (attr->xrcd && attr->xrcd->context != context);
}

static struct ibv_qp *finish_qp(struct ibv_qp *qp, struct ibv_context *context,
				const struct ibv_qp_init_attr_ex *attr)
{
	if (!qp)
		return NULL;
	qp->context = context;
	qp->qp_context = attr->qp_context;
	qp->pd = attr->pd;
	qp->send_cq = attr->send_cq;
	qp->recv_cq = attr->recv_cq;
	qp->srq = attr->srq;
	qp->qp_type = attr->qp_type;
	qp->state = IBV_QPS_RESET;
	pthread_mutex_init(&qp->mutex, NULL);
	pthread_cond_init(&qp->cond, NULL);
	return qp;
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	VB_NO_CANCELLATION;

	if (attr->qp_type == IBV_QPT_XRC_RECV) {
		attr->send_cq = attr->recv_cq = NULL;
		attr->srq = NULL;
	}
	if (attr->qp_type == IBV_QPT_XRC_RECV ? !attr->xrcd : !attr->pd)
		return vb_check_refuse_null(
			"ibv_create_qp", EINVAL,
			"pd, or xrcd for XRC_RECV, is NULL or not in comp_mask");
	if (mixes_contexts(context, attr))
		return vb_check_refuse_null("ibv_create_qp", EINVAL,
					    "the PD and the queues belong to different contexts");
	return finish_qp(vb_ops(context)->create_qp(context, attr), context, attr);
}

VB_EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr = {
		.qp_context = qp_init_attr->qp_context,
		.send_cq = qp_init_attr->send_cq,
		.recv_cq = qp_init_attr->recv_cq,
		.srq = qp_init_attr->srq,
		.cap = qp_init_attr->cap,
		.qp_type = qp_init_attr->qp_type,
		.sq_sig_all = qp_init_attr->sq_sig_all,
		.comp_mask = IBV_QP_INIT_ATTR_PD,
		.pd = pd,
	};
	struct ibv_qp *qp = create_qp(pd->context, &attr);

	qp_init_attr->cap = attr.cap;
	return qp;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *given)
{
	struct ibv_qp_init_attr_ex attr = {
		.pd = VB_IF_MASKED(given, IBV_QP_INIT_ATTR_PD, pd),
		.xrcd = VB_IF_MASKED(given, IBV_QP_INIT_ATTR_XRCD, xrcd),
		.create_flags = VB_IF_MASKED(given, IBV_QP_INIT_ATTR_CREATE_FLAGS, create_flags),
		.max_tso_header =
			VB_IF_MASKED(given, IBV_QP_INIT_ATTR_MAX_TSO_HEADER, max_tso_header),
		.rwq_ind_tbl = VB_IF_MASKED(given, IBV_QP_INIT_ATTR_IND_TABLE, rwq_ind_tbl),
		.send_ops_flags =
			VB_IF_MASKED(given, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, send_ops_flags),
	};

	memcpy(&attr, given, offsetof(struct ibv_qp_init_attr_ex, pd));
	if (given->comp_mask & IBV_QP_INIT_ATTR_RX_HASH)
		attr.rx_hash_conf = given->rx_hash_conf;

	struct ibv_qp *qp = create_qp(context, &attr);

	given->cap = attr.cap;
	return qp;
}

static struct ibv_qp *open_qp(struct ibv_context *context, struct ibv_qp_open_attr *given)
{
	VB_NO_CANCELLATION;
	const uint32_t required =
		IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE;
	const struct ibv_qp_init_attr_ex attr = {
		.qp_context = VB_IF_MASKED(given, IBV_QP_OPEN_ATTR_CONTEXT, qp_context),
		.qp_type = IBV_QPT_XRC_RECV
	};

	if (given->comp_mask >= IBV_QP_OPEN_ATTR_RESERVED)
		return vb_check_refuse_null("ibv_open_qp", EOPNOTSUPP,
					    "comp_mask has an unknown bit");
	if ((given->comp_mask & required) != required || given->qp_type != attr.qp_type ||
	    !given->xrcd || given->xrcd->context != context)
		return vb_check_refuse_null(
			"ibv_open_qp", EINVAL,
			"it takes a number, the type XRC_RECV and this context's xrcd");
	return finish_qp(vb_ops(context)->open_qp(context, given), context, &attr);
}

void vb_install_qp_verbs(struct verbs_context *verbs, const struct vb_ops *ops)
{
	verbs->context.ops.post_send = ops->post_send;
	verbs->context.ops.post_recv = ops->post_recv;
	verbs->create_qp_ex = create_qp_ex;
	verbs->open_qp = open_qp;
}

VB_EXPORT struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return vb_ops(qp->context)->qp_to_qp_ex(qp);
}

static void remember_state(struct ibv_qp *qp, enum ibv_qp_state state)
{
	__atomic_store_n(&qp->state, state, __ATOMIC_RELAXED);
}

VB_EXPORT int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	VB_NO_CANCELLATION;
	int err = vb_ops(qp->context)->modify_qp(qp, attr, attr_mask);

	if (!err && (attr_mask & IBV_QP_STATE))
		remember_state(qp, attr->qp_state);
	return vb_set_errno(err);
}

VB_EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
			   struct ibv_qp_init_attr *init_attr)
{
	VB_NO_CANCELLATION;

	*init_attr = (struct ibv_qp_init_attr){ .qp_context = qp->qp_context,
						.send_cq = qp->send_cq,
						.recv_cq = qp->recv_cq,
						.srq = qp->srq,
						.qp_type = qp->qp_type };

	int err = vb_ops(qp->context)->query_qp(qp, attr, init_attr);

	if (!err && (attr_mask & IBV_QP_STATE))
		remember_state(qp, attr->qp_state);
	return vb_set_errno(err);
}

VB_EXPORT int ibv_destroy_qp(struct ibv_qp *qp)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(qp->context)->destroy_qp(qp));
}

/* Only a message's last byte is ordered after the rest. */
VB_EXPORT int ibv_query_qp_data_in_order(struct ibv_qp *qp VB_UNUSED,
					 enum ibv_wr_opcode op VB_UNUSED, uint32_t flags VB_UNUSED)
{
	return 0;
}

VB_EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid VB_UNUSED)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(qp->context)->attach_mcast(qp, gid));
}

VB_EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid VB_UNUSED)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(qp->context)->detach_mcast(qp, gid));
}
