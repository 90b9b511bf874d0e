/* What the shim does when the program unmaps, protects or advises memory. remap.c has mremap(). */
#include "memory/hooks.h"

#include <errno.h>

#include "base/hostile.h"
#include "memory/change.h"
#include "memory/extent.h"
#include "memory/move.h"
#include "memory/pool.h"

#define MOVED_KINDS (1U << VB_MAPPING_POOLED | 1U << VB_MAPPING_REMNANT)

void verbena_before_mprotect(void *address, size_t length, int protection)
{
	struct vb_range pages;

	if ((protection & VB_READ_WRITE) == VB_READ_WRITE ||
	    !vb_change_begin(address, length, &pages))
		return;
	vb_change_protection(pages, protection);
	vb_change_end();
}

void verbena_before_replacing(void *address, size_t length)
{
	verbena_before_mprotect(address, length, PROT_NONE);
}

void verbena_after_replacing(void *address, size_t length)
{
	struct vb_range pages;

	if (!vb_change_begin(address, length, &pages))
		return;
	vb_change_gone(pages);
	vb_change_end();
}

static bool is_leftover(const struct vb_mapping *mapping)
{
	const struct vb_extent *extent = vb_extent_of(mapping);

	return extent && !extent->shared_parts;
}

/* The pages stay in the pool for their regions, as pinned pages would. */
static void detach(const struct vb_mapping *mapping)
{
	if (is_leftover(mapping))
		vb_pool_discard_mapped(mapping);
	vb_replace_with_zeros(mapping->range, mapping->protection);
}

void verbena_before_munmap(void *address, size_t length)
{
	struct vb_range pages;

	verbena_after_replacing(address, length);
	if (!vb_change_begin(address, length, &pages))
		return;
	/*
	 * Replace pooled pages first. Otherwise a deregistration in another thread could find them,
	 * and remap addresses that have been unmapped by then.
	 */
	vb_change_pooled(pages, detach);
	vb_change_end();
}

void verbena_before_shmdt(const void *address)
{
	struct vb_mapping mapping;
	struct vb_range pages;

	if (!vb_change_begin(address, 1, &pages))
		return;
	if (vb_mapping_at(pages, &mapping) && mapping.kind == VB_MAPPING_FILE && mapping.shared &&
	    !mapping.position)
		vb_change_gone(mapping.whole);
	vb_change_end();
}

static void discard_unless_locked(const struct vb_mapping *mapping)
{
	if (!vb_is_locked(mapping->range))
		vb_pool_discard_mapped(mapping);
}

/* Without its private pages, a remnant would show the pool again. */
static void zero_remnants(struct vb_range pages, int advice)
{
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;

	for (vb_mappings_walk(&walk, pages); vb_mappings_next(&walk, &mapping);) {
		if (mapping.kind == VB_MAPPING_REMNANT &&
		    (advice == MADV_DONTNEED_LOCKED || !vb_is_locked(mapping.range)))
			vb_remnant_zero(&mapping);
	}
}

/* A shared mapping gets the same pages back, and the kernel leaves locked ones alone. */
static void part_from_regions(struct vb_range pages)
{
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;

	for (vb_mappings_walk(&walk, pages); vb_mappings_next(&walk, &mapping);) {
		if (mapping.kind == VB_MAPPING_FILE || vb_is_locked(mapping.range))
			continue;
		vb_change_dropped(mapping.range);
		if (mapping.kind == VB_MAPPING_POOLED)
			detach(&mapping);
	}
}

static void zero_moved(void *address, size_t length, int advice)
{
	struct vb_range pages;

	if (!vb_change_begin(address, length, &pages))
		return;
	if (vb_hostile_does(VB_STALE_PAGES) && vb_change_keeps_old_pages(pages))
		part_from_regions(pages);
	vb_change_pooled(pages,
			 advice == MADV_DONTNEED ? discard_unless_locked : vb_pool_discard_mapped);
	if (vb_remnants_ever())
		zero_remnants(pages, advice);
	vb_change_end();
}

/* The kinds of mapping in a range, as a set of bits. */
static unsigned kinds_in(void *address, size_t length)
{
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;
	struct vb_range pages;
	unsigned kinds = 0;

	if (!vb_change_begin(address, length, &pages))
		return 0;
	vb_mappings_walk(&walk, pages);
	while (vb_mappings_next(&walk, &mapping))
		kinds |= 1U << mapping.kind;
	vb_change_end();
	return kinds;
}

/*
 * The kernel refuses MADV_FREE on a file, and so on moved pages. It is allowed to leave the bytes
 * alone, so for those pages doing nothing is correct.
 */
static int free_lazily(vb_madvise_call *next, void *address, size_t length)
{
	int result = next(address, length, MADV_FREE);

	if (!result || errno != EINVAL)
		return result;

	unsigned kinds = kinds_in(address, length);

	return (kinds & MOVED_KINDS) && !(kinds & 1U << VB_MAPPING_FILE) ? 0 : result;
}

int verbena_madvise(vb_madvise_call *next, void *address, size_t length, int advice)
{
	switch (advice) {
	case MADV_DONTNEED:
	case MADV_DONTNEED_LOCKED:
		zero_moved(address, length, advice);
		break;
	case MADV_FREE:
		return free_lazily(next, address, length);
	case MADV_REMOVE:
		if (!(kinds_in(address, length) & MOVED_KINDS))
			break;
		errno = EINVAL;
		return -1;
	case MADV_DONTFORK:
	case MADV_DONTDUMP:
	case MADV_WIPEONFORK:
		vb_mappings_expect_advice();
		break;
	default:
		break;
	}
	return next(address, length, advice);
}
