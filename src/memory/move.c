/* Moving pages into the pool. */
#include "memory/move.h"

#include <pthread.h>

#include "base/clock.h"
#include "fabric/settings.h"
#include "memory/barrier.h"
#include "memory/budget.h"
#include "memory/futexes.h"
#include "memory/pins.h"
#include "memory/pool.h"
#include "memory/threads.h"

#define SLOW_CHECK (500 * VB_MICROSECOND)

/* Pages of zeros stay holes, so untouched memory costs nothing. */
static bool write_to_pool(struct vb_range pages, uint64_t position)
{
	uint64_t page_size = vb_page_size(), run = pages.start;

	for (uint64_t page = pages.start; page <= pages.end; page += page_size) {
		if (page < pages.end && !vb_is_zero_page(page, page_size))
			continue;
		if (!vb_file_transfer(vb_pool_fd(), position + (run - pages.start), run, page - run,
				      true))
			return false;
		run = page + page_size;
	}
	return true;
}

static bool move_step_in(struct vb_range pages, uint64_t position, int barrier)
{
	bool moved = vb_populate(pages, false) && write_to_pool(pages, position) &&
		     vb_map(pages.start, vb_range_size(pages), VB_READ_WRITE,
			    MAP_SHARED | MAP_FIXED, vb_pool_fd(), position);

	if (!moved)
		vb_pool_discard(position, vb_range_size(pages));
	else if (vb_is_locked(pages)) /* by mlockall(MCL_FUTURE), which came after these pages */
		syscall(SYS_munlock, pages.start, vb_range_size(pages));
	vb_barrier_wake(barrier, pages);
	return moved;
}

/*
 * Whether the pages can move. The barrier is raised first, so that no pin or waiter can come after
 * the checks.
 */
static bool is_safe(struct vb_range pages, int barrier)
{
	bool alone = barrier < 0;

	/*
	 * A user-mode barrier would make an O_DIRECT or io_uring read fail, so look for those
	 * first.
	 */
	if (!alone && vb_settings()->memory == VB_MEMORY_SHARE && vb_pins_possible(false))
		return false;
	if (!alone && (!vb_populate(pages, false) || !vb_barrier_raise(barrier, pages)))
		return false;

	uint64_t began = vb_now();
	bool safe = !vb_pins_possible(alone) && (alone || vb_futexes_none(pages));
	uint64_t took = vb_now() - began;

	/*
	 * With many descriptors, or more busy threads than CPUs, these checks are slow for every
	 * registration, so they are charged to the budget.
	 */
	if (safe && took > SLOW_CHECK)
		vb_budget_charge(took, 0);
	return safe;
}

uint64_t vb_move_in(struct vb_range pages, uint64_t mapping_end, uint64_t position)
{
	struct vb_range reach = { pages.start, mapping_end };
	bool alone = vb_threads_alone();
	int barrier = alone ? -1 : vb_barrier_open(pages, false);
	uint64_t moved = 0;

	if ((alone || (barrier >= 0 && !vb_threads_stack_in(reach))) && !vb_is_locked(pages) &&
	    !vb_mappings_advice(pages)) {
		sigset_t signals = vb_block_signals();
		bool safe = is_safe(pages, barrier);

		for (struct vb_range left = pages; safe && vb_range_size(left);
		     left.start += VB_MOVE_STEP) {
			if (!move_step_in(vb_first_step(left), position + moved, barrier))
				break;
			moved += vb_range_size(vb_first_step(left));
		}
		vb_close(&barrier);
		pthread_sigmask(SIG_SETMASK, &signals, NULL);
	}
	vb_close(&barrier);
	return moved;
}
