/* The set of this process's registered regions, and the two locks over it. */
#include "memory/registry.h"

#include "base/cancellation.h"
#include "base/mutex.h"
#include "base/random.h"

enum {
	RECORDS_PER_BLOCK = 1024
};

static struct vb_mutex moves_mutex = VB_MUTEX(VB_RANK_PAGE_MOVES);
static struct vb_mutex registry_mutex = VB_MUTEX(VB_RANK_REGIONS);
static VB_THREAD_LOCAL volatile bool inside;

/* A lock's holder reads files, and must not be cancelled there. These are the states to restore. */
static int moves_cancel_state, registry_cancel_state;

struct block {
	struct block *next;
	struct vb_record records[RECORDS_PER_BLOCK];
};

static struct block *blocks;
static struct vb_interval *intervals, *spares;
static atomic_size_t record_count;
static uint64_t last_serial;

static void lock(struct vb_mutex *mutex, int *cancel_state)
{
	int state = vb_cancellation_disable();

	vb_mutex_lock(mutex);
	*cancel_state = state;
}

static void unlock(struct vb_mutex *mutex, int cancel_state)
{
	vb_mutex_unlock(mutex);
	vb_cancellation_restore(&cancel_state);
}

void vb_registry_lock(void)
{
	inside = true;
	lock(&registry_mutex, &registry_cancel_state);
}

void vb_registry_unlock(void)
{
	vb_mappings_end_walks();
	unlock(&registry_mutex, registry_cancel_state);
	inside = false;
}

void vb_registry_lock_moves(void)
{
	lock(&moves_mutex, &moves_cancel_state);
}

void vb_registry_unlock_moves(void)
{
	unlock(&moves_mutex, moves_cancel_state);
}

bool vb_registry_watching(void)
{
	return (record_count || vb_extents_ever()) && !inside;
}

struct vb_interval *vb_registry_intervals(void)
{
	return intervals;
}

static struct vb_record *record_of(struct vb_interval *pages)
{
	return pages ? vb_container_of(pages, struct vb_record, pages) : NULL;
}

static void keep_spare(struct vb_record *record)
{
	record->pages.child[0] = spares;
	spares = &record->pages;
}

struct vb_record *vb_record_new(void)
{
	if (!spares) {
		struct block *block = vb_pointer(vb_map_zeros(sizeof(*block)));

		if (!block)
			return NULL;
		block->next = blocks;
		blocks = block;
		for (size_t i = 0; i < RECORDS_PER_BLOCK; i++)
			keep_spare(&block->records[i]);
	}
	/*
	 * Serial numbers start at random, so that another process's region at the same place
	 * differs.
	 */
	if (!last_serial)
		last_serial = vb_random() >> (VB_STATE_SERIAL_SHIFT + 1);

	struct vb_record *record = record_of(spares);

	spares = spares->child[0];
	*record = (struct vb_record){ .pages.tag = ++last_serial };
	return record;
}

void vb_record_add(struct vb_record *record)
{
	vb_intervals_add(&intervals, &record->pages);
	record_count++;
}

struct vb_record *vb_record_find(uint64_t address, uint64_t serial)
{
	return record_of(vb_intervals_find(intervals, vb_page_floor(address), serial));
}

struct vb_record *vb_record_next(struct vb_range pages, const struct vb_record *previous)
{
	return record_of(vb_intervals_next(intervals, pages, previous ? &previous->pages : NULL));
}

void vb_record_drop(struct vb_record *record)
{
	struct vb_range pages = record->pages.range;

	vb_intervals_remove(&intervals, &record->pages);
	if (record->extent)
		record->extent->shared_parts--;
	for (struct vb_extent *extent = NULL;
	     record->touches_pool && (extent = vb_extent_next(extent));) {
		if (extent == record->extent || vb_range_size(vb_range_common(extent->home, pages)))
			vb_extent_settle(extent, pages, intervals);
	}
	keep_spare(record);
	record_count--;
}

/* 0 if the registration has ended. */
static uint64_t state_of(const struct vb_record *record)
{
	uint64_t state = vb_arena_lasts(record->arena_id) ? atomic_load(&record->region->state) : 0;

	return state >> VB_STATE_SERIAL_SHIFT == record->pages.tag ? state : 0;
}

bool vb_record_is_current(const struct vb_record *record)
{
	return state_of(record);
}

bool vb_record_begin_change(const struct vb_record *record)
{
	uint64_t state = state_of(record);

	/* Only deregistration can make the exchange fail. */
	return state && atomic_compare_exchange_strong(&record->region->state, &state,
						       state | VB_STATE_BUSY);
}

void vb_record_end_change(const struct vb_record *record)
{
	atomic_fetch_and(&record->region->state, ~(uint64_t)VB_STATE_BUSY);
}

void vb_registry_clear(void)
{
	while (intervals)
		vb_record_drop(record_of(intervals));
	while (blocks) {
		struct block *block = blocks;

		blocks = block->next;
		vb_unmap((uintptr_t)block, sizeof(*block));
	}
	spares = NULL;
}

void vb_registry_forget(void)
{
	intervals = NULL;
	record_count = 0;
	last_serial = 0;
	vb_registry_clear();
	/* Another thread of the parent may have held it. */
	vb_mutex_reset(&registry_mutex);
	vb_registry_unlock_moves();
}
