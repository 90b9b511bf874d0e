/* Shared receive queues. */
#include "verbs/verbs.h"

static struct ibv_srq *create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	VB_NO_CANCELLATION;
	struct ibv_srq *srq = vb_ops(context)->create_srq(context, attr);

	if (!srq)
		return NULL;
	srq->context = context;
	srq->srq_context = attr->srq_context;
	srq->pd = attr->pd;
	pthread_mutex_init(&srq->mutex, NULL);
	pthread_cond_init(&srq->cond, NULL);
	return srq;
}

VB_EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	struct ibv_srq_init_attr_ex attr = { .srq_context = srq_init_attr->srq_context,
					     .attr = srq_init_attr->attr,
					     .comp_mask = IBV_SRQ_INIT_ATTR_PD,
					     .pd = pd };
	struct ibv_srq *srq = create_srq(pd->context, &attr);

	srq_init_attr->attr = attr.attr;
	return srq;
}

VB_EXPORT int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(srq->context)->modify_srq(srq, srq_attr, srq_attr_mask));
}

VB_EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(srq->context)->query_srq(srq, srq_attr));
}

VB_EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(srq->context)->destroy_srq(srq));
}

static bool is_consistent(const struct ibv_context *context,
			  const struct ibv_srq_init_attr_ex *attr)
{
	bool has_tag_limits = attr->comp_mask & IBV_SRQ_INIT_ATTR_TM;

	if (!attr->pd || attr->pd->context != context ||
	    has_tag_limits != (attr->srq_type == IBV_SRQT_TM))
		return false;
	if (attr->srq_type == IBV_SRQT_BASIC)
		return true;
	if (!attr->cq || attr->cq->context != context)
		return false;
	return has_tag_limits ||
	       (attr->srq_type == IBV_SRQT_XRC && attr->xrcd && attr->xrcd->context == context);
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context,
				     struct ibv_srq_init_attr_ex *given)
{
	struct ibv_srq_init_attr_ex attr = {
		.srq_context = given->srq_context,
		.attr = given->attr,
		.comp_mask = given->comp_mask,
		.srq_type = VB_IF_MASKED(given, IBV_SRQ_INIT_ATTR_TYPE, srq_type),
		.pd = VB_IF_MASKED(given, IBV_SRQ_INIT_ATTR_PD, pd),
		.xrcd = VB_IF_MASKED(given, IBV_SRQ_INIT_ATTR_XRCD, xrcd),
		.cq = VB_IF_MASKED(given, IBV_SRQ_INIT_ATTR_CQ, cq),
	};

	if (attr.comp_mask >= IBV_SRQ_INIT_ATTR_RESERVED)
		return vb_check_refuse_null("ibv_create_srq_ex", EOPNOTSUPP,
					    "comp_mask has an unknown bit");
	if (attr.comp_mask & IBV_SRQ_INIT_ATTR_TM)
		attr.tm_cap = given->tm_cap;

	struct ibv_srq *srq = is_consistent(context, &attr)
				      ? create_srq(context, &attr)
				      : vb_check_refuse_null("ibv_create_srq_ex", EINVAL,
							     "comp_mask must name just what this "
							     "srq_type needs, all of this context");

	given->attr = attr.attr;
	return srq;
}

void vb_install_srq_verbs(struct verbs_context *verbs, const struct vb_ops *ops)
{
	verbs->context.ops.post_srq_recv = ops->post_srq_recv;
	verbs->create_srq_ex = create_srq_ex;
	verbs->get_srq_num = ops->get_srq_num;
	verbs->post_srq_ops = ops->post_srq_ops;
}
