/* Flows, work queues and indirection tables. */
#include "verbs/verbs.h"

static struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
	VB_NO_CANCELLATION;
	struct ibv_flow *flow = vb_ops(qp->context)->create_flow(qp, attr);

	if (flow)
		flow->context = qp->context;
	return flow;
}

static int destroy_flow(struct ibv_flow *flow)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(flow->context)->destroy_flow(flow));
}

/* The public header's ibv_create_wq() sets the rest. */
static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	VB_NO_CANCELLATION;

	if (attr->wq_type != IBV_WQT_RQ || attr->comp_mask >= IBV_WQ_INIT_ATTR_RESERVED ||
	    !attr->max_wr || !attr->pd || attr->pd->context != context || !attr->cq ||
	    attr->cq->context != context)
		return vb_check_refuse_null(
			"ibv_create_wq", EINVAL,
			"it takes IBV_WQT_RQ, a max_wr, and this context's PD and CQ");

	struct ibv_wq *wq = vb_ops(context)->create_wq(context, attr);

	if (!wq)
		return NULL;
	wq->context = context;
	wq->pd = attr->pd;
	wq->cq = attr->cq;
	wq->wq_type = attr->wq_type;
	wq->state = IBV_WQS_RESET;
	return wq;
}

static int modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
	VB_NO_CANCELLATION;

	if (!attr->attr_mask || attr->attr_mask >= IBV_WQ_ATTR_RESERVED)
		return vb_check_refuse("ibv_modify_wq", EINVAL,
				       "attr_mask is 0, or has an unknown bit");

	int err = vb_ops(wq->context)->modify_wq(wq, attr);

	if (!err && (attr->attr_mask & IBV_WQ_ATTR_STATE))
		wq->state = attr->wq_state;
	return vb_set_errno(err);
}

static int destroy_wq(struct ibv_wq *wq)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(wq->context)->destroy_wq(wq));
}

static struct ibv_rwq_ind_table *create_indirection(struct ibv_context *context,
						    struct ibv_rwq_ind_table_init_attr *attr)
{
	VB_NO_CANCELLATION;

	if (attr->comp_mask || !attr->ind_tbl)
		return vb_check_refuse_null("ibv_create_rwq_ind_table", EINVAL,
					    "it takes an ind_tbl, and comp_mask 0");

	struct ibv_rwq_ind_table *table = vb_ops(context)->create_indirection(context, attr);

	if (table)
		table->context = context;
	return table;
}

static int destroy_indirection(struct ibv_rwq_ind_table *table)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(table->context)->destroy_indirection(table));
}

void vb_install_ethernet_verbs(struct verbs_context *verbs)
{
	verbs->ibv_create_flow = create_flow;
	verbs->ibv_destroy_flow = destroy_flow;
	verbs->create_wq = create_wq;
	verbs->modify_wq = modify_wq;
	verbs->destroy_wq = destroy_wq;
	verbs->create_rwq_ind_table = create_indirection;
	verbs->destroy_rwq_ind_table = destroy_indirection;
}
