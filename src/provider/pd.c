#include "provider/pd.h"

uint32_t vb_pd_acquire(struct ibv_pd *pd)
{
	const struct vb_object *record = vb_proxy_acquire(&vb_soft_pd(pd)->proxy);

	return record ? record->number : 0;
}

struct ibv_pd *vb_alloc_pd(struct ibv_context *context)
{
	struct vb_soft_pd *pd = vb_proxy_alloc(context, sizeof(*pd));

	if (!pd)
		return NULL;

	struct vb_object *record = vb_proxy_create_record(&pd->proxy, VB_KIND_PD, sizeof(*record));

	if (!record)
		return vb_proxy_fail(&pd->proxy, ENOMEM);
	pd->verbs.handle = record->number;
	vb_object_publish(record);
	return &pd->verbs;
}

int vb_dealloc_pd(struct ibv_pd *pd)
{
	struct vb_proxy *proxy = &vb_soft_pd(pd)->proxy;
	struct vb_object *record;
	int err = vb_proxy_retire(proxy, &record);

	if (err)
		return err;
	vb_object_free(&proxy->context->allocator, record);
	vb_proxy_free(proxy);
	return 0;
}
