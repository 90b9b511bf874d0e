#include "provider/context.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/explain.h"
#include "base/fork.h"
#include "base/quarantine.h"
#include "fabric/reaper.h"
#include "provider/condition.h"
#include "provider/device.h"
#include "provider/limits.h"
#include "provider/mr.h"
#include "provider/progress.h"

/* Over the list of contexts and each one's list of proxies. */
static pthread_mutex_t lists_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct vb_list contexts = VB_LIST_INIT(contexts);

static void lock_lists(void)
{
	pthread_mutex_lock(&lists_mutex);
}

static void unlock_lists(void)
{
	pthread_mutex_unlock(&lists_mutex);
}

static bool attach_link(struct vb_error *error)
{
	lock_lists();

	bool attached = vb_interface_init(error) && vb_link_attach(vb_progress_answered, error);

	unlock_lists();
	return attached;
}

bool vb_attach_process(void)
{
	static _Atomic vb_pid attached;
	struct vb_error error;

	if (vb_likely(vb_self && attached == vb_self))
		return true;
	if (!vb_process_join(&error)) {
		vb_log("%s", error.text);
		errno = error.code;
		return false;
	}

	int err = vb_memory_attach();

	if (err) {
		vb_log("cannot share memory in fabric %s: %s", vb_settings()->fabric,
		       strerror(err));
		errno = err;
		return false;
	}
	if (!attach_link(&error)) {
		vb_log("%s", error.text);
		errno = error.code;
		return false;
	}
	attached = vb_self;
	return true;
}

void *vb_proxy_alloc(struct ibv_context *context, size_t size)
{
	if (!vb_attach_process())
		return NULL;

	/* Without a guard, the objects that it depends on would seem to be gone. */
	struct vb_proxy *proxy = vb_guard_get() ? calloc(1, size) : vb_null(ENOMEM);

	if (!proxy)
		return NULL;
	proxy->context = vb_soft_context(context);
	proxy->owner = vb_self;
	lock_lists();
	vb_list_append(&proxy->context->proxies, &proxy->node);
	unlock_lists();
	return proxy;
}

void *vb_proxy_create_record(struct vb_proxy *proxy, enum vb_kind kind, size_t size)
{
	struct vb_object *record =
		vb_object_create(&proxy->context->allocator, kind, size, vb_limits.objects[kind]);

	if (record) {
		record->proxy = proxy;
		record->events = proxy->context->events.address;
		proxy->handle = vb_handle_of(record);
	}
	return record;
}

void vb_proxy_set_domain(struct vb_proxy *proxy, struct vb_proxy *domain)
{
	if (domain)
		domain->users++;
	if (proxy->domain)
		proxy->domain->users--;
	proxy->domain = domain;
}

void vb_proxy_free(struct vb_proxy *proxy)
{
	vb_proxy_set_domain(proxy, NULL);
	lock_lists();
	vb_list_remove(&proxy->node);
	unlock_lists();
	free(proxy->fates);
	vb_quarantine_free(proxy);
}

void vb_proxy_discard(struct vb_proxy *proxy)
{
	if (proxy->discard)
		proxy->discard(proxy);
	vb_proxy_free(proxy);
}

void *vb_proxy_import(struct ibv_context *context, size_t size, enum vb_kind kind, uint32_t number)
{
	struct vb_proxy *proxy = vb_proxy_alloc(context, size);

	if (!proxy)
		return NULL;

	struct vb_guard *guard = vb_guard_get();
	const struct vb_object *record = vb_object_find(
		guard, vb_arena_of(context), (struct vb_handle){ .kind = kind, .number = number });

	if (record)
		proxy->handle = vb_handle_of(record);
	vb_guard_drop_all(guard);
	return record ? proxy : vb_proxy_fail(proxy, ENOENT);
}

void *vb_proxy_fail(struct vb_proxy *proxy, int err)
{
	vb_proxy_free(proxy);
	return vb_null(err);
}

struct vb_proxy *vb_proxy_find_for(struct vb_soft_context *context, const struct vb_object *record)
{
	struct vb_proxy *found = NULL;

	if (record->owner == vb_self)
		return record->proxy;
	/* After a fork either process may read the events of objects that both have. */
	lock_lists();
	vb_list_for_each(node, &context->proxies) {
		struct vb_proxy *proxy = vb_container_of(node, struct vb_proxy, node);

		if (proxy->handle.serial == record->serial)
			found = proxy;
	}
	unlock_lists();
	return found;
}

void vb_release_number(const struct vb_arena *arena, enum vb_kind kind, uint32_t number)
{
	/* The dependency itself keeps the number alive. */
	vb_object_release(vb_arena_at(arena, (vb_ref)vb_number_entry(vb_kind_table(kind), number)));
}

static void last_rites(const struct vb_arena *arena, void *record)
{
	if (((struct vb_object *)record)->kind == VB_KIND_MR)
		vb_mr_release_memory(arena, record);
}

/* Takes over `fd`, unless it fails. */
static struct vb_soft_context *wrap_arena(struct vb_arena *arena, int fd, bool created)
{
	struct vb_soft_context *context = calloc(1, sizeof(*context));

	if (!context)
		return NULL;

	struct ibv_context *verbs = &context->generic.verbs.context;
	int err = vb_mailbox_open(&context->events);

	if (err) {
		free(context);
		return vb_null(err);
	}
	context->allocator = (struct vb_allocator){ arena, &vb_context_record(arena)->heap, fd };
	context->generic.ops = &vb_software_ops;
	verbs->cmd_fd = fd;
	verbs->async_fd = context->events.fd;
	verbs->num_comp_vectors = (int)vb_limits.comp_vectors;
	vb_list_init(&context->proxies);
	lock_lists();
	vb_list_append(&contexts, &context->node);
	if (created)
		vb_condition_describe(vb_context_record(arena));
	unlock_lists();
	return context;
}

static void close_arena(struct vb_arena *arena, int fd, bool created)
{
	uint32_t slot = vb_arena_slot(arena);

	vb_arena_close(arena, fd, created);
	if (vb_self) {
		vb_reap_arena(slot, true, last_rites);
		vb_reap(last_rites);
		vb_memory_sweep();
	}
}

struct vb_context *vb_open_context(struct vb_device *device)
{
	struct vb_arena *arena;
	int fd;

	if (!vb_attach_process())
		return NULL;
	vb_reap(last_rites);

	int err = vb_arena_create(&arena, &fd);

	if (err)
		return vb_null(err);

	struct vb_context_record *record = vb_context_record(arena);

	record->device = vb_device_index(device);
	vb_heap_init(&record->heap, sizeof(*record));

	struct vb_soft_context *context = wrap_arena(arena, fd, true);

	if (!context) {
		err = errno;
		close_arena(arena, fd, true);
		return vb_null(err);
	}
	context->creator = vb_self;
	return &context->generic;
}

struct vb_context *vb_import_context(int cmd_fd, struct vb_device **device)
{
	struct vb_arena *arena;

	if (!vb_attach_process())
		return NULL;

	int err = vb_arena_import(cmd_fd, &arena);

	if (err)
		return vb_null(err);
	*device = vb_device_at(vb_context_record(arena)->device);

	struct vb_soft_context *context = wrap_arena(arena, cmd_fd, false);

	return context ? &context->generic : NULL;
}

void vb_close_context(struct ibv_context *verbs)
{
	struct vb_soft_context *context = vb_soft_context(verbs);

	/* Newest first: an object is younger than those it depends on. */
	for (struct vb_list *node = context->proxies.previous; node != &context->proxies;) {
		struct vb_proxy *proxy = vb_container_of(node, struct vb_proxy, node);

		node = node->previous;

		vb_proxy_discard(proxy);
	}
	lock_lists();
	vb_list_remove(&context->node);
	unlock_lists();
	vb_mailbox_close(&context->events);
	if (context->allocator.fd >= 0)
		close_arena(context->allocator.arena, context->allocator.fd,
			    vb_self && context->creator == vb_self);
	vb_quarantine_free(context);
}

void vb_contexts_visit(unsigned device,
		       void (*visit)(struct vb_soft_context *context, void *argument),
		       void *argument)
{
	lock_lists();
	vb_list_for_each(node, &contexts) {
		struct vb_soft_context *context =
			vb_container_of(node, struct vb_soft_context, node);

		if (vb_mailbox_owner(context->events.address) == vb_self &&
		    vb_context_record(context->allocator.arena)->device == device)
			visit(context, argument);
	}
	unlock_lists();
}

/* Contexts that the program left open must not keep the fabric from being removed. */
__attribute__((destructor(102))) static void close_descriptors_at_exit(void)
{
	lock_lists();
	vb_list_for_each(node, &contexts) {
		struct vb_soft_context *context =
			vb_container_of(node, struct vb_soft_context, node);

		close(context->allocator.fd);
		context->allocator.fd = -1;
	}
	unlock_lists();
}

__attribute__((constructor)) static void handle_forks(void)
{
	vb_fork_register(VB_FORK_PROVIDER,
			 &(struct vb_fork_hooks){ lock_lists, unlock_lists, unlock_lists, NULL });
}
