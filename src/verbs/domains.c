/* Protection, parent, thread and XRC domains. */
#include "verbs/verbs.h"

struct ibv_pd *vb_finish_pd(struct ibv_pd *pd, struct ibv_context *context)
{
	if (pd)
		pd->context = context;
	return pd;
}

VB_EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	VB_NO_CANCELLATION;

	return vb_finish_pd(vb_ops(context)->alloc_pd(context), context);
}

VB_EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(pd->context)->dealloc_pd(pd));
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attr)
{
	VB_NO_CANCELLATION;
	const uint32_t known =
		IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;

	if (attr->comp_mask & ~known)
		return vb_check_refuse_null("ibv_alloc_parent_domain", EOPNOTSUPP,
					    "comp_mask has an unknown bit");
	if (!attr->pd || attr->pd->context != context || (attr->td && attr->td->context != context))
		return vb_check_refuse_null("ibv_alloc_parent_domain", EINVAL,
					    "pd and td must be this context's");
	return vb_finish_pd(vb_ops(context)->alloc_parent_domain(context, attr), context);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	VB_NO_CANCELLATION;
	struct ibv_td *td = attr->comp_mask ? vb_check_refuse_null("ibv_alloc_td", EOPNOTSUPP,
								   "comp_mask must be 0")
					    : vb_ops(context)->alloc_td(context);

	if (td)
		td->context = context;
	return td;
}

static int dealloc_td(struct ibv_td *td)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(td->context)->dealloc_td(td));
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	VB_NO_CANCELLATION;

	if (attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS))
		return vb_check_refuse_null(
			"ibv_open_xrcd",
			attr->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED ? EOPNOTSUPP : EINVAL,
			"comp_mask must have FD and OFLAGS, and no more");

	struct ibv_xrcd *xrcd = vb_ops(context)->open_xrcd(context, attr);

	if (xrcd)
		xrcd->context = context;
	return xrcd;
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(xrcd->context)->close_xrcd(xrcd));
}

void vb_install_domain_verbs(struct verbs_context *verbs)
{
	verbs->alloc_parent_domain = alloc_parent_domain;
	verbs->alloc_td = alloc_td;
	verbs->dealloc_td = dealloc_td;
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
}
