/* Frees the numbers and files of arenas that nobody holds any more. */
#include "fabric/reaper.h"

#include <fcntl.h>
#include <unistd.h>

#include "fabric/lock.h"
#include "fabric/mailbox.h"
#include "fabric/numbers.h"

static bool is_in_arena(uint64_t entry, uint32_t arena_slot)
{
	return (entry & VB_ENTRY_TAKEN) && vb_entry_arena(entry) == arena_slot;
}

static bool names_object_in(uint32_t name, uint32_t arena_slot)
{
	enum vb_table table = name >> VB_NUMBER_BITS;
	uint32_t slot = vb_number_slot(table, name);

	if (slot >= vb_table_size(table))
		return false;

	uint64_t entry = atomic_load(&vb_fabric->numbers[table][slot]);

	return is_in_arena(entry, arena_slot) &&
	       vb_entry_number(table, slot, entry) == (name & VB_NUMBER_MASK);
}

static void revoke_numbers(uint32_t arena_slot)
{
	for (enum vb_table table = 0; table < VB_TABLES; table++) {
		_Atomic uint64_t *entries = vb_fabric->numbers[table];

		for (uint32_t slot = vb_table_size(table); slot--;) {
			if (is_in_arena(atomic_load(&entries[slot]), arena_slot))
				atomic_fetch_and(&entries[slot], ~VB_ENTRY_LIVE);
		}
	}
}

static void free_numbers(uint32_t arena_slot, vb_object_reclaimer *reclaim_object)
{
	for (enum vb_table table = 0; table < VB_TABLES; table++) {
		for (uint32_t slot = vb_table_size(table); slot--;) {
			uint64_t entry = atomic_load(&vb_fabric->numbers[table][slot]);

			if (!is_in_arena(entry, arena_slot))
				continue;

			struct vb_arena *arena = vb_arena_get(arena_slot);

			/*
			 * Free the slot first, so that if we are killed the next reaper reclaims
			 * nothing twice.
			 */
			vb_slot_free(table, slot);
			if (arena)
				reclaim_object(arena, vb_arena_at(arena, (vb_ref)entry));
		}
	}
}

/* Peers still have the file mapped, so unlinking alone would not free its memory. */
static void discard_file(const char *name)
{
	int fd = openat(vb_fabric_dir(), name, O_RDWR | O_CLOEXEC);

	if (fd >= 0) {
		fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, VB_ARENA_SIZE);
		close(fd);
	}
	unlinkat(vb_fabric_dir(), name, 0);
}

static bool outlast_users(uint32_t slot, bool patient)
{
	unsigned rounds = 0;

	while (vb_guard_any(names_object_in, slot)) {
		if (!patient)
			return false;
		vb_back_off(&rounds);
	}
	return true;
}

void vb_reap_arena(uint32_t slot, bool patient, vb_object_reclaimer *reclaim_object)
{
	struct vb_arena_slot *place = &vb_fabric->arenas[slot];
	vb_pid keeper = atomic_load(&place->keeper.holder);
	char name[VB_FILE_NAME_MAX];

	if (!atomic_load(&place->in_use) || (keeper && vb_process_alive(keeper)) ||
	    vb_lock_try(&place->keeper) == VB_LOCK_BUSY)
		return;
	vb_arena_file(slot, name);
	if (atomic_load(&place->in_use) && !vb_file_is_held(vb_fabric_dir(), name)) {
		revoke_numbers(slot);
		if (outlast_users(slot, patient)) {
			free_numbers(slot, reclaim_object);
			vb_arena_outdate(slot);
			discard_file(name);
			atomic_store(&place->in_use, false);
		}
	}
	vb_lock_release(&place->keeper);
}

void vb_reap(vb_object_reclaimer *reclaim_object)
{
	vb_process_reap();
	vb_mailboxes_let_go();
	for (uint32_t slot = atomic_load(&vb_fabric->arena_count); slot--;)
		vb_reap_arena(slot, false, reclaim_object);
}
