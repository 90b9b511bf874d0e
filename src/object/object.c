/* Creating, finding and destroying the records in an arena. */
#include "object/object.h"

#include <errno.h>

#include "base/explain.h"
#include "fabric/destroyed.h"
#include "object/key.h"

static const char *const kind_names[VB_KINDS] = {
	[VB_KIND_PD] = "PDs (max_pd)",
	[VB_KIND_MR] = "MRs (max_mr)",
	[VB_KIND_CQ] = "CQs (max_cq)",
	[VB_KIND_QP] = "QPs (max_qp)",
	[VB_KIND_SRQ] = "SRQs (max_srq)",
	[VB_KIND_AH] = "address handles (max_ah)",
	[VB_KIND_MEMBERSHIP] = "multicast attachments (max_total_mcast_qp_attach)",
	[VB_KIND_MW] = "memory windows (max_mw)",
	[VB_KIND_DM] = "pieces of device memory",
	[VB_KIND_XRCD] = "XRC domains",
	[VB_KIND_FLOW] = "flows",
	[VB_KIND_INDIRECTION] = "indirection tables",
};

enum vb_table vb_kind_table(enum vb_kind kind)
{
	switch (kind) {
	case VB_KIND_QP:
		return VB_TABLE_QP;
	case VB_KIND_MR:
	case VB_KIND_MW:
		return VB_TABLE_KEY;
	case VB_KIND_MEMBERSHIP:
	case VB_KIND_FLOW:
	case VB_KIND_XRCD:
		return VB_TABLE_LISTENER;
	default:
		return VB_TABLE_HANDLE;
	}
}

bool vb_quota_take(struct vb_arena *arena, enum vb_kind kind, uint32_t limit)
{
	if (atomic_fetch_add(&vb_context_record(arena)->counts[kind], 1) < limit)
		return true;
	vb_quota_return(arena, kind);
	return vb_refuse(false, "the device allows a context %u %s", limit, kind_names[kind]);
}

void vb_quota_return(struct vb_arena *arena, enum vb_kind kind)
{
	atomic_fetch_sub(&vb_context_record(arena)->counts[kind], 1);
}

void *vb_object_create(const struct vb_allocator *allocator, enum vb_kind kind, size_t size,
		       uint32_t limit)
{
	struct vb_arena *arena = allocator->arena;

	if (!vb_quota_take(arena, kind, limit))
		return NULL;

	struct vb_object *object = vb_heap_alloc(allocator, size);

	if (!object)
		goto return_quota;
	object->kind = kind;
	object->size = (uint16_t)size;
	object->owner = vb_self;
	object->serial = atomic_fetch_add(&vb_context_record(arena)->next_serial, 1) + 1;
	object->number = vb_number_take(vb_kind_table(kind), arena, object);
	if (object->number)
		return object;
	vb_heap_free(allocator, object, size);
return_quota:
	vb_quota_return(arena, kind);
	return NULL;
}

void vb_object_publish(struct vb_object *object)
{
	vb_number_publish(vb_kind_table(object->kind), object->number);
}

void *vb_object_find(struct vb_guard *guard, const struct vb_arena *arena, struct vb_handle handle)
{
	struct vb_object *object =
		vb_number_find_in(guard, vb_kind_table(handle.kind), handle.number, arena);

	if (!object || object->kind != handle.kind ||
	    (handle.serial && object->serial != handle.serial))
		return NULL;
	return object;
}

void *vb_object_acquire(const struct vb_arena *arena, struct vb_handle handle)
{
	struct vb_guard *guard = vb_guard_get();

	if (!guard)
		return NULL;

	unsigned depth = vb_guard_depth(guard);
	struct vb_object *object = vb_object_find(guard, arena, handle);
	uint64_t count = object ? atomic_load(&object->dependants) : VB_RETIRED;

	while (count != VB_RETIRED &&
	       !atomic_compare_exchange_weak(&object->dependants, &count, count + 1))
		;
	vb_guard_drop_to(guard, depth);
	return count == VB_RETIRED ? NULL : object;
}

void vb_object_release(struct vb_object *object)
{
	atomic_fetch_sub(&object->dependants, 1);
}

static void note_destruction(const struct vb_object *object, enum vb_table table)
{
	const struct vb_key_record *record = (const struct vb_key_record *)object;

	if (table == VB_TABLE_QP)
		vb_destroyed_note(table, object->number, 0, 0);
	else if (table == VB_TABLE_KEY && record->key)
		vb_destroyed_note(table, record->key, record->iova, record->length);
}

/* Counts at most `most`. */
static uint32_t count_keys(const struct vb_arena *arena, struct vb_handle handle,
			   uint64_t dependants, uint32_t most)
{
	uint32_t counted = (uint32_t)(dependants % VB_ONE_CHANGE / VB_ONE_KEY);

	return counted ? vb_keys_depending_on(arena, handle, VB_MIN(counted, most)) : 0;
}

bool vb_object_has_keys(const struct vb_arena *arena, const struct vb_object *object)
{
	return count_keys(arena, vb_handle_of(object), atomic_load(&object->dependants), 1);
}

int vb_object_retire(const struct vb_arena *arena, struct vb_handle handle,
		     struct vb_object **object)
{
	enum vb_table table = vb_kind_table(handle.kind);
	struct vb_guard *guard = vb_guard_get();
	uint64_t unneeded = 0; /* a value of `dependants` that we know to mean none */
	bool ours;

	if (!guard)
		return ENOMEM;
	for (;;) {
		uint64_t seen = unneeded;

		*object = vb_object_find(guard, arena, handle);
		ours = *object &&
		       atomic_compare_exchange_strong(&(*object)->dependants, &seen, VB_RETIRED);
		vb_guard_drop_all(guard);
		if (ours || !*object || seen == VB_RETIRED)
			break;

		uint32_t count =
			(uint32_t)(seen % VB_ONE_KEY) + count_keys(arena, handle, seen, UINT32_MAX);

		if (count)
			return vb_refuse(EBUSY, "other objects still hold %u reference%s to it",
					 count, count == 1 ? "" : "s");
		unneeded = seen;
	}
	if (ours)
		note_destruction(*object, table);
	/* Even if another began it, who may have been killed before getting this far. */
	if (*object) {
		vb_number_revoke(table, handle.number);
		vb_guard_wait(vb_number_name(table, handle.number));
	}
	return ours ? 0 : vb_refuse(ENOENT, "it has been destroyed already");
}

void vb_object_free(const struct vb_allocator *allocator, struct vb_object *object)
{
	enum vb_table table = vb_kind_table(object->kind);

	vb_slot_free(table, vb_number_slot(table, object->number));
	vb_quota_return(allocator->arena, object->kind);
	vb_heap_free(allocator, object, object->size);
}

void vb_object_signal(const struct vb_object *object, vb_address mailbox, enum ibv_event_type type)
{
	struct vb_event event = { object->number, object->serial, object->kind, type };

	vb_mailbox_post(mailbox, &event, sizeof(event));
}
