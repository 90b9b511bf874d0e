/* Allocates, imports and copies device memory. */
#include "provider/control/dm.h"

#include "base/explain.h"
#include "object/key.h"
#include "provider/device/limits.h"

/* A card's memory is reached a word at a time. */
enum {
	WORD = 4
};

static int copy(struct ibv_dm *dm, uint64_t offset, void *host, size_t length, bool to_device)
{
	struct vb_arena *arena = vb_arena_of(dm->context);
	struct vb_guard *guard = vb_guard_get();

	if (!guard)
		return ENOMEM;

	const struct vb_dm_record *record =
		vb_object_find(guard, arena, vb_soft_dm(dm)->proxy.handle);
	int err = 0;

	if (!record)
		err = vb_refuse(ENOENT, "it has been freed already");
	else if (offset > record->length || length > record->length - offset)
		err = vb_refuse(EFAULT, "the range ends past the DM's %u bytes", record->length);
	else if ((offset | length) % WORD)
		err = vb_refuse(EINVAL, "offset and length must be multiples of %d", WORD);
	if (!err && length) {
		char *device = (char *)vb_arena_at(arena, record->bytes) + offset;

		memcpy(to_device ? device : host, to_device ? host : device, length);
	}
	vb_guard_drop_all(guard);
	return err;
}

static int copy_to_device(struct ibv_dm *dm, uint64_t offset, const void *host, size_t length)
{
	return copy(dm, offset, (void *)host, length, true);
}

static int copy_from_device(void *host, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	return copy(dm, offset, host, length, false);
}

static struct ibv_dm *finish(struct vb_soft_dm *dm)
{
	dm->verbs.memcpy_to_dm = copy_to_device;
	dm->verbs.memcpy_from_dm = copy_from_device;
	dm->verbs.comp_mask = IBV_DM_MASK_HANDLE;
	dm->verbs.handle = dm->proxy.handle.number;
	return &dm->verbs;
}

static void free_record(const struct vb_allocator *allocator, struct vb_dm_record *record)
{
	if (record->bytes)
		vb_heap_free(allocator, vb_arena_at(allocator->arena, record->bytes),
			     record->length);
	atomic_fetch_sub(&vb_context_record(allocator->arena)->device_memory, record->length);
	vb_object_free(allocator, &record->object);
}

struct ibv_dm *vb_alloc_dm(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr)
{
	/* Programs see only offsets from the start, and a block starts on a cache line. */
	bool valid = attr->length && attr->length <= vb_limits.device_memory &&
		     attr->log_align_req < 32 &&
		     UINT32_C(1) << attr->log_align_req <= vb_limits.device_memory;
	struct vb_soft_dm *dm =
		valid ? vb_proxy_alloc(context, sizeof(*dm))
		      : vb_null(vb_refuse(EINVAL, "length and alignment must be 1 to %ju bytes",
					  (uintmax_t)vb_limits.device_memory));

	if (!dm)
		return NULL;

	const struct vb_allocator *allocator = &dm->proxy.context->allocator;
	struct vb_dm_record *record =
		vb_proxy_create_record(&dm->proxy, VB_KIND_DM, sizeof(*record));

	if (!record)
		return vb_proxy_fail(&dm->proxy, ENOMEM);
	record->length = (uint32_t)attr->length;

	uint64_t used = atomic_fetch_add(&vb_context_record(allocator->arena)->device_memory,
					 record->length);
	void *bytes = used + record->length <= vb_limits.device_memory
			      ? vb_heap_alloc(allocator, record->length)
			      : NULL;

	if (!bytes) {
		free_record(allocator, record);
		return vb_proxy_fail(
			&dm->proxy,
			vb_refuse(ENOMEM, "%ju bytes of device memory are in use, of %ju",
				  (uintmax_t)used, (uintmax_t)vb_limits.device_memory));
	}
	record->bytes = vb_arena_ref(allocator->arena, bytes);
	vb_object_publish(&record->object);
	return finish(dm);
}

int vb_free_dm(struct ibv_dm *dm)
{
	struct vb_proxy *proxy = &vb_soft_dm(dm)->proxy;
	struct vb_object *record;
	int err = vb_proxy_retire(proxy, &record);

	if (err)
		return err;
	free_record(&proxy->context->allocator, (struct vb_dm_record *)record);
	vb_proxy_free(proxy);
	return 0;
}

struct ibv_dm *vb_import_dm(struct ibv_context *context, uint32_t handle)
{
	struct vb_soft_dm *dm = vb_proxy_import(context, sizeof(*dm), VB_KIND_DM, handle);

	return dm ? finish(dm) : NULL;
}

void vb_unimport_dm(struct ibv_dm *dm)
{
	vb_proxy_free(&vb_soft_dm(dm)->proxy);
}
