/* Opening, importing and closing contexts, and keeping their proxies. */
#include "provider/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/explain.h"
#include "base/lifecycle.h"
#include "base/mutex.h"
#include "base/quarantine.h"
#include "fabric/reaper.h"
#include "provider/control/mr.h"
#include "provider/data/progress.h"
#include "provider/device/condition.h"
#include "provider/device/device.h"
#include "provider/device/limits.h"
#include "provider/events.h"

/* Over the list of contexts and each one's list of proxies. */
static struct vb_mutex lists_mutex = VB_MUTEX(VB_RANK_CONTEXTS);
static struct vb_list contexts = VB_LIST_INIT(contexts);

static void lock_lists(void)
{
	vb_mutex_lock(&lists_mutex);
}

static void unlock_lists(void)
{
	vb_mutex_unlock(&lists_mutex);
}

void *vb_proxy_alloc(struct ibv_context *context, size_t size)
{
	vb_membership_hold();

	/* Without a guard, the objects that it depends on would seem to be gone. */
	struct vb_proxy *proxy = !vb_attach_process() ? NULL
				 : vb_guard_get()     ? calloc(1, size)
						      : vb_null(ENOMEM);

	if (!proxy) {
		vb_membership_release();
		return NULL;
	}
	proxy->context = vb_soft_context(context);
	proxy->owner = vb_self;
	lock_lists();
	vb_list_append(&proxy->context->proxies, &proxy->node);
	unlock_lists();
	return proxy;
}

/* Frees the record if it fails. */
static bool number_qp(const struct vb_soft_context *context, struct vb_object *record)
{
	struct vb_qp_record *qp = (struct vb_qp_record *)record;
	const uint32_t *ports = vb_context_record(context->allocator.arena)->ports;

	vb_qp_set_port(qp, ports[0]);
	qp->qpn = vb_qpn_assign(ports, record->number);
	if (qp->qpn)
		return true;
	vb_object_free(&context->allocator, record);
	return false;
}

void *vb_proxy_create_record(struct vb_proxy *proxy, enum vb_kind kind, size_t size)
{
	struct vb_object *record =
		vb_object_create(&proxy->context->allocator, kind, size, vb_limits.objects[kind]);

	if (record && kind == VB_KIND_QP && !number_qp(proxy->context, record))
		return NULL;
	if (record) {
		record->proxy = proxy;
		record->events = proxy->context->events->mailbox.address;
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
	vb_quarantine_free(proxy);
	vb_membership_release();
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

static void reclaim_object(const struct vb_arena *arena, void *record)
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

	context->events = vb_event_queue_open(context);
	if (!context->events) {
		int err = errno;

		free(context);
		return vb_null(err);
	}
	context->allocator = (struct vb_allocator){ arena, &vb_context_record(arena)->heap };
	context->generic.ops = &vb_software_ops;
	verbs->cmd_fd = fd;
	verbs->async_fd = context->events->mailbox.fd;
	verbs->num_comp_vectors = (int)vb_limits.comp_vectors;
	context->cmd_file = vb_file_id_of(fd);
	vb_list_init(&context->proxies);
	vb_list_init(&context->channels);
	lock_lists();
	vb_list_append(&contexts, &context->node);
	if (created)
		vb_condition_describe(vb_context_record(arena));
	unlock_lists();
	return context;
}

static void close_arena(uint32_t slot, int fd, bool created)
{
	vb_arena_close(slot, fd, created);
	if (vb_self) {
		vb_reap_arena(slot, true, reclaim_object);
		vb_reap(reclaim_object);
		vb_memory_sweep();
	}
}

static bool attach_for_opening(void)
{
	if (!vb_attach_process())
		return false;
	if (vb_fabric_is_intact())
		return true;
	vb_log("this program has closed Verbena's descriptors by a raw system call while a device "
	       "was open; it must close that device before it can open another");
	errno = EBADF;
	return false;
}

static struct vb_context *create_context(struct vb_device *device)
{
	struct vb_arena *arena;
	int fd;

	vb_reap(reclaim_object);

	uint32_t ports[VB_DEVICE_PORTS] = { 0 };
	int err = vb_device_enter(device, ports) ? vb_arena_create(&arena, &fd) : ENOMEM;

	if (err)
		return vb_null(err);

	struct vb_context_record *record = vb_context_record(arena);

	record->device = vb_device_index(device);
	memcpy(record->ports, ports, sizeof(ports));
	vb_heap_init(&record->heap, sizeof(*record));

	struct vb_soft_context *context = wrap_arena(arena, fd, true);

	if (!context) {
		err = errno;
		close_arena(vb_arena_slot(arena), fd, true);
		return vb_null(err);
	}
	context->creator = vb_self;
	return &context->generic;
}

static struct vb_context *import_context(int cmd_fd, struct vb_device **device)
{
	struct vb_arena *arena;
	int err = vb_arena_import(cmd_fd, &arena);

	if (err)
		return vb_null(err);
	*device = vb_device_at(vb_context_record(arena)->device);

	struct vb_soft_context *context = wrap_arena(arena, cmd_fd, false);

	if (!context)
		vb_arena_close(vb_arena_slot(arena), -1, false);
	return context ? &context->generic : NULL;
}

/* A context that has been opened keeps its hold. */
static struct vb_context *finish_opening(struct vb_context *context)
{
	if (!context)
		vb_membership_release();
	return context;
}

struct vb_context *vb_open_context(struct vb_device *device)
{
	VB_HOLD_UP_EXIT;

	vb_membership_hold();
	return finish_opening(attach_for_opening() ? create_context(device) : NULL);
}

struct vb_context *vb_import_context(int cmd_fd, struct vb_device **device)
{
	VB_HOLD_UP_EXIT;

	vb_membership_hold();
	return finish_opening(attach_for_opening() ? import_context(cmd_fd, device) : NULL);
}

static void close_cmd_fd(struct vb_soft_context *context)
{
	vb_close_if_same(context->generic.verbs.context.cmd_fd, context->cmd_file);
	context->cmd_file = (struct vb_file_id){ 0 };
}

void vb_close_context(struct ibv_context *verbs)
{
	struct vb_soft_context *context = vb_soft_context(verbs);
	struct vb_arena *arena = context->allocator.arena;

	if (context->is_lent)
		vb_membership_hold();
	vb_pace_let_out();
	vb_events_stop(context);
	/* Newest first: an object is younger than those it depends on. */
	for (struct vb_list *node = context->proxies.previous; node != &context->proxies;) {
		struct vb_proxy *proxy = vb_container_of(node, struct vb_proxy, node);

		node = node->previous;
		if (arena)
			vb_proxy_discard(proxy);
		else
			vb_proxy_free(proxy);
	}
	lock_lists();
	vb_list_remove(&context->node);
	unlock_lists();
	vb_event_queue_close(context->events);

	/* Once `cmd_fd` is closed, any process may reap the arena, which wipes it. */
	uint32_t slot = arena ? vb_arena_slot(arena) : 0;

	close_cmd_fd(context);
	if (arena)
		close_arena(slot, -1, vb_self && context->creator == vb_self);
	vb_quarantine_free(context);
	vb_membership_release();
}

void vb_context_lend(struct ibv_context *context)
{
	vb_soft_context(context)->is_lent = true;
	vb_membership_release();
}

static struct vb_soft_context *context_at(struct vb_list *node)
{
	return vb_container_of(node, struct vb_soft_context, node);
}

/* It is named after the arena, so that the next context in that slot replaces what is left. */
static void name_parked_mailbox(const struct vb_soft_context *context, char name[VB_FILE_NAME_MAX])
{
	snprintf(name, VB_FILE_NAME_MAX, VB_ARENA_FILE_PREFIX "%u-events",
		 vb_arena_slot(context->allocator.arena));
}

bool vb_contexts_park(void)
{
	char name[VB_FILE_NAME_MAX];

	lock_lists();

	bool any = !vb_list_empty(&contexts);

	vb_list_for_each(node, &contexts) {
		if (!vb_self || !context_at(node)->allocator.arena)
			continue;
		name_parked_mailbox(context_at(node), name);
		vb_mailbox_park(&context_at(node)->events->mailbox, name);
	}
	unlock_lists();
	return any;
}

bool vb_contexts_unpark(void)
{
	char name[VB_FILE_NAME_MAX];
	bool any = false;

	lock_lists();
	vb_list_for_each(node, &contexts) {
		struct vb_mailbox *mailbox = &context_at(node)->events->mailbox;

		if (mailbox->address || !context_at(node)->allocator.arena)
			continue;
		name_parked_mailbox(context_at(node), name);
		vb_mailbox_unpark(mailbox, name);
		any = true;
	}
	unlock_lists();
	return any;
}

void vb_contexts_disown(void)
{
	lock_lists();
	vb_list_for_each(node, &contexts)
		context_at(node)->allocator.arena = NULL;
	unlock_lists();
}

void vb_contexts_visit(unsigned device,
		       void (*visit)(struct vb_soft_context *context, void *argument),
		       void *argument)
{
	lock_lists();
	vb_list_for_each(node, &contexts) {
		struct vb_soft_context *context = context_at(node);

		if (context->allocator.arena &&
		    vb_mailbox_owner(context->events->mailbox.address) == vb_self &&
		    vb_context_record(context->allocator.arena)->device == device)
			visit(context, argument);
	}
	unlock_lists();
}

/* Contexts that the program left open must not keep the fabric from being removed. */
static void close_descriptors_at_exit(void)
{
	lock_lists();
	vb_list_for_each(node, &contexts)
		close_cmd_fd(context_at(node));
	unlock_lists();
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(
		VB_ROOM_PROVIDER,
		&(struct vb_lifecycle_hooks){ lock_lists, unlock_lists, unlock_lists, NULL });
	vb_exit_register(VB_ROOM_PROVIDER, close_descriptors_at_exit);
}
