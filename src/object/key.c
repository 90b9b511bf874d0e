/*
 * What keys depend on. Any holder of a context may change or destroy a key, and be killed halfway,
 * so the truth is in the keys' own links. An object's count of keys is never too low, but may be
 * too high, and is checked against the links before it makes anything busy.
 */
#include "object/key.h"

#include <errno.h>

#include "base/clock.h"
#include "fabric/dying.h"

/*
 * A request that is running finishes long before this, so a user that remains is probably stopped.
 */
#define CLOSING_TIMEOUT (2 * VB_MILLISECOND)

static bool is_retired(const struct vb_object *object)
{
	return atomic_load(&object->dependants) == VB_RETIRED;
}

static bool adjust(struct vb_object *object, int64_t keys)
{
	uint64_t seen = atomic_load(&object->dependants);

	while (seen != VB_RETIRED &&
	       !atomic_compare_exchange_weak(&object->dependants, &seen,
					     seen + (uint64_t)keys * VB_ONE_KEY + VB_ONE_CHANGE))
		;
	return seen != VB_RETIRED;
}

void *vb_key_link(const struct vb_arena *arena, _Atomic uint32_t *link, struct vb_handle target)
{
	struct vb_guard *guard = vb_guard_get();

	if (!guard)
		return NULL;

	unsigned depth = vb_guard_depth(guard);
	struct vb_object *object = vb_object_find(guard, arena, target);
	bool linked = object && adjust(object, 1);

	if (linked) {
		atomic_store(link, target.number);
		/* A destroyer whose search has missed the link either sees this change, or wins. */
		linked = adjust(object, 0);
		if (!linked)
			atomic_store(link, 0);
	}
	vb_guard_drop_to(guard, depth);
	return linked ? object : NULL;
}

void vb_key_relink(const struct vb_arena *arena, _Atomic uint32_t *link, enum vb_kind kind,
		   uint32_t number)
{
	struct vb_guard *guard = vb_guard_get();
	uint32_t old = atomic_load(link);
	unsigned depth = guard ? vb_guard_depth(guard) : 0;
	/* Guard the object first, because once the link is gone nothing else keeps it alive. */
	struct vb_object *object =
		guard && old ? vb_object_find(guard, arena, (struct vb_handle){ kind, old, 0 })
			     : NULL;

	if (atomic_compare_exchange_strong(link, &old, number) && object)
		adjust(object, -1);
	if (guard)
		vb_guard_drop_to(guard, depth);
}

static bool has_worker(const struct vb_key_record *record)
{
	vb_pid holder = atomic_load(&record->lock.holder);

	return holder && !vb_process_is_gone(holder);
}

static bool links_to(const struct vb_key_record *record, struct vb_handle target)
{
	/*
	 * Read the links in the order in which a new PD moves through them, so that it cannot be
	 * missed.
	 */
	if (target.kind == VB_KIND_PD)
		return (record->next_pd == target.number && has_worker(record)) ||
		       record->pd == target.number;
	return record->base == target.number && vb_key_base_kind(record) == target.kind;
}

/* Whether the key in a slot depends on the target. Unguarded, so as to hold up no other key. */
static bool depends_on(const struct vb_arena *arena, uint32_t slot, struct vb_handle target)
{
	_Atomic uint64_t *place = &vb_fabric->numbers[VB_TABLE_KEY][slot];

	for (;;) {
		uint64_t entry = atomic_load(place);

		if (!(entry & VB_ENTRY_TAKEN) || vb_entry_arena(entry) != vb_arena_slot(arena))
			return false;

		const struct vb_key_record *record = vb_arena_at(arena, (vb_ref)entry);
		uint32_t number = vb_entry_number(VB_TABLE_KEY, slot, entry);
		bool linked = links_to(record, target);
		bool abandoned = linked && !has_worker(record) &&
				 (!(entry & VB_ENTRY_LIVE) || is_retired(&record->object));

		if (atomic_load(place) != entry)
			continue;
		/* Its destroyer may have been killed before the key's last users had finished. */
		if (abandoned) {
			vb_number_revoke(VB_TABLE_KEY, number);
			vb_guard_wait(vb_number_name(VB_TABLE_KEY, number));
		}
		return linked && !abandoned;
	}
}

uint32_t vb_keys_depending_on(const struct vb_arena *arena, struct vb_handle target, uint32_t most)
{
	uint32_t count = 0;

	for (uint32_t slot = vb_table_size(VB_TABLE_KEY); count < most && slot--;)
		count += depends_on(arena, slot, target);
	return count;
}

int vb_key_try_lock(const struct vb_arena *arena, struct vb_handle handle,
		    struct vb_key_record **locked)
{
	struct vb_guard *guard = vb_guard_get();

	if (!guard)
		return ENOMEM;

	unsigned depth = vb_guard_depth(guard);
	struct vb_key_record *record = *locked = vb_object_find(guard, arena, handle);
	int err = 0;

	if (!record || is_retired(&record->object)) {
		err = ENOENT;
	} else if (vb_lock_try(&record->lock) == VB_LOCK_BUSY) {
		err = EAGAIN;
	} else if (is_retired(&record->object)) {
		vb_lock_abandon(&record->lock);
		err = ENOENT;
	} else {
		/* A holder that was killed may have left it set. */
		atomic_store(&record->next_pd, 0);
	}
	vb_guard_drop_to(guard, depth);
	return err;
}

int vb_key_lock(const struct vb_arena *arena, struct vb_handle handle,
		struct vb_key_record **locked)
{
	int err;

	for (unsigned rounds = 0; (err = vb_key_try_lock(arena, handle, locked)) == EAGAIN;)
		vb_back_off(&rounds);
	return err;
}

bool vb_key_try_close(struct vb_key_record *record)
{
	uint32_t key = atomic_load(&record->key);
	/* Only the first try is worth waiting for. */
	uint64_t patience = record->closing ? 0 : CLOSING_TIMEOUT;

	if (key)
		record->closing = key;
	atomic_store(&record->key, 0);
	if (!vb_guard_wait_for(vb_number_name(VB_TABLE_KEY, record->object.number), patience))
		return false;
	record->closing = 0;
	return true;
}
