/* Moving pages out of the pool, so that they are private memory again. */
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/sysinfo.h>

#include "fabric/service.h"
#include "memory/barrier.h"
#include "memory/futexes.h"
#include "memory/move.h"
#include "memory/pins.h"
#include "memory/pool.h"
#include "memory/threads.h"

enum {
	PAUSE_ATTEMPTS = 8,
};

static bool made_remnants;

/* What a new mapping would lose. */
struct traits {
	unsigned advice;
	bool locked;
};

static struct traits traits_of(struct vb_range pages)
{
	return (struct traits){ vb_mappings_advice(pages), vb_is_locked(pages) };
}

static void restore(struct vb_range pages, struct traits traits)
{
	if (traits.advice & VB_ADVICE_DONTFORK)
		vb_advise(pages, MADV_DONTFORK);
	if (traits.advice & VB_ADVICE_DONTDUMP)
		vb_advise(pages, MADV_DONTDUMP);
	if (traits.locked != vb_is_locked(pages))
		syscall(traits.locked ? SYS_mlock : SYS_munlock, pages.start, vb_range_size(pages));
}

static struct vb_mapping part_of(const struct vb_mapping *mapping, struct vb_range range)
{
	struct vb_mapping part = *mapping;

	part.range = range;
	part.position += range.start - mapping->range.start;
	return part;
}

/*
 * For use while no other thread runs. The new mapping merges with its neighbours, as the original
 * did.
 */
static bool refill_in_place(const struct vb_mapping *mapping)
{
	if (!vb_replace_with_zeros(mapping->range, mapping->protection))
		return false;
	vb_pool_drain(mapping->position, mapping->range);
	return true;
}

/*
 * For use while nobody can write. The steps are cut from one mapping, so they merge into one again.
 */
static bool replace_by_copy(const struct vb_mapping *mapping, int barrier)
{
	uint64_t size = vb_range_size(mapping->range), copy = vb_map_zeros(size), done = 0;

	while (copy && done < size) {
		struct vb_range left = { mapping->range.start + done, mapping->range.end };
		struct vb_mapping step = part_of(mapping, vb_first_step(left));
		uint64_t step_size = vb_range_size(step.range);

		if (!vb_pool_copy(&step, copy + done) ||
		    syscall(SYS_mprotect, copy + done, step_size, (long)step.protection) ||
		    !vb_relocate(copy + done, step.range.start, step_size)) {
			vb_unmap(copy + done, size - done);
			break;
		}
		vb_barrier_wake(barrier, step.range);
		if (step.kind == VB_MAPPING_POOLED)
			vb_pool_discard(step.position, step_size);
		done += step_size;
	}
	return done == size;
}

/* A waiter takes this for a spurious wake-up, and waits again on the page that is there now. */
static bool wake_on_old_page(uint64_t address, const void *argument)
{
	const struct vb_mapping *mapping = argument;
	uint64_t page = vb_page_floor(address);
	uint64_t old = vb_map(0, vb_page_size(), VB_READ_WRITE, MAP_SHARED, vb_pool_fd(),
			      mapping->position + (page - mapping->range.start));

	if (old) {
		syscall(SYS_futex, old + (address - page), (long)FUTEX_WAKE, (long)INT_MAX);
		vb_unmap(old, vb_page_size());
	}
	return true;
}

static bool can_afford_untouched(const struct vb_mapping *mapping)
{
	uint64_t untouched = vb_range_size(mapping->range);
	struct vb_range left = { mapping->position, mapping->position + untouched };
	struct sysinfo memory;

	for (struct vb_range data; vb_range_size(data = vb_pool_next_data(left));
	     left.start = data.end)
		untouched -= vb_range_size(data);
	return !sysinfo(&memory) && untouched <= (uint64_t)memory.freeram * memory.mem_unit / 4;
}

/*
 * Needs no barrier, because copy-on-write does the copying, but leaves a remnant. Untouched pages
 * are copied too: they would go on showing the pool, and take a page in it when first used.
 */
static bool remap_privately(const struct vb_mapping *mapping)
{
	if (mapping->kind != VB_MAPPING_POOLED || vb_pool_fd() < 0 ||
	    !can_afford_untouched(mapping) || !vb_futexes_none(mapping->range) ||
	    vb_pins_possible(false) ||
	    !vb_map(mapping->range.start, vb_range_size(mapping->range), mapping->protection,
		    MAP_PRIVATE | MAP_FIXED, vb_pool_fd(), mapping->position))
		return false;
	made_remnants = true;
	vb_futexes_all(mapping->range, wake_on_old_page, mapping);
	for (struct vb_range left = mapping->range; vb_range_size(left);
	     left.start += VB_MOVE_STEP) {
		struct vb_mapping step = part_of(mapping, vb_first_step(left));

		vb_populate(step.range, true);
		vb_pool_discard(step.position, vb_range_size(step.range));
	}
	return true;
}

static bool move_beside_threads(const struct vb_mapping *mapping)
{
	bool writable = mapping->protection & PROT_WRITE;
	int barrier = writable ? vb_barrier_open(mapping->range, true) : -1;

	if (writable && barrier < 0)
		return remap_privately(mapping);

	bool moved = (!writable || vb_barrier_raise(barrier, mapping->range)) &&
		     !vb_pins_possible(false) && vb_futexes_none(mapping->range) &&
		     replace_by_copy(mapping, barrier);

	vb_close(&barrier);
	return moved;
}

static bool move_alone(const struct vb_mapping *mapping)
{
	if (vb_pins_possible(true))
		return false;
	if (mapping->kind == VB_MAPPING_POOLED && (mapping->protection & PROT_WRITE) &&
	    vb_pool_fd() >= 0)
		return refill_in_place(mapping);
	return replace_by_copy(mapping, -1);
}

static bool pause_service_thread(void)
{
	if (!vb_threads_alone())
		return false;
	for (int attempt = 0; attempt < PAUSE_ATTEMPTS; attempt++) {
		if (vb_service_try_pause())
			return true;
		sched_yield();
	}
	return false;
}

/*
 * Registered pages that were freed can be reused, even for this thread's stack or TLS or by the
 * service thread. So neither may write to them in the middle of a move.
 */
static bool make_private(const struct vb_mapping *mapping)
{
	if (vb_range_has(mapping->whole, (uintptr_t)__builtin_frame_address(0)) ||
	    vb_range_has(mapping->whole, (uintptr_t)&errno))
		return remap_privately(mapping);
	if (!pause_service_thread())
		return move_beside_threads(mapping);

	bool moved = move_alone(mapping);

	vb_service_resume();
	return moved;
}

bool vb_move_out(const struct vb_mapping *mapping)
{
	struct traits traits = traits_of(mapping->range);
	sigset_t signals = vb_block_signals();
	bool moved = make_private(mapping);

	pthread_sigmask(SIG_SETMASK, &signals, NULL);
	if (moved)
		restore(mapping->range, traits);
	return moved;
}

bool vb_remnants_ever(void)
{
	return made_remnants;
}

void vb_remnant_zero(const struct vb_mapping *mapping)
{
	struct traits traits = traits_of(mapping->range);

	if (vb_replace_with_zeros(mapping->range, mapping->protection))
		restore(mapping->range, traits);
}

void vb_remnants_replace(void)
{
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;
	struct vb_range left = VB_ALL_ADDRESSES;

	if (!made_remnants)
		return;
	/* A move walks the mappings too, so each search starts anew. */
	for (vb_mappings_walk(&walk, left); vb_mappings_next(&walk, &mapping);) {
		if (mapping.kind != VB_MAPPING_REMNANT)
			continue;
		vb_move_out(&mapping);
		left.start = mapping.range.end;
		vb_mappings_walk(&walk, left);
	}
}
