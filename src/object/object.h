/* What every record in an arena has in common: a number, an owner, dependants and events. */
#pragma once

#include <infiniband/verbs.h>

#include "fabric/hardware.h"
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

/* The start of an arena. */
struct vb_context_record {
	struct vb_arena arena;
	uint32_t device;		 /* its index on its node */
	uint32_t ports[VB_DEVICE_PORTS]; /* the ids of its ports' records, and then 0 */
	/* An injected fault reaches only some processes, so it lies over the ports' records. */
	atomic_bool port_is_down, device_is_dead;
	_Atomic uint8_t gid_shift; /* how far each GID has moved */
	VB_OWN_LINE _Atomic uint32_t next_serial;
	_Atomic uint32_t counts[VB_KINDS];
	_Atomic uint64_t device_memory; /* bytes allocated */
	struct vb_heap heap;
};

static inline struct vb_context_record *vb_context_record(const struct vb_arena *arena)
{
	return (struct vb_context_record *)arena;
}

/* The id of the port that programs know by a number, or 0. */
static inline uint32_t vb_port_id(const struct vb_arena *arena, uint32_t number)
{
	return number && number <= VB_DEVICE_PORTS ? vb_context_record(arena)->ports[number - 1]
						   : 0;
}

static inline struct vb_port_record *vb_first_port(const struct vb_arena *arena)
{
	return vb_port_record(vb_context_record(arena)->ports[0]);
}

static inline struct vb_device_record *vb_context_device(const struct vb_arena *arena)
{
	return vb_device_of(vb_first_port(arena));
}

/* The fast path need ask only this: the port's own state moves the fabric's count of changes. */
static inline bool vb_port_is_down_by_fault(const struct vb_arena *arena)
{
	return atomic_load_explicit(&vb_context_record(arena)->port_is_down, memory_order_relaxed);
}

static inline bool vb_port_is_up(const struct vb_arena *arena, const struct vb_port_record *port)
{
	return !vb_port_is_down_by_fault(arena) &&
	       !atomic_load_explicit(&port->is_down, memory_order_relaxed);
}

/* Which entry of a port's table the context sees at an index now. */
static inline unsigned vb_port_gid_entry(const struct vb_arena *arena, unsigned index)
{
	return (index - vb_context_record(arena)->gid_shift) % VB_GID_TABLE_SIZE;
}

static inline const union ibv_gid *vb_port_gid(const struct vb_arena *arena,
					       const struct vb_port_record *port, unsigned index)
{
	return &vb_gids_of(port)->gids[vb_port_gid_entry(arena, index)];
}

static inline enum ibv_gid_type vb_port_gid_type(const struct vb_arena *arena,
						 const struct vb_port_record *port, unsigned index)
{
	return vb_gids_of(port)->types[vb_port_gid_entry(arena, index)];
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
