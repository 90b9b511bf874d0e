/* An open device, and the private proxies that this process has of the objects in it. */
#pragma once

#include "base/list.h"
#include "base/provider.h"
#include "object/object.h"
#include "provider/membership.h"

struct vb_soft_context {
	struct vb_list node; /* first, so that a leak checker finds the start of the block */
	struct vb_allocator allocator;
	struct vb_file_id cmd_file; /* of `cmd_fd`, which the program may have closed */
	struct vb_event_queue *events;
	vb_pid creator;		/* of the arena, if it was this process */
	bool is_lent;		/* see vb_context_lend() */
	struct vb_list proxies; /* oldest first */
	struct vb_list channels;
	struct vb_context generic;
};

static inline struct vb_soft_context *vb_soft_context(struct ibv_context *context)
{
	return vb_container_of(context, struct vb_soft_context, generic.verbs.context);
}

static inline struct vb_arena *vb_arena_of(struct ibv_context *context)
{
	return vb_soft_context(context)->allocator.arena;
}

/* The first member of each private object. */
struct vb_proxy {
	struct vb_list node;
	struct vb_soft_context *context;
	struct vb_handle handle;
	vb_pid owner;
	_Atomic uint32_t events_reported;
	_Atomic unsigned users;	 /* proxies whose `domain` this is */
	struct vb_proxy *domain; /* the parent or thread domain that it was made in, if any */
	/* Destroys what only this proxy can use, when its context is closed first. May be NULL. */
	void (*discard)(struct vb_proxy *proxy);
};

/* A zeroed private object of `size` bytes, with no record yet. NULL and errno on failure. */
void *vb_proxy_alloc(struct ibv_context *context, size_t size);

/* Gives the proxy a new, unpublished record. NULL if the device has no room. */
void *vb_proxy_create_record(struct vb_proxy *proxy, enum vb_kind kind, size_t size);

/* A proxy for an existing record. It takes no dependency, which a killed importer would keep. */
void *vb_proxy_import(struct ibv_context *context, size_t size, enum vb_kind kind, uint32_t number);

/* `domain` may be NULL. */
void vb_proxy_set_domain(struct vb_proxy *proxy, struct vb_proxy *domain);

void vb_proxy_free(struct vb_proxy *proxy);

/* Calls its `discard`, and frees it. */
void vb_proxy_discard(struct vb_proxy *proxy);

/* For `return vb_proxy_fail(proxy, err)`. */
void *vb_proxy_fail(struct vb_proxy *proxy, int err);

/* The proxy that this process has of a record, which a guard holds; or NULL. */
struct vb_proxy *vb_proxy_find_for(struct vb_soft_context *context, const struct vb_object *record);

/* A forked child's copy: the queues behind it still belong to the parent. */
static inline bool vb_proxy_is_inherited(const struct vb_proxy *proxy)
{
	return proxy->owner != vb_self;
}

static inline void *vb_proxy_acquire(const struct vb_proxy *proxy)
{
	return vb_object_acquire(proxy->context->allocator.arena, proxy->handle);
}

static inline int vb_proxy_retire(const struct vb_proxy *proxy, struct vb_object **record)
{
	return vb_object_retire(proxy->context->allocator.arena, proxy->handle, record);
}

/* Drops a dependency that a record holds by number. */
void vb_release_number(const struct vb_arena *arena, enum vb_kind kind, uint32_t number);

/* Visits the contexts of a device that this process opened. No proxy comes or goes meanwhile. */
void vb_contexts_visit(unsigned device,
		       void (*visit)(struct vb_soft_context *context, void *argument),
		       void *argument);

/*
 * librdmacm never closes a context that the program has seen. So such a context keeps the process
 * in the fabric only while it has objects. In between it is parked: it keeps its descriptors, as
 * on rdma-core, and no thread serves it.
 */
void vb_context_lend(struct ibv_context *context);

/* As the process leaves and joins. They return whether there is any context, or any parked one. */
bool vb_contexts_park(void);
bool vb_contexts_unpark(void);

/* The inherited contexts have lost their descriptors, and are about to lose their arenas. */
void vb_contexts_disown(void);

struct vb_context *vb_open_context(struct vb_device *device);
struct vb_context *vb_import_context(int cmd_fd, struct vb_device **device);
void vb_close_context(struct ibv_context *context);

extern const struct vb_ops vb_software_ops;
