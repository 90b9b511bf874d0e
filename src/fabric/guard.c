#include "fabric/guard.h"

#include <pthread.h>

#include "base/fork.h"
#include "base/spin.h"
#include "fabric/dying.h"

VB_THREAD_LOCAL struct vb_guard *vb_own_guard;

/* Its destructor leaves a thread's guard to the process's next thread. */
static pthread_key_t thread_end;

static void give_back(void *unused VB_UNUSED)
{
	if (!vb_own_guard)
		return;
	vb_guard_drop_all(vb_own_guard);
	atomic_store(&vb_own_guard->spare_for, vb_self);
	vb_own_guard = NULL;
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
		if (!take(guard))
			continue;
		vb_guard_drop_all(guard);
		pthread_setspecific(thread_end, guard);
		return vb_own_guard = guard;
	}
	return NULL;
}

static bool holds(struct vb_guard *guard, uint64_t state,
		  bool (*matches)(uint32_t name, uint32_t argument), uint32_t argument)
{
	unsigned count = state & VB_GUARD_COUNT_MASK;
	bool found = count > VB_GUARD_NAMES;

	for (unsigned i = 0; !found && i < count; i++)
		found = matches(atomic_load(&guard->names[i]), argument);
	return found && is_in_use(guard, atomic_load(&guard->owner));
}

static bool is_same_name(uint32_t name, uint32_t other)
{
	return name == other;
}

void vb_guard_wait(uint32_t name)
{
	vb_fabric_note_change();

	uint32_t count = atomic_load(&vb_fabric->guard_count);

	for (struct vb_guard *guard = vb_fabric->guards; count--; guard++) {
		uint64_t first = atomic_load(&guard->state);
		unsigned rounds = 0;

		/* A later section began after the revocation, so it has seen it. */
		for (uint64_t state = first; state / VB_GUARD_SECTION == first / VB_GUARD_SECTION &&
					     holds(guard, state, is_same_name, name);
		     state = atomic_load(&guard->state))
			vb_back_off(&rounds);
	}
}

bool vb_guard_any(bool (*matches)(uint32_t name, uint32_t argument), uint32_t argument)
{
	vb_fabric_note_change();

	uint32_t count = atomic_load(&vb_fabric->guard_count);

	for (struct vb_guard *guard = vb_fabric->guards; count--; guard++) {
		if (holds(guard, atomic_load(&guard->state), matches, argument))
			return true;
	}
	return false;
}

static void forget_parent(void)
{
	vb_own_guard = NULL;
}

__attribute__((constructor)) static void handle_threads_and_forks(void)
{
	pthread_key_create(&thread_end, give_back);
	vb_fork_register(VB_FORK_GUARD, &(struct vb_fork_hooks){ .child = forget_parent });
}
