#include "provider/mr.h"

#include <unistd.h>

#include "base/random.h"
#include "provider/pd.h"

enum {
	KNOWN_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
		       IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |
		       IBV_ACCESS_ON_DEMAND | IBV_ACCESS_HUGETLB,
};

static int check_registration(uintptr_t address, size_t length, uint64_t iova, unsigned access)
{
	if (access & ~(unsigned)KNOWN_ACCESS)
		return EINVAL;
	if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
	    !(access & IBV_ACCESS_LOCAL_WRITE))
		return EINVAL;
	if (access & IBV_ACCESS_ON_DEMAND)
		return EOPNOTSUPP;
	/* A NIC translates whole pages, so the kernel wants both at the same offset in one. */
	if (!length || address + length < address || iova + length - 1 < iova ||
	    (address ^ iova) % (uintptr_t)getpagesize())
		return EINVAL;
	return 0;
}

void vb_mr_release_memory(struct vb_mr_record *record)
{
	/* A process may have died halfway through registering. */
	if (atomic_exchange(&record->key.key, 0))
		vb_region_deregister(&record->region);
}

static void publish(struct vb_soft_mr *mr, struct vb_key_record *record)
{
	uint32_t key = vb_key_make(record->object.number, vb_random() % UINT8_MAX + 1);

	atomic_store(&record->key, key);
	mr->verbs.handle = record->object.number;
	mr->verbs.lkey = mr->verbs.rkey = key;
	vb_object_publish(&record->object);
}

static void free_record(const struct vb_allocator *allocator, struct vb_mr_record *record)
{
	vb_mr_release_memory(record);
	if (record->key.pd)
		vb_pd_release(allocator->arena, record->key.pd);
	vb_object_free(allocator, &record->key.object);
}

struct ibv_mr *vb_reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			 unsigned access)
{
	int err = check_registration((uintptr_t)address, length, iova, access);
	struct vb_soft_mr *mr = err ? vb_null(err) : vb_proxy_alloc(pd->context, sizeof(*mr));

	if (!mr)
		return NULL;

	struct vb_mr_record *record =
		vb_proxy_create_record(&mr->proxy, VB_KIND_MR, sizeof(*record));

	if (!record)
		return vb_proxy_fail(&mr->proxy, ENOMEM);
	record->key.pd = vb_pd_acquire(pd);
	record->key.access = access;
	record->key.iova = access & IBV_ACCESS_ZERO_BASED ? 0 : iova;
	record->key.length = length;
	err = !record->key.pd ? EINVAL
			      : vb_region_register(
					&record->region, address, length,
					access & IBV_ACCESS_LOCAL_WRITE ? VB_REGION_WRITABLE : 0);
	if (err) {
		free_record(&mr->proxy.context->allocator, record);
		return vb_proxy_fail(&mr->proxy, err);
	}
	publish(mr, &record->key);
	return &mr->verbs;
}

int vb_dereg_mr(struct ibv_mr *mr)
{
	struct vb_proxy *proxy = &vb_soft_mr(mr)->proxy;
	struct vb_object *record;
	int err = vb_proxy_retire(proxy, &record);

	if (err)
		return err;
	free_record(&proxy->context->allocator, (struct vb_mr_record *)record);
	vb_proxy_free(proxy);
	return 0;
}
