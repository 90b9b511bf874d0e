/* What all DAT objects share, and the handles that name them. All of it needs the lock. */
#pragma once

#include "dat/lock.h"

struct vb_ia;

/* The first member of each object. */
struct vb_object {
	DAT_HANDLE handle;
	DAT_HANDLE_TYPE type;
	unsigned users; /* other objects that need this one */
	struct vb_ia *ia;
	DAT_CONTEXT context;
	struct vb_list node; /* among its IA's objects of this type */
	/* Releases what the object holds, even if its creation stopped half-way. */
	void (*release)(struct vb_object *object);
};

/* Returns a zeroed object with a handle, or NULL. An IA is made with a NULL `ia`. */
void *vb_object_create(struct vb_ia *ia, DAT_HANDLE_TYPE type, size_t size,
		       void (*release)(struct vb_object *object));
void vb_object_destroy(struct vb_object *object);

/* Destroys an object whose creation failed, and returns `why`. */
DAT_RETURN vb_object_abandon(struct vb_object *object, DAT_RETURN why);

/* Makes libdat2 send the calls on this object to `provider`. Its children inherit that. */
void vb_object_set_provider(struct vb_object *object, const DAT_PROVIDER *provider);

/* The live object, or NULL. `handle` may be any value. */
struct vb_object *vb_object_of(DAT_HANDLE handle);

static inline void *vb_find(DAT_HANDLE handle, DAT_HANDLE_TYPE type)
{
	struct vb_object *object = vb_object_of(handle);

	return object && object->type == type ? object : NULL;
}

/* The same, for an object that must belong to `ia`. */
static inline void *vb_find_in(const struct vb_ia *ia, DAT_HANDLE handle, DAT_HANDLE_TYPE type)
{
	struct vb_object *object = vb_find(handle, type);

	return object && object->ia == ia ? object : NULL;
}

/* `object` is any DAT object, or NULL. */
static inline DAT_HANDLE vb_handle_of(const void *object)
{
	return object ? ((const struct vb_object *)object)->handle : DAT_HANDLE_NULL;
}

static inline void *vb_hold(void *object)
{
	if (object)
		((struct vb_object *)object)->users++;
	return object;
}

static inline void vb_drop(void *object)
{
	if (object)
		((struct vb_object *)object)->users--;
}

/* The handle by which the consumer knows the IA. */
DAT_IA_HANDLE vb_ia_public_handle(const struct vb_ia *ia);

/* Counts that the consumer freed an object. */
void vb_count_free(const struct vb_object *object);

/* The whole of a free call, lock included, for an object that only other objects can keep busy. */
DAT_RETURN vb_free_call(DAT_HANDLE handle, DAT_HANDLE_TYPE type, DAT_RETURN if_bad,
			DAT_RETURN if_busy);
