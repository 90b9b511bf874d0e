/* Completion queues and channels. */
#include "verbs/verbs.h"

VB_EXPORT struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	VB_NO_CANCELLATION;
	struct ibv_comp_channel *channel = vb_ops(context)->create_channel(context);

	if (channel)
		channel->context = context;
	return channel;
}

static int add_to_refcount(struct ibv_comp_channel *channel, int change)
{
	return __atomic_add_fetch(&channel->refcnt, change, __ATOMIC_SEQ_CST);
}

VB_EXPORT int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	VB_NO_CANCELLATION;

	if (vb_admit(VB_CALL_ibv_destroy_comp_channel, channel->context, channel))
		return errno;
	if (add_to_refcount(channel, 0))
		return vb_check_refuse("ibv_destroy_comp_channel", EBUSY,
				       "a CQ still uses the channel");
	vb_ops(channel->context)->destroy_channel(channel);
	return 0;
}

static struct ibv_cq_ex *create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
	VB_NO_CANCELLATION;

	if (attr->comp_vector >= (uint32_t)context->num_comp_vectors)
		return vb_check_refuse_null(
			"ibv_create_cq", EINVAL,
			"comp_vector must be below the context's num_comp_vectors");
	if (attr->channel && attr->channel->context != context)
		return vb_check_refuse_null("ibv_create_cq", EINVAL,
					    "the channel belongs to another context");

	struct ibv_cq_ex *cq = vb_ops(context)->create_cq(context, attr);

	if (!cq)
		return NULL;
	cq->context = context;
	cq->channel = attr->channel;
	cq->cq_context = attr->cq_context;
	pthread_mutex_init(&cq->mutex, NULL);
	pthread_cond_init(&cq->cond, NULL);
	if (cq->channel)
		add_to_refcount(cq->channel, 1);
	return cq;
}

VB_EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
				       struct ibv_comp_channel *channel, int comp_vector)
{
	struct ibv_cq_init_attr_ex attr = { .cqe = (uint32_t)cqe,
					    .cq_context = cq_context,
					    .channel = channel,
					    .comp_vector = (uint32_t)comp_vector };

	return ibv_cq_ex_to_cq(create_cq(context, &attr));
}

VB_EXPORT int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(cq->context)->resize_cq(cq, cqe));
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
	VB_NO_CANCELLATION;

	if (attr->attr_mask != IBV_CQ_ATTR_MODERATE)
		return vb_check_refuse("ibv_modify_cq", EOPNOTSUPP,
				       "attr_mask must be IBV_CQ_ATTR_MODERATE");
	return vb_set_errno(vb_ops(cq->context)->modify_cq(cq, &attr->moderate));
}

VB_EXPORT int ibv_destroy_cq(struct ibv_cq *cq)
{
	VB_NO_CANCELLATION;
	struct ibv_comp_channel *channel = cq->channel;
	int err = vb_ops(cq->context)->destroy_cq(cq);

	if (!err && channel)
		add_to_refcount(channel, -1);
	return vb_set_errno(err);
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context,
				      struct ibv_cq_init_attr_ex *given)
{
	struct ibv_cq_init_attr_ex attr = {
		.cqe = given->cqe,
		.cq_context = given->cq_context,
		.channel = given->channel,
		.comp_vector = given->comp_vector,
		.wc_flags = given->wc_flags,
		.comp_mask = given->comp_mask,
		.flags = VB_IF_MASKED(given, IBV_CQ_INIT_ATTR_MASK_FLAGS, flags),
		.parent_domain = VB_IF_MASKED(given, IBV_CQ_INIT_ATTR_MASK_PD, parent_domain),
	};

	if (attr.comp_mask & ~(uint32_t)(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD))
		return vb_check_refuse_null("ibv_create_cq_ex", EOPNOTSUPP,
					    "comp_mask has an unknown bit");
	if ((attr.comp_mask & IBV_CQ_INIT_ATTR_MASK_PD) && !attr.parent_domain)
		return vb_check_refuse_null("ibv_create_cq_ex", EINVAL,
					    "comp_mask names a NULL parent_domain");
	return create_cq(context, &attr);
}

void vb_install_cq_verbs(struct verbs_context *verbs, const struct vb_ops *ops)
{
	verbs->context.ops.poll_cq = ops->poll_cq;
	verbs->context.ops.req_notify_cq = ops->req_notify_cq;
	verbs->modify_cq = modify_cq;
	verbs->create_cq_ex = create_cq_ex;
}
