/* Creating and destroying DAT objects, and the table that makes any handle safe to check. */
#include "dat/object.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "dat/ia.h"

enum {
	MOST_SLOTS = 1 << 22,
	/* A freed handle stays invalid until this many others have been freed. */
	QUARANTINE = 4096,
};

/*
 * A handle points at a slot. libdat2 reads `provider` through any handle that it is given, so slots
 * are never unmapped and a freed one keeps that word.
 */
struct slot {
	const DAT_PROVIDER *provider;
	/*
	 * The object's address. In a free slot it is odd: twice the next free slot's index, plus 1.
	 */
	uintptr_t content;
};

static struct slot *slots;
static size_t slots_used, free_count, oldest_free, newest_free;

static struct slot *take_slot(void)
{
	if (free_count > QUARANTINE) {
		struct slot *slot = &slots[oldest_free];

		oldest_free = slot->content / 2;
		free_count--;
		return slot;
	}
	if (!slots) {
		void *memory = mmap(NULL, MOST_SLOTS * sizeof(*slots), PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

		if (memory == MAP_FAILED)
			return NULL;
		madvise(memory, MOST_SLOTS * sizeof(*slots), MADV_NOHUGEPAGE);
		slots = memory;
	}
	return slots_used < MOST_SLOTS ? &slots[slots_used++] : NULL;
}

static void return_slot(struct slot *slot)
{
	size_t index = (size_t)(slot - slots);

	slot->content = 1;
	if (free_count++)
		slots[newest_free].content = 2 * index + 1;
	else
		oldest_free = index;
	newest_free = index;
}

struct vb_object *vb_object_of(DAT_HANDLE handle)
{
	uintptr_t offset = (uintptr_t)handle - (uintptr_t)slots;

	if (offset % sizeof(*slots) || offset / sizeof(*slots) >= slots_used)
		return NULL;

	uintptr_t content = slots[offset / sizeof(*slots)].content;

	return content % 2 ? NULL : (struct vb_object *)content;
}

void vb_object_set_provider(struct vb_object *object, const DAT_PROVIDER *provider)
{
	((struct slot *)object->handle)->provider = provider;
}

void *vb_object_create(struct vb_ia *ia, DAT_HANDLE_TYPE type, size_t size,
		       void (*release)(struct vb_object *object))
{
	struct vb_object *object = calloc(1, size);
	struct slot *slot = object ? take_slot() : NULL;

	if (!slot) {
		free(object);
		return NULL;
	}
	slot->content = (uintptr_t)object;
	*object = (struct vb_object){ .handle = slot, .type = type, .ia = ia, .release = release };
	if (ia) {
		slot->provider = ((struct slot *)ia->object.handle)->provider;
		vb_list_append(&ia->objects[type], &object->node);
	}
	return object;
}

void vb_object_destroy(struct vb_object *object)
{
	return_slot(object->handle);
	if (vb_list_linked(&object->node))
		vb_list_remove(&object->node);
	object->release(object);
	free(object);
}

DAT_RETURN vb_object_abandon(struct vb_object *object, DAT_RETURN why)
{
	vb_object_destroy(object);
	return why;
}

/* libdat2 exports this, though its headers leave it out. */
DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE handle, DAT_IA_HANDLE *providers_handle);

/* libdat2 hands the consumer a small number in place of our handle, but accepts either. */
DAT_IA_HANDLE vb_ia_public_handle(const struct vb_ia *ia)
{
	const uintptr_t most_numbers = 4096;
	DAT_IA_HANDLE found;

	for (uintptr_t number = 1; number < most_numbers; number++) {
		if (!dats_get_ia_handle((DAT_IA_HANDLE)number, &found) &&
		    found == ia->object.handle)
			return (DAT_IA_HANDLE)number;
	}
	return ia->object.handle;
}

void vb_count_free(const struct vb_object *object)
{
	static const DAT_IA_COUNTERS by_type[DAT_HANDLE_TYPE_EXTENSION_BASE] = {
		[DAT_HANDLE_TYPE_EP] = DCNT_IA_EP_FREE,	  [DAT_HANDLE_TYPE_EVD] = DCNT_IA_EVD_FREE,
		[DAT_HANDLE_TYPE_LMR] = DCNT_IA_LMR_FREE, [DAT_HANDLE_TYPE_PSP] = DCNT_IA_PSP_FREE,
		[DAT_HANDLE_TYPE_PZ] = DCNT_IA_PZ_FREE,	  [DAT_HANDLE_TYPE_RMR] = DCNT_IA_RMR_FREE,
		[DAT_HANDLE_TYPE_RSP] = DCNT_IA_RSP_FREE, [DAT_HANDLE_TYPE_SRQ] = DCNT_IA_SRQ_FREE,
	};

	if (by_type[object->type])
		object->ia->counters[by_type[object->type]]++;
}

DAT_RETURN vb_free_call(DAT_HANDLE handle, DAT_HANDLE_TYPE type, DAT_RETURN if_bad,
			DAT_RETURN if_busy)
{
	VB_LOCKED;
	struct vb_object *object = vb_find(handle, type);

	if (!object)
		return if_bad;
	if (object->users)
		return if_busy;
	vb_count_free(object);
	vb_object_destroy(object);
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_set_consumer_context(DAT_HANDLE handle, DAT_CONTEXT context)
{
	VB_LOCKED;
	struct vb_object *object = vb_object_of(handle);

	if (!object)
		return VB_BAD_HANDLE(1);
	object->context = context;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_get_consumer_context(DAT_HANDLE handle, DAT_CONTEXT *context)
{
	VB_LOCKED;
	const struct vb_object *object = vb_object_of(handle);

	if (!object)
		return VB_BAD_HANDLE(1);
	if (!context)
		return VB_BAD_ARGUMENT(2);
	*context = object->context;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_get_handle_type(DAT_HANDLE handle, DAT_HANDLE_TYPE *type)
{
	VB_LOCKED;
	const struct vb_object *object = vb_object_of(handle);

	if (!object)
		return VB_BAD_HANDLE(1);
	if (!type)
		return VB_BAD_ARGUMENT(2);
	*type = object->type;
	return DAT_SUCCESS;
}
