/* Allocates and imports protection domains, and makes parent and thread domains. */
#include "provider/control/pd.h"

#include "base/biased_lock.h"
#include "base/explain.h"

uint32_t vb_pd_acquire(struct ibv_pd *pd, struct vb_proxy *user)
{
	const struct vb_object *record = vb_proxy_acquire(&vb_soft_pd(pd)->proxy);

	if (record && user && vb_soft_pd(pd)->is_parent_domain)
		vb_proxy_set_domain(user, &vb_soft_pd(pd)->proxy);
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

bool vb_pd_is_unused(struct ibv_pd *pd)
{
	const struct vb_proxy *proxy = &vb_soft_pd(pd)->proxy;
	struct vb_object *record = vb_proxy_is_inherited(proxy) ? NULL : vb_proxy_acquire(proxy);
	bool unused = record && atomic_load(&record->dependants) == 1;

	if (record)
		vb_object_release(record);
	return unused;
}

int vb_dealloc_pd(struct ibv_pd *pd)
{
	struct vb_proxy *proxy = &vb_soft_pd(pd)->proxy;
	struct vb_object *record;

	if (proxy->users)
		return vb_refuse(EBUSY, "objects made in this parent domain still exist");
	if (vb_soft_pd(pd)->is_parent_domain) {
		vb_proxy_discard(proxy);
		return 0;
	}

	int err = vb_proxy_retire(proxy, &record);

	if (err)
		return err;
	vb_object_free(&proxy->context->allocator, record);
	vb_proxy_free(proxy);
	return 0;
}

struct ibv_pd *vb_import_pd(struct ibv_context *context, uint32_t handle)
{
	struct vb_soft_pd *pd = vb_proxy_import(context, sizeof(*pd), VB_KIND_PD, handle);

	if (!pd)
		return NULL;
	pd->verbs.handle = handle;
	return &pd->verbs;
}

void vb_unimport_pd(struct ibv_pd *pd)
{
	if (!vb_soft_pd(pd)->is_parent_domain)
		vb_proxy_free(&vb_soft_pd(pd)->proxy);
}

static void discard_parent_domain(struct vb_proxy *proxy)
{
	if (!vb_proxy_is_inherited(proxy))
		vb_pd_release(proxy->context->allocator.arena, proxy->handle.number);
}

/* Queues have to be in the fabric's shared memory, so the program's allocators are never called. */
struct ibv_pd *vb_alloc_parent_domain(struct ibv_context *context,
				      const struct ibv_parent_domain_init_attr *attr)
{
	struct vb_soft_pd *pd = vb_soft_pd(attr->pd)->is_parent_domain
					? vb_null(vb_refuse(EINVAL, "pd is a parent domain itself"))
					: vb_proxy_alloc(context, sizeof(*pd));

	if (!pd)
		return NULL;
	if (!vb_pd_acquire(attr->pd, NULL))
		return vb_proxy_fail(&pd->proxy, EINVAL);
	pd->proxy.handle = vb_soft_pd(attr->pd)->proxy.handle;
	pd->proxy.discard = discard_parent_domain;
	pd->is_parent_domain = true;
	pd->verbs.handle = attr->pd->handle;
	if (attr->td)
		vb_proxy_set_domain(&pd->proxy,
				    &vb_container_of(attr->td, struct vb_soft_td, verbs)->proxy);
	return &pd->verbs;
}

/* A thread domain lets a device drop its locks. Ours stay, but favour their usual thread. */
struct ibv_td *vb_alloc_td(struct ibv_context *context)
{
	struct vb_soft_td *td = vb_proxy_alloc(context, sizeof(*td));

	/* The program says that one thread will post, so the wait is worth it. */
	vb_biased_locks_enable();
	return td ? &td->verbs : NULL;
}

int vb_dealloc_td(struct ibv_td *verbs)
{
	struct vb_soft_td *td = vb_container_of(verbs, struct vb_soft_td, verbs);

	if (td->proxy.users)
		return vb_refuse(EBUSY, "a parent domain still uses it");
	vb_proxy_free(&td->proxy);
	return 0;
}
