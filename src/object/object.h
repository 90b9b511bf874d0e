/* What every record in an arena has in common: a number, an owner, dependants and events. */
#pragma once

#include <infiniband/verbs.h>

#include "fabric/mailbox.h"
#include "fabric/numbers.h"
#include "object/heap.h"

enum vb_kind {
	VB_KIND_PD,
	VB_KIND_MR,
	VB_KIND_CQ,
	VB_KIND_QP,
	VB_KIND_SRQ,
	VB_KIND_AH,
	VB_KIND_MEMBERSHIP,
	VB_KIND_MW,
	VB_KIND_DM,
	VB_KIND_XRCD,
	VB_KIND_FLOW,
	VB_KIND_INDIRECTION,
	VB_KINDS
};

enum {
	VB_GID_TABLE_SIZE = 8
};

/* The start of an arena. */
struct vb_context_record {
	struct vb_arena arena;
	uint32_t device;
	atomic_bool port_is_down, device_is_dead; /* by an injected fault */
	_Atomic uint8_t gid_shift;		  /* likewise: how far each GID has moved */
	uint16_t lid;				  /* 0 on Ethernet */
	union ibv_gid gids[VB_GID_TABLE_SIZE]; /* as its creator found the port; zero if unused */
	VB_OWN_LINE _Atomic uint32_t next_serial;
	_Atomic uint32_t counts[VB_KINDS];
	_Atomic uint64_t device_memory; /* bytes allocated */
	struct vb_heap heap;
};

static inline struct vb_context_record *vb_context_record(const struct vb_arena *arena)
{
	return (struct vb_context_record *)arena;
}

/* The GID that is at an index of the table now. */
static inline const union ibv_gid *vb_port_gid(const struct vb_arena *arena, unsigned index)
{
	const struct vb_context_record *record = vb_context_record(arena);

	return &record->gids[(index - record->gid_shift) % VB_GID_TABLE_SIZE];
}

static inline bool vb_port_has_gid(const struct vb_arena *arena, const uint8_t gid[16])
{
	const union ibv_gid *gids = vb_context_record(arena)->gids;

	for (int i = 0; i < VB_GID_TABLE_SIZE; i++) {
		if (!memcmp(gids[i].raw, gid, sizeof(gids[i].raw)))
			return true;
	}
	return false;
}

/* An object's `dependants`: a count of those that are not keys, of keys, and of keys' changes. */
#define VB_ONE_KEY (UINT64_C(1) << 26)
#define VB_ONE_CHANGE (UINT64_C(1) << 48)
#define VB_RETIRED UINT64_MAX

struct vb_object {
	uint32_t number;
	uint32_t serial; /* unlike a number, not reused within the arena */
	uint16_t kind;
	uint16_t size;
	vb_pid owner;
	_Atomic uint64_t dependants; /* objects that need this one */
	vb_address events;	     /* where its asynchronous events go */
	void *proxy;		     /* the owner's private half; means nothing elsewhere */
};

/* How to find an object again that another process may have destroyed meanwhile. */
struct vb_handle {
	enum vb_kind kind;
	uint32_t number;
	uint32_t serial; /* 0 matches any */
};

static inline struct vb_handle vb_handle_of(const struct vb_object *object)
{
	return (struct vb_handle){ object->kind, object->number, object->serial };
}

enum vb_table vb_kind_table(enum vb_kind kind);

/* Counts one more object of a kind against `limit`, or one fewer. */
bool vb_quota_take(struct vb_arena *arena, enum vb_kind kind, uint32_t limit);
void vb_quota_return(struct vb_arena *arena, enum vb_kind kind);

/* A zeroed record that starts with its vb_object, numbered but not yet published. Or NULL. */
void *vb_object_create(const struct vb_allocator *allocator, enum vb_kind kind, size_t size,
		       uint32_t limit);

void vb_object_publish(struct vb_object *object);

/* The record, which lasts until the guard drops its name. NULL if the handle is stale. */
void *vb_object_find(struct vb_guard *guard, const struct vb_arena *arena, struct vb_handle handle);

/* Whether any key depends on the object, which the caller keeps alive. Hold no guard. */
bool vb_object_has_keys(const struct vb_arena *arena, const struct vb_object *object);

/* Adds a dependant, so that the object cannot be destroyed. NULL if the handle is stale. */
void *vb_object_acquire(const struct vb_arena *arena, struct vb_handle handle);
void vb_object_release(struct vb_object *object);

/*
 * The first half of destruction: hides the object and waits until nobody is using it. EBUSY if it
 * has dependants; ENOENT if the handle is stale.
 */
int vb_object_retire(const struct vb_arena *arena, struct vb_handle handle,
		     struct vb_object **object);

/* The second half, which also undoes vb_object_create(). */
void vb_object_free(const struct vb_allocator *allocator, struct vb_object *object);

/* What travels through an event mailbox. */
struct vb_event {
	uint32_t number;
	uint32_t serial;
	uint32_t kind;
	uint32_t type; /* enum ibv_event_type; unused on a completion channel */
};

void vb_object_signal(const struct vb_object *object, vb_address mailbox, enum ibv_event_type type);

static inline void vb_object_raise(const struct vb_object *object, enum ibv_event_type type)
{
	vb_object_signal(object, object->events, type);
}
