/* Forwards the verbs for CQs, SRQs, QPs and what steers to them, and for events. */
#include <string.h>

#include "real/context.h"
#include "real/refusals.h"

/* A queue is made with the exported verb, or with its extended twin in the context's table. */
enum creation_form {
	PLAIN,
	EXTENDED,
};

#define IF_MASKED(attr, bit, member) ((attr)->comp_mask & (bit) ? (attr)->member : 0)

/* clang-format off */
VB_FORWARD(struct ibv_comp_channel *, ibv_create_comp_channel, create_channel, context, NULL,
	   vb_fresh, (struct ibv_context *context), (context))
VB_FORWARD(int, ibv_resize_cq, resize_cq, cq->context, NULL, ,
	   (struct ibv_cq *cq, int cqe), (cq, cqe))
VB_FORWARD(int, ibv_modify_srq, modify_srq, srq->context, NULL, ,
	   (struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask),
	   (srq, srq_attr, srq_attr_mask))
VB_FORWARD(int, ibv_query_srq, query_srq, srq->context, NULL, ,
	   (struct ibv_srq *srq, struct ibv_srq_attr *srq_attr), (srq, srq_attr))
VB_FORWARD_DESTROYER(ibv_destroy_cq, destroy_cq, ibv_cq, cq)
VB_FORWARD_DESTROYER(ibv_destroy_srq, destroy_srq, ibv_srq, srq)
VB_FORWARD_DESTROYER(ibv_destroy_qp, destroy_qp, ibv_qp, qp)
VB_FORWARD_DESTROYER(ibv_destroy_ah, destroy_ah, ibv_ah, ah)

VB_FORWARD_ENTRY(int, get_srq_num, get_srq_num, srq->context, NULL, ,
		 (struct ibv_srq *srq, uint32_t *number), (srq, number))
VB_FORWARD_ENTRY(struct ibv_flow *, ibv_create_flow, create_flow, qp->context, NULL, vb_fresh,
		 (struct ibv_qp *qp, struct ibv_flow_attr *attr), (qp, attr))
VB_FORWARD_ENTRY(struct ibv_wq *, create_wq, create_wq, context, NULL, vb_fresh,
		 (struct ibv_context *context, struct ibv_wq_init_attr *attr), (context, attr))
VB_FORWARD_ENTRY(int, modify_wq, modify_wq, wq->context, NULL, ,
		 (struct ibv_wq *wq, struct ibv_wq_attr *attr), (wq, attr))
VB_FORWARD_ENTRY(struct ibv_rwq_ind_table *, create_rwq_ind_table, create_indirection, context,
		 NULL, vb_fresh,
		 (struct ibv_context *context, struct ibv_rwq_ind_table_init_attr *attr),
		 (context, attr))
VB_FORWARD_DESTROYER_ENTRY(ibv_destroy_flow, destroy_flow, ibv_flow)
VB_FORWARD_DESTROYER_ENTRY(destroy_wq, destroy_wq, ibv_wq)
VB_FORWARD_DESTROYER_ENTRY(destroy_rwq_ind_table, destroy_indirection, ibv_rwq_ind_table)

VB_EXPORT VB_ENTER(int, ibv_modify_qp, vb_system(ibv_modify_qp), modify_qp, qp->context, NULL,
		   (struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask),
		   (qp, attr, attr_mask))
VB_EXPORT VB_ENTER(struct ibv_ah *, ibv_create_ah, vb_system(ibv_create_ah), create_ah,
		   pd->context, NULL, (struct ibv_pd *pd, struct ibv_ah_attr *attr), (pd, attr))
static VB_ENTER(struct ibv_qp *, top_open_qp, vb_system_table(context)->open_qp, open_qp, context,
		NULL, (struct ibv_context *context, struct ibv_qp_open_attr *attr), (context, attr))
VB_BOTTOM(struct ibv_ah *, vb_system(ibv_create_ah), create_ah, vb_fresh,
	  (struct ibv_pd *pd, const struct ibv_ah_attr *attr), (pd, (struct ibv_ah_attr *)attr))
VB_BOTTOM(struct ibv_qp *, vb_system_table(context)->open_qp, open_qp, vb_fresh,
	  (struct ibv_context *context, const struct ibv_qp_open_attr *attr),
	  (context, (struct ibv_qp_open_attr *)attr))
	/* clang-format on */

	/* The system's would make the AH without our seeing it, in some builds. */
	VB_EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc,
						       struct ibv_grh *grh, uint8_t port_num)
{
	struct ibv_ah_attr attr;

	return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr)
		       ? NULL
		       : ibv_create_ah(pd, &attr);
}

static void bottom_destroy_channel(struct ibv_comp_channel *channel)
{
	VB_IN_SYSTEM;
	vb_passage->result = vb_system(ibv_destroy_comp_channel)(channel);
}

VB_EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	if (vb_real_admit(VB_CALL_ibv_destroy_comp_channel, channel->context))
		return errno;
	/* The layers take this destruction for sure, and the system refuses it under a CQ. */
	if (!vb_is_layered(channel->context) || __atomic_load_n(&channel->refcnt, __ATOMIC_RELAXED))
		return vb_system(ibv_destroy_comp_channel)(channel);
	VB_PASSAGE(.destroys = channel);
	vb_ops(channel->context)->destroy_channel(channel);
	return passage.result;
}

/* The two calls that wait have no passage, as a signal or a cancellation may end them. */
static int bottom_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq)
{
	void *cq_context;

	if (!vb_system(ibv_get_cq_event)(channel, cq, &cq_context))
		return 0;
	return errno ? errno : EIO;
}

static int bottom_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	if (!vb_system(ibv_get_async_event)(context, event))
		return 0;
	return errno ? errno : EIO;
}

static int minus_one_on_error(int err)
{
	if (err)
		errno = err;
	return err ? -1 : 0;
}

VB_EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq,
			       void **cq_context)
{
	if (!vb_is_layered(channel->context))
		return vb_system(ibv_get_cq_event)(channel, cq, cq_context);

	int err = vb_ops(channel->context)->get_cq_event(channel, cq);

	if (!err)
		*cq_context = (*cq)->cq_context;
	return minus_one_on_error(err);
}

VB_EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return vb_is_layered(context)
		       ? minus_one_on_error(vb_ops(context)->get_async_event(context, event))
		       : vb_system(ibv_get_async_event)(context, event);
}

bool vb_real_is_plain_cq(const struct ibv_cq_ex *cq VB_UNUSED)
{
	return vb_passage->form == PLAIN;
}

static struct ibv_cq_ex *call_create_cq(struct ibv_context *context,
					const struct ibv_cq_init_attr_ex *attr)
{
	VB_IN_SYSTEM;
	if (vb_passage->form == PLAIN)
		return (struct ibv_cq_ex *)vb_system(ibv_create_cq)(context, (int)attr->cqe,
								    attr->cq_context, attr->channel,
								    (int)attr->comp_vector);

	struct ibv_cq_init_attr_ex *given = vb_passage->given;
	struct ibv_cq_init_attr_ex wider = *attr;

	if (vb_ops(context)->poll_cq == vb_system_table(context)->context.ops.poll_cq)
		return vb_system_table(context)->create_cq_ex(context, given);
	/* A layer that watches completions reads these, and a provider fills only what is asked. */
	wider.wc_flags |= IBV_WC_EX_WITH_BYTE_LEN | IBV_WC_EX_WITH_QP_NUM;
	return vb_system_table(context)->create_cq_ex(context, &wider);
}

static struct ibv_cq_ex *bottom_create_cq(struct ibv_context *context,
					  const struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *cq = call_create_cq(context, attr);

	if (!cq)
		vb_real_explain_queue("ibv_create_cq");
	return vb_fresh(cq);
}

VB_EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				       struct ibv_comp_channel *channel, int comp_vector)
{
	const struct ibv_cq_init_attr_ex attr = { .cqe = (uint32_t)cqe,
						  .cq_context = cq_context,
						  .channel = channel,
						  .comp_vector = (uint32_t)comp_vector };

	if (!vb_is_layered(context))
		return vb_system(ibv_create_cq)(context, cqe, cq_context, channel, comp_vector);
	VB_PASSAGE(.form = PLAIN);
	return ibv_cq_ex_to_cq(vb_ops(context)->create_cq(context, &attr));
}

static struct ibv_cq_ex *top_create_cq(struct ibv_context *context,
				       struct ibv_cq_init_attr_ex *given)
{
	struct ibv_cq_init_attr_ex attr = {
		.flags = IF_MASKED(given, IBV_CQ_INIT_ATTR_MASK_FLAGS, flags),
		.parent_domain = IF_MASKED(given, IBV_CQ_INIT_ATTR_MASK_PD, parent_domain),
	};

	if (!vb_is_layered(context))
		return vb_system_table(context)->create_cq_ex(context, given);
	memcpy(&attr, given, offsetof(struct ibv_cq_init_attr_ex, flags));
	VB_PASSAGE(.form = EXTENDED, .given = given);
	return vb_ops(context)->create_cq(context, &attr);
}

static int bottom_modify_cq(struct ibv_cq *cq, const struct ibv_moderate_cq *moderation VB_UNUSED)
{
	VB_IN_SYSTEM;
	return vb_system_table(cq->context)->modify_cq(cq, vb_passage->given);
}

static int top_modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	VB_PASSAGE(.given = attr);
	return vb_ops(cq->context)->modify_cq(cq, &attr->moderate);
}

static struct ibv_srq *call_create_srq(struct ibv_context *context, struct ibv_pd *pd)
{
	VB_IN_SYSTEM;
	return vb_passage->form == PLAIN
		       ? vb_system(ibv_create_srq)(pd, vb_passage->given)
		       : vb_system_table(context)->create_srq_ex(context, vb_passage->given);
}

static struct ibv_srq *bottom_create_srq(struct ibv_context *context,
					 struct ibv_srq_init_attr_ex *attr)
{
	struct ibv_srq *srq = call_create_srq(context, attr->pd);

	if (!srq)
		vb_real_explain_queue("ibv_create_srq");
	/* The extended attributes begin as the plain ones do. */
	attr->attr = ((const struct ibv_srq_init_attr *)vb_passage->given)->attr;
	return vb_fresh(srq);
}

VB_EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	struct ibv_srq_init_attr_ex attr = { .srq_context = srq_init_attr->srq_context,
					     .attr = srq_init_attr->attr,
					     .comp_mask = IBV_SRQ_INIT_ATTR_PD,
					     .pd = pd };

	if (!vb_is_layered(pd->context))
		return vb_system(ibv_create_srq)(pd, srq_init_attr);
	VB_PASSAGE(.form = PLAIN, .given = srq_init_attr);
	return vb_ops(pd->context)->create_srq(pd->context, &attr);
}

static struct ibv_srq *top_create_srq(struct ibv_context *context,
				      struct ibv_srq_init_attr_ex *given)
{
	struct ibv_srq_init_attr_ex attr = {
		.srq_context = given->srq_context,
		.attr = given->attr,
		.comp_mask = given->comp_mask,
		.srq_type = IF_MASKED(given, IBV_SRQ_INIT_ATTR_TYPE, srq_type),
		.pd = IF_MASKED(given, IBV_SRQ_INIT_ATTR_PD, pd),
		.xrcd = IF_MASKED(given, IBV_SRQ_INIT_ATTR_XRCD, xrcd),
		.cq = IF_MASKED(given, IBV_SRQ_INIT_ATTR_CQ, cq),
	};

	if (!vb_is_layered(context))
		return vb_system_table(context)->create_srq_ex(context, given);
	VB_PASSAGE(.form = EXTENDED, .given = given);
	return vb_ops(context)->create_srq(context, &attr);
}

static struct ibv_qp *call_create_qp(struct ibv_context *context,
				     const struct ibv_qp_init_attr_ex *attr)
{
	VB_IN_SYSTEM;
	if (vb_passage->form == PLAIN)
		return vb_system(ibv_create_qp)(attr->pd, vb_passage->given);

	struct ibv_qp_init_attr_ex *given = vb_passage->given;

	if (!(given->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
		return vb_system_table(context)->create_qp_ex(context, given);

	/* A layer may need a builder that the program does not. */
	uint64_t wanted = given->send_ops_flags;

	given->send_ops_flags = attr->send_ops_flags;

	struct ibv_qp *qp = vb_system_table(context)->create_qp_ex(context, given);

	given->send_ops_flags = wanted;
	return qp;
}

static struct ibv_qp *bottom_create_qp(struct ibv_context *context,
				       struct ibv_qp_init_attr_ex *attr)
{
	struct ibv_qp *qp = call_create_qp(context, attr);

	if (!qp)
		vb_real_explain_queue("ibv_create_qp");
	/* The extended attributes begin as the plain ones do. */
	attr->cap = ((const struct ibv_qp_init_attr *)vb_passage->given)->cap;
	return vb_fresh(qp);
}

VB_EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_init_attr_ex attr = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };

	if (!vb_is_layered(pd->context))
		return vb_system(ibv_create_qp)(pd, qp_init_attr);
	memcpy(&attr, qp_init_attr, offsetof(struct ibv_qp_init_attr_ex, comp_mask));
	VB_PASSAGE(.form = PLAIN, .given = qp_init_attr);
	return vb_ops(pd->context)->create_qp(pd->context, &attr);
}

static struct ibv_qp *top_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *given)
{
	struct ibv_qp_init_attr_ex attr = {
		.pd = IF_MASKED(given, IBV_QP_INIT_ATTR_PD, pd),
		.xrcd = IF_MASKED(given, IBV_QP_INIT_ATTR_XRCD, xrcd),
		.rwq_ind_tbl = IF_MASKED(given, IBV_QP_INIT_ATTR_IND_TABLE, rwq_ind_tbl),
		.send_ops_flags = IF_MASKED(given, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, send_ops_flags),
	};

	if (!vb_is_layered(context))
		return vb_system_table(context)->create_qp_ex(context, given);
	memcpy(&attr, given, offsetof(struct ibv_qp_init_attr_ex, pd));
	/* The device ignores these, so they may be anything. */
	if (attr.qp_type == IBV_QPT_XRC_RECV) {
		attr.send_cq = attr.recv_cq = NULL;
		attr.srq = NULL;
	}
	VB_PASSAGE(.form = EXTENDED, .given = given);
	return vb_ops(context)->create_qp(context, &attr);
}

static int call_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	VB_IN_SYSTEM;
	return vb_system(ibv_modify_qp)(qp, attr, mask);
}

static int bottom_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	int err = call_modify_qp(qp, attr, mask);

	if (err)
		vb_real_explain_modification(qp, attr, mask, err);
	return err;
}

static int bottom_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr,
			   struct ibv_qp_init_attr *init)
{
	VB_IN_SYSTEM;
	return vb_system(ibv_query_qp)(qp, attr, vb_passage->number, init);
}

VB_EXPORT int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
			   struct ibv_qp_init_attr *init_attr)
{
	if (!vb_is_layered(qp->context))
		return vb_system(ibv_query_qp)(qp, attr, attr_mask, init_attr);
	VB_PASSAGE(.number = attr_mask);
	return vb_ops(qp->context)->query_qp(qp, attr, init_attr);
}

#define MULTICAST(verb, op)                                                           \
	static int bottom_##op(struct ibv_qp *qp, const union ibv_gid *gid)           \
	{                                                                             \
		VB_IN_SYSTEM;                                                         \
		return vb_system(verb)(qp, gid, (uint16_t)vb_passage->number);        \
	}                                                                             \
	VB_EXPORT int verb(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid) \
	{                                                                             \
		if (!vb_is_layered(qp->context))                                      \
			return vb_system(verb)(qp, gid, lid);                         \
		VB_PASSAGE(.number = lid);                                            \
		return vb_ops(qp->context)->op(qp, gid);                              \
	}

MULTICAST(ibv_attach_mcast, attach_mcast)
MULTICAST(ibv_detach_mcast, detach_mcast)

void vb_real_bottom_of_queues(struct ibv_context *context, struct vb_ops *ops)
{
	ops->get_async_event = bottom_get_async_event;
	ops->create_channel = bottom_create_channel;
	ops->destroy_channel = bottom_destroy_channel;
	ops->get_cq_event = bottom_get_cq_event;
	ops->create_cq = bottom_create_cq;
	ops->resize_cq = bottom_resize_cq;
	ops->modify_cq = bottom_modify_cq;
	ops->destroy_cq = bottom_destroy_cq;
	ops->create_srq = bottom_create_srq;
	ops->modify_srq = bottom_modify_srq;
	ops->query_srq = bottom_query_srq;
	ops->destroy_srq = bottom_destroy_srq;
	ops->get_srq_num = bottom_get_srq_num;
	ops->create_qp = bottom_create_qp;
	ops->open_qp = bottom_open_qp;
	ops->qp_to_qp_ex = vb_system(ibv_qp_to_qp_ex);
	ops->modify_qp = bottom_modify_qp;
	ops->query_qp = bottom_query_qp;
	ops->destroy_qp = bottom_destroy_qp;
	ops->create_ah = bottom_create_ah;
	ops->destroy_ah = bottom_destroy_ah;
	ops->attach_mcast = bottom_attach_mcast;
	ops->detach_mcast = bottom_detach_mcast;
	ops->create_flow = bottom_create_flow;
	ops->destroy_flow = bottom_destroy_flow;
	ops->create_wq = bottom_create_wq;
	ops->modify_wq = bottom_modify_wq;
	ops->destroy_wq = bottom_destroy_wq;
	ops->create_indirection = bottom_create_indirection;
	ops->destroy_indirection = bottom_destroy_indirection;

	/* With no layer on, these come out at the top of the chain, and so cost nothing. */
	ops->poll_cq = context->ops.poll_cq;
	ops->req_notify_cq = context->ops.req_notify_cq;
	ops->post_send = context->ops.post_send;
	ops->post_recv = context->ops.post_recv;
	ops->post_srq_recv = context->ops.post_srq_recv;
	ops->post_srq_ops = vb_system_table(context)->post_srq_ops;
}

void vb_real_replace_queue_verbs(struct ibv_context *opened)
{
	const struct vb_ops *top = vb_ops(opened);

	VB_REPLACE(opened, create_cq_ex, top_create_cq);
	VB_REPLACE(opened, modify_cq, top_modify_cq);
	VB_REPLACE(opened, create_srq_ex, top_create_srq);
	VB_REPLACE(opened, get_srq_num, top_get_srq_num);
	VB_REPLACE(opened, create_qp_ex, top_create_qp);
	VB_REPLACE(opened, open_qp, top_open_qp);
	VB_REPLACE(opened, ibv_create_flow, top_create_flow);
	VB_REPLACE(opened, ibv_destroy_flow, top_destroy_flow);
	VB_REPLACE(opened, create_wq, top_create_wq);
	VB_REPLACE(opened, modify_wq, top_modify_wq);
	VB_REPLACE(opened, destroy_wq, top_destroy_wq);
	VB_REPLACE(opened, create_rwq_ind_table, top_create_indirection);
	VB_REPLACE(opened, destroy_rwq_ind_table, top_destroy_indirection);

	VB_REPLACE(opened, context.ops.poll_cq, top->poll_cq);
	VB_REPLACE(opened, context.ops.req_notify_cq, top->req_notify_cq);
	VB_REPLACE(opened, context.ops.post_send, top->post_send);
	VB_REPLACE(opened, context.ops.post_recv, top->post_recv);
	VB_REPLACE(opened, context.ops.post_srq_recv, top->post_srq_recv);
	VB_REPLACE(opened, post_srq_ops, top->post_srq_ops);
}
