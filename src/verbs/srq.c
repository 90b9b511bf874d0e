/* Shared receive queues. */
#include "verbs/verbs.h"

static struct ibv_srq *create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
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
	return vb_report(vb_ops(srq->context)->modify_srq(srq, srq_attr, srq_attr_mask));
}

VB_EXPORT int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
	return vb_report(vb_ops(srq->context)->query_srq(srq, srq_attr));
}

VB_EXPORT int ibv_destroy_srq(struct ibv_srq *srq)
{
	return vb_report(vb_ops(srq->context)->destroy_srq(srq));
}
