/* Registering and deregistering regions, and choosing the part of each that is shared. */
#include "memory/region.h"

#include <errno.h>

#include "base/clock.h"
#include "base/journal.h"
#include "base/spin.h"
#include "devtools/valgrind.h"
#include "fabric/service.h"
#include "memory/exchange.h"
#include "memory/peers.h"
#include "memory/pool.h"
#include "memory/proc.h"
#include "memory/registry.h"
#include "memory/survey.h"
#include "memory/threads.h"

#define REAP_INTERVAL (100 * VB_MILLISECOND)

enum {
	REAP_PAUSE = 100 /* times as long as the last search took */
};

static void lock_for_moving(void)
{
	vb_registry_lock_moves();
	vb_registry_lock();
}

/*
 * free() unmaps without the shim seeing it, so a timer looks for as long as any leftover remains.
 */
static void reap_leftovers(struct vb_timer *timer)
{
	vb_registry_lock();

	uint64_t began = vb_now();
	bool more = vb_extents_reap_leftovers();

	vb_registry_unlock();
	if (more)
		vb_timer_arm(timer,
			     vb_now() + VB_MAX(REAP_INTERVAL, (vb_now() - began) * REAP_PAUSE));
}

static struct vb_timer reaper = { .fire = reap_leftovers };

static void release(uint64_t address, uint64_t serial)
{
	lock_for_moving();

	struct vb_record *record = vb_record_find(address, serial);
	bool touched_pool = record && record->touches_pool;

	if (touched_pool)
		vb_extents_retry_leftovers(vb_registry_intervals(), false);
	if (record)
		vb_record_drop(record);

	bool leftovers = touched_pool && vb_extents_any_leftover();

	vb_registry_unlock();
	vb_registry_unlock_moves();
	if (leftovers)
		vb_timer_arm(&reaper, vb_now() + REAP_INTERVAL);
}

int vb_memory_attach(void)
{
	struct vb_error error;

	if (vb_exchange_is_open()) {
		vb_memory_sweep();
		return 0;
	}
	if (!vb_self && !vb_process_join(&error))
		return error.code;
	lock_for_moving();
	vb_proc_hold();
	vb_mappings_open();
	vb_threads_note_service(true);
	vb_extents_retry_leftovers(vb_registry_intervals(), true);
	/* Only one pool is known at a time, and leftovers may still need the last. */
	if (vb_mappings_known() && vb_settings()->memory != VB_MEMORY_COPY &&
	    !vb_valgrind_is_present() && !vb_extents_count())
		vb_pool_open();
	vb_registry_unlock();
	vb_registry_unlock_moves();
	return vb_exchange_open(release);
}

/* Drops regions that another process has deregistered, if its message has not arrived yet. */
static void drop_ended(struct vb_range pages)
{
	for (struct vb_record *record;
	     (record = vb_record_next(pages, NULL)) && !vb_record_is_current(record);)
		vb_record_drop(record);
}

static void open_shared_part(struct vb_record *record, struct vb_extent *extent,
			     struct vb_range pages, uint64_t position)
{
	struct vb_region *region = record->region;
	uint64_t extent_size = vb_range_size(extent->home);
	struct vb_range bytes = { region->address, region->address + region->length };

	/*
	 * Share nothing if the mapping has grown past the extent, where no view reaches, or if its
	 * pool is closed.
	 */
	if (position - extent->position + vb_range_size(pages) > extent_size || vb_pool_fd() < 0)
		return;
	bytes = vb_range_common(bytes, pages);
	region->shared_part = (struct vb_shared_part){
		.offset = bytes.start - region->address,
		.length = vb_range_size(bytes),
		.position = position + (bytes.start - pages.start),
		.extent_slot = vb_extent_slot(extent),
		.extent_pages = (uint32_t)(extent_size / vb_page_size()),
	};
	if (extent->locked_atomics)
		region->state |= VB_STATE_LOCKED_ATOMICS;
	extent->shared_parts++;
	record->extent = extent;
}

/*
 * Gives the region the longest possible shared part. Returns whether the region also has pooled
 * pages outside that part.
 */
static bool choose_shared_part(struct vb_record *record, const struct vb_survey *survey)
{
	const struct vb_mapping *pooled = &survey->pooled;
	struct vb_extent *extent = NULL;

	if (vb_range_size(survey->fresh) > vb_range_size(pooled->range))
		extent = vb_extent_create(survey->fresh, survey->fresh_mapping_end);
	if (extent) {
		open_shared_part(record, extent, extent->home, extent->position);
		return survey->pooled_count;
	}
	if (survey->pooled_count && (extent = vb_extent_of(pooled)))
		open_shared_part(record, extent, pooled->range, pooled->position);
	return survey->pooled_count > (record->extent ? 1U : 0U);
}

static void lock_atomics_of(struct vb_extent *extent)
{
	struct vb_range holders = extent->strayed ? VB_ALL_ADDRESSES : extent->home;

	extent->locked_atomics = true;
	for (struct vb_record *record = NULL; (record = vb_record_next(holders, record));) {
		if (record->extent == extent && vb_record_begin_change(record)) {
			record->region->state |= VB_STATE_LOCKED_ATOMICS;
			vb_record_end_change(record);
		}
	}
}

/*
 * An atomic that goes through the kernel is a read and a write under a lock, so those that come
 * through shared parts on the same pages must take that lock too.
 */
static void lock_atomics_on(struct vb_range pages)
{
	for (struct vb_extent *extent = NULL; (extent = vb_extent_next(extent));) {
		if (!extent->locked_atomics &&
		    (extent->strayed || vb_range_size(vb_range_common(extent->home, pages))))
			lock_atomics_of(extent);
	}
}

static int enter(const struct vb_arena *arena, struct vb_region *region, unsigned flags)
{
	struct vb_range bytes = { region->address, region->address + region->length };
	struct vb_range pages = vb_pages_around(region->address, region->length);
	bool on_demand = flags & VB_REGION_ON_DEMAND;
	struct vb_survey survey = { .aliased = true };

	drop_ended(pages);
	if (!on_demand && !vb_survey_range(&survey, bytes, flags & VB_REGION_WRITABLE))
		return EFAULT;

	struct vb_record *record = vb_record_new();

	if (!record)
		return ENOMEM;
	record->pages.range = pages;
	record->region = region;
	record->arena_id = arena->id;
	record->flags = flags;
	region->file_identity = survey.file_identity;
	region->direct_for = on_demand ? VB_PID_NEVER_ALIVE : region->owner;
	region->state = record->pages.tag << VB_STATE_SERIAL_SHIFT |
			(on_demand ? VB_STATE_ON_DEMAND : 0) |
			(survey.aliased ? VB_STATE_ALIASED : 0);

	bool beside_shared_part = on_demand || choose_shared_part(record, &survey);

	if (region->keeps_old_pages && record->extent) {
		region->direct_for = VB_PID_NEVER_ALIVE;
		region->avoids_address = true;
	}
	record->touches_pool = beside_shared_part || record->extent;
	vb_record_add(record);
	if (beside_shared_part) {
		region->state |= VB_STATE_BESIDE_SHARED_PART;
		lock_atomics_on(pages);
	}
	return 0;
}

static bool keeps_old_pages(unsigned flags)
{
	if (!vb_hostile_does(VB_STALE_PAGES) || (flags & VB_REGION_ON_DEMAND))
		return false;

	const struct vb_subject subject =
		vb_subject_of(VB_SUBJECT_MR, vb_hostile_enrol(VB_SUBJECT_MR), 1);

	if (!vb_subject_suffers(&subject, VB_STALE_PAGES))
		return false;
	vb_journal_decision(&subject, VB_STALE_PAGES, true,
			    "is registered, and keeps its pages if they are given back");
	return true;
}

int vb_region_register(const struct vb_arena *arena, struct vb_region *region, void *address,
		       size_t length, unsigned flags)
{
	int err = vb_exchange_is_open() ? 0 : vb_memory_attach();

	if (err)
		return err;
	*region = (struct vb_region){ .owner = vb_self,
				      .address = (uintptr_t)address,
				      .length = length,
				      .keeps_old_pages = keeps_old_pages(flags) };
	lock_for_moving();
	err = enter(arena, region, flags);
	vb_registry_unlock();
	vb_registry_unlock_moves();
	return err;
}

bool vb_memory_has_regions(void)
{
	struct vb_record *record = NULL;

	vb_registry_lock();
	while ((record = vb_record_next(VB_ALL_ADDRESSES, record)) && !vb_record_is_current(record))
		;
	vb_registry_unlock();
	return record;
}

/* Returns its serial number. Afterwards the owner writes no more to the region. */
static uint64_t end_registration(struct vb_region *region)
{
	unsigned rounds = 0;

	for (;;) {
		uint64_t state = atomic_load(&region->state);

		if ((!(state & VB_STATE_BUSY) || !vb_process_alive(region->owner)) &&
		    atomic_compare_exchange_strong(&region->state, &state, 0))
			return state >> VB_STATE_SERIAL_SHIFT;
		vb_back_off(&rounds);
	}
}

void vb_region_deregister(struct vb_region *region)
{
	uint64_t serial = end_registration(region);

	if (region->owner == vb_self)
		release(region->address, serial);
	else if (vb_process_alive(region->owner) && !vb_memory_attach())
		vb_exchange_tell_ended(region->owner, region->address, serial);
	else
		vb_memory_sweep();
}
