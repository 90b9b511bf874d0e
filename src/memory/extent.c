/* Tracks each run of pages in the pool, and moves it out once no region needs it. */
#include "memory/extent.h"

#include "base/clock.h"
#include "memory/budget.h"
#include "memory/move.h"
#include "memory/pool.h"
#include "memory/threads.h"
#include "memory/view.h"

/* The rest of the stride stays a hole, in case a raw mremap() grows the mapping. */
#define LARGEST_EXTENT (VB_EXTENT_STRIDE / 2)

enum {
	RETRY_PAUSE = 20, /* times as long as the last try took */
	SURE_MISSES = 3,  /* one search can miss a mapping that realloc() is moving */
};

static struct vb_extent extents[VB_MAX_EXTENTS];
static uint32_t slots_used, live_count;
static uint64_t last_position, next_retry;
static atomic_bool ever_moved;

bool vb_extents_can_grow(void)
{
	return vb_pool_fd() >= 0 && live_count < VB_MAX_EXTENTS &&
	       last_position + 2 * VB_EXTENT_STRIDE <= VB_POOL_SIZE && vb_budget_has_time();
}

/* Takes the lowest free slot, so that a peer's view of a dead extent is soon replaced. */
static struct vb_extent *take_slot(void)
{
	uint32_t slot = 0;

	while (slot < slots_used && extents[slot].position)
		slot++;
	slots_used = VB_MAX(slots_used, slot + 1);
	live_count++;
	return &extents[slot];
}

struct vb_extent *vb_extent_create(struct vb_range pages, uint64_t mapping_end)
{
	uint64_t began = vb_now(), position = last_position + VB_EXTENT_STRIDE;

	pages.end = VB_MIN(pages.end, pages.start + LARGEST_EXTENT);

	uint64_t moved = vb_budget_has_mappings() ? vb_move_in(pages, mapping_end, position) : 0;
	uint64_t now = vb_now();

	if (!moved) {
		vb_budget_charge(now - began, 0);
		return NULL;
	}

	struct vb_extent *extent = take_slot();

	*extent = (struct vb_extent){ .position = position,
				      .home = { pages.start, pages.start + moved },
				      .mapped = moved,
				      .born = now,
				      .cost = now - began };
	last_position = position;
	ever_moved = true;
	return extent;
}

uint32_t vb_extent_slot(const struct vb_extent *extent)
{
	return (uint32_t)(extent - extents);
}

struct vb_extent *vb_extent_next(const struct vb_extent *previous)
{
	for (uint32_t slot = previous ? vb_extent_slot(previous) + 1 : 0; slot < slots_used;
	     slot++) {
		if (extents[slot].position)
			return &extents[slot];
	}
	return NULL;
}

static bool maps_extent(const struct vb_mapping *mapping, const struct vb_extent *extent)
{
	return mapping->kind == VB_MAPPING_POOLED &&
	       mapping->position - extent->position < VB_EXTENT_STRIDE;
}

struct vb_extent *vb_extent_of(const struct vb_mapping *mapping)
{
	struct vb_extent *extent = NULL;

	while ((extent = vb_extent_next(extent)) && !maps_extent(mapping, extent))
		;
	return extent;
}

static bool find_mapping(const struct vb_extent *extent, struct vb_range range,
			 struct vb_mapping *mapping)
{
	struct vb_mapping_walk walk;

	vb_mappings_walk(&walk, range);
	while (vb_mappings_next(&walk, mapping)) {
		if (maps_extent(mapping, extent))
			return true;
	}
	return false;
}

static bool is_at_home(const struct vb_mapping *mapping, const struct vb_extent *extent)
{
	return mapping->range.start - extent->home.start == mapping->position - extent->position &&
	       mapping->whole.end <= extent->home.end;
}

static bool move_out(struct vb_extent *extent, const struct vb_mapping *mapping)
{
	extent->strayed |= !is_at_home(mapping, extent);
	/* A shared part may still lead to pages that have left their region's addresses. */
	if (extent->shared_parts && (extent->strayed || !vb_budget_has_mappings()))
		return false;
	if (!vb_move_out(mapping))
		return false;
	extent->mapped -= VB_MIN(extent->mapped, vb_range_size(mapping->range));
	return true;
}

/*
 * Moves out the pages of the range that no live region covers. It asks the kernel what is still
 * mapped there, because programs unmap before they deregister. Returns false if some pages have to
 * stay.
 */
static bool move_out_uncovered(struct vb_extent *extent, struct vb_range range,
			       struct vb_interval *live)
{
	struct vb_mapping mapping;
	bool moved = vb_mappings_readable();

	for (struct vb_range gap; vb_range_size(gap = vb_intervals_gap(live, range));
	     range.start = gap.end) {
		for (struct vb_range left = gap; find_mapping(extent, left, &mapping);
		     left.start = mapping.range.end)
			moved &= move_out(extent, &mapping);
	}
	extent->strayed |= !moved;
	return moved;
}

/* Returns whether no mapping of the extent is left anywhere. */
static bool move_out_strays(struct vb_extent *extent, struct vb_interval *live)
{
	struct vb_range left = VB_ALL_ADDRESSES;
	struct vb_mapping mapping, rest;
	bool gone = true;

	for (; find_mapping(extent, left, &mapping); left.start = mapping.range.end) {
		extent->strayed |= !is_at_home(&mapping, extent);
		move_out_uncovered(extent, mapping.range, live);
		gone &= !find_mapping(extent, mapping.range, &rest);
	}
	return gone;
}

/*
 * Frees the extent, and all of the pool between its live neighbours. Faults on remnants may have
 * put pages of zeros there.
 */
static void retire(struct vb_extent *extent)
{
	struct vb_range unused = { 0, VB_POOL_SIZE };

	for (struct vb_extent *other = NULL; (other = vb_extent_next(other));) {
		if (other->position < extent->position)
			unused.start = VB_MAX(unused.start, other->position + VB_EXTENT_STRIDE);
		else if (other != extent)
			unused.end = VB_MIN(unused.end, other->position);
	}
	vb_pool_discard(unused.start, vb_range_size(unused));
	extent->position = 0;
	live_count--;
	while (slots_used && !extents[slots_used - 1].position)
		slots_used--;
}

void vb_extent_settle(struct vb_extent *extent, struct vb_range pages, struct vb_interval *live)
{
	uint64_t began = vb_now();

	bool finished = move_out_uncovered(extent, vb_range_common(pages, extent->home), live) &&
			!extent->shared_parts &&
			((!extent->mapped && !extent->strayed) || move_out_strays(extent, live));

	if (finished)
		retire(extent);
	extent->cost += vb_now() - began;
	if (finished)
		vb_budget_charge(extent->cost, began - extent->born);
}

static struct vb_extent *next_leftover(struct vb_extent *extent)
{
	while ((extent = vb_extent_next(extent)) && extent->shared_parts)
		;
	return extent;
}

bool vb_extents_any_leftover(void)
{
	return next_leftover(NULL);
}

void vb_extents_retry_leftovers(struct vb_interval *live, bool now)
{
	uint64_t began = vb_now();

	if ((!now && began < next_retry) || !next_leftover(NULL) || !vb_mappings_readable())
		return;
	for (struct vb_extent *extent = NULL; (extent = next_leftover(extent));) {
		if (!move_out_uncovered(extent, extent->home, live))
			continue;
		/*
		 * Another thread could be moving a mapping, so one search proves nothing unless we
		 * are alone.
		 */
		if ((!extent->mapped || vb_threads_alone()) && move_out_strays(extent, live))
			retire(extent);
	}
	next_retry = vb_now() + (vb_now() - began) * RETRY_PAUSE;
}

bool vb_extents_reap_leftovers(void)
{
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;
	struct vb_extent *extent = NULL;

	if (!vb_mappings_readable())
		return vb_extents_any_leftover();
	while ((extent = next_leftover(extent)))
		extent->misses++;
	for (vb_mappings_walk_shared(&walk); vb_mappings_next(&walk, &mapping);) {
		if (mapping.kind == VB_MAPPING_POOLED && (extent = vb_extent_of(&mapping)))
			extent->misses = 0;
	}
	for (extent = NULL; (extent = next_leftover(extent));) {
		if (extent->misses >= SURE_MISSES)
			retire(extent);
	}
	return vb_extents_any_leftover();
}

uint32_t vb_extents_count(void)
{
	return live_count;
}

bool vb_extents_any_strayed(void)
{
	for (struct vb_extent *extent = NULL; (extent = vb_extent_next(extent));) {
		if (extent->strayed)
			return true;
	}
	return false;
}

bool vb_extents_ever(void)
{
	return ever_moved;
}

void vb_extents_forget(void)
{
	while (slots_used)
		extents[--slots_used].position = 0;
	live_count = 0;
	last_position = next_retry = 0;
	vb_budget_reset();
}
