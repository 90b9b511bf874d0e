/* Gives each thread a guard, and lets a destroyer wait until no guard names its object. */
#include "fabric/guard.h"

#include <errno.h>
#include <pthread.h>

#include "base/clock.h"
#include "base/lifecycle.h"
#include "base/list.h"
#include "base/mutex.h"
#include "base/spin.h"
#include "fabric/dying.h"
#include "fabric/port_counters.h"
#include "fabric/shortage.h"

VB_THREAD_LOCAL struct vb_guard *vb_own_guard;

/* Its destructor leaves a thread's guard to the process's next thread. */
static pthread_key_t thread_end;

/* The threads that have a guard, so that all can be made to forget it when the fabric is left. */
static struct vb_mutex holders_mutex = VB_MUTEX(VB_RANK_GUARD_HOLDERS);
static struct vb_list holders = VB_LIST_INIT(holders);

static VB_THREAD_LOCAL struct holder {
	struct vb_list node;
	struct vb_guard **own_guard;
} own_holder;

static void lock_holders(void)
{
	vb_mutex_lock(&holders_mutex);
}

static void unlock_holders(void)
{
	vb_mutex_unlock(&holders_mutex);
}

static void give_back(void *unused VB_UNUSED)
{
	lock_holders();
	if (vb_own_guard) {
		vb_guard_drop_all(vb_own_guard);
		atomic_store(&vb_own_guard->spare_for, vb_self);
		vb_own_guard = NULL;
		vb_list_remove(&own_holder.node);
	}
	unlock_holders();
}

static struct vb_guard *adopt(struct vb_guard *guard)
{
	vb_guard_drop_all(guard);
	pthread_setspecific(thread_end, guard);
	lock_holders();
	own_holder.own_guard = &vb_own_guard;
	vb_list_append(&holders, &own_holder.node);
	vb_own_guard = guard;
	unlock_holders();
	return guard;
}

void vb_guard_visit_own(void (*visit)(struct vb_guard *guard))
{
	lock_holders();
	if (vb_own_guard)
		visit(vb_own_guard);
	unlock_holders();
}

static bool is_in_use(const struct vb_guard *guard, vb_pid owner)
{
	return vb_process_alive(owner) || vb_guard_is_copying(guard);
}

static bool take(struct vb_guard *guard)
{
	vb_pid owner = atomic_load(&guard->owner);

	if (owner == vb_self)
		return atomic_compare_exchange_strong(&guard->spare_for, &owner, 0);
	if ((owner && is_in_use(guard, owner)) ||
	    !atomic_compare_exchange_strong(&guard->owner, &owner, vb_self))
		return false;
	vb_flow_switch(guard, 0);
	for (enum vb_direction direction = 0; direction < VB_DIRECTIONS; direction++)
		guard->further_packets[direction] = guard->moved[direction].bytes =
			guard->moved[direction].packets = 0;
	for (enum vb_traffic_kind kind = 0; kind < VB_TRAFFIC_KINDS; kind++) {
		atomic_store(&guard->traffic[kind].requests, 0);
		atomic_store(&guard->traffic[kind].bytes, 0);
	}
	return true;
}

struct vb_guard *vb_guard_claim(void)
{
	struct vb_error error;

	if (!vb_self && !vb_process_join(&error))
		return NULL;
	for (uint32_t slot = 0; slot < VB_MAX_GUARDS; slot++) {
		struct vb_guard *guard = &vb_fabric->guards[slot];

		if (!vb_fabric_extend(&vb_fabric->guard_count, slot + 1, vb_fabric->guards,
				      sizeof(*guard)))
			break;
		if (take(guard))
			return adopt(guard);
	}
	vb_shortage_note(VB_NEED_GUARD, ENOMEM);
	return NULL;
}

VB_APART void vb_guard_hold_crowded(struct vb_guard *guard, uint32_t name)
{
	uint64_t state = atomic_load_explicit(&guard->state, memory_order_relaxed);
	unsigned count = state & VB_GUARD_COUNT_MASK;

	/*
	 * No request fills a guard. If one were to overflow, it would count as naming everything.
	 */
	if (count > VB_GUARD_NAMES)
		return;
	for (unsigned i = 0; i < count; i++) {
		if (atomic_load_explicit(&guard->names[i], memory_order_relaxed) == name)
			return;
	}
	if (count < VB_GUARD_NAMES)
		atomic_store_explicit(&guard->names[count], name, memory_order_release);
	atomic_store(&guard->state, state + 1);
}

/* `kind` is VB_GUARD_WORD, or 0 for objects. */
static bool holds(struct vb_guard *guard, uint64_t state, uint32_t kind,
		  bool (*matches)(uint32_t name, uint32_t argument), uint32_t argument)
{
	unsigned count = state & VB_GUARD_COUNT_MASK;
	bool found = count > VB_GUARD_NAMES;

	for (unsigned i = 0; !found && i < count; i++) {
		uint32_t name = atomic_load(&guard->names[i]);

		found = (name & VB_GUARD_WORD) == kind && matches(name, argument);
	}
	return found && is_in_use(guard, atomic_load(&guard->owner));
}

static bool is_same_name(uint32_t name, uint32_t other)
{
	return name == other;
}

static bool outlast(struct vb_guard *guard, uint32_t name, uint64_t deadline)
{
	uint64_t first = atomic_load(&guard->state);
	unsigned rounds = 0;

	/* A later section began after the revocation, so it has seen it. */
	for (uint64_t state = first; state / VB_GUARD_SECTION == first / VB_GUARD_SECTION &&
				     holds(guard, state, 0, is_same_name, name);
	     state = atomic_load(&guard->state)) {
		if (vb_now() >= deadline)
			return false;
		vb_back_off(&rounds);
	}
	return true;
}

bool vb_guard_wait_for(uint32_t name, uint64_t patience)
{
	uint64_t deadline = patience == VB_NEVER ? VB_NEVER : vb_now() + patience;

	vb_fabric_note_change();

	uint32_t count = atomic_load(&vb_fabric->guard_count);

	for (struct vb_guard *guard = vb_fabric->guards; count--; guard++) {
		if (!outlast(guard, name, deadline))
			return false;
	}
	return true;
}

void vb_guard_wait(uint32_t name)
{
	vb_guard_wait_for(name, VB_NEVER);
}

static bool any_holds(uint32_t kind, bool (*matches)(uint32_t name, uint32_t argument),
		      uint32_t argument)
{
	uint32_t count = atomic_load(&vb_fabric->guard_count);

	for (struct vb_guard *guard = vb_fabric->guards; count--; guard++) {
		if (holds(guard, atomic_load(&guard->state), kind, matches, argument))
			return true;
	}
	return false;
}

bool vb_guard_is_held(uint32_t name)
{
	return any_holds(name & VB_GUARD_WORD, is_same_name, name);
}

bool vb_guard_any(bool (*matches)(uint32_t name, uint32_t argument), uint32_t argument)
{
	vb_fabric_note_change();
	return any_holds(0, matches, argument);
}

static void forget_parent(void)
{
	vb_own_guard = NULL;
	vb_list_init(&holders);
	unlock_holders();
}

/* The guards themselves are free once the process counts as dead. */
static void forget_guards(void)
{
	lock_holders();
	for (struct vb_list *node; (node = vb_list_take(&holders));)
		*vb_container_of(node, struct holder, node)->own_guard = NULL;
	unlock_holders();
}

__attribute__((constructor)) static void handle_threads_and_forks(void)
{
	pthread_key_create(&thread_end, give_back);
	vb_lifecycle_register(VB_ROOM_GUARD,
			      &(struct vb_lifecycle_hooks){ lock_holders, unlock_holders,
							    forget_parent, forget_guards });
}
