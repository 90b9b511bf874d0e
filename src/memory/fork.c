/* A forked child gets private copies of the shared pages, as they were when it was forked. */
#include "base/fork.h"

#include <errno.h>

#include "memory/move.h"
#include "memory/pool.h"
#include "memory/registry.h"

/* Each lives in a page of its own: the heap may be among the pages that it describes. */
struct snapshots {
	struct snapshots *next;
	size_t count;
	struct snapshot {
		uint64_t position, size, copy;
	} items[128];
};

static struct snapshots *taken;

static void take_snapshot(const struct vb_mapping *mapping)
{
	if (!taken || taken->count == VB_COUNT(taken->items)) {
		struct snapshots *more = vb_pointer(vb_map_zeros(sizeof(*more)));

		if (!more)
			return;
		more->next = taken;
		taken = more;
	}
	taken->items[taken->count++] =
		(struct snapshot){ mapping->position, vb_range_size(mapping->range),
				   vb_copy_pooled(mapping) };
}

/* There is none if another thread changed the mapping just before the fork. */
static uint64_t claim_snapshot(const struct vb_mapping *mapping)
{
	for (struct snapshots *page = taken; page; page = page->next) {
		for (struct snapshot *item = page->items; item < page->items + page->count;
		     item++) {
			uint64_t copy = item->copy;

			if (copy && item->position == mapping->position &&
			    item->size == vb_range_size(mapping->range)) {
				item->copy = 0;
				return copy;
			}
		}
	}
	return vb_copy_pooled(mapping);
}

static void install_snapshot(const struct vb_mapping *mapping)
{
	/* Without room for a copy, at least the child's writes stay its own. */
	if (!vb_replace_pooled(mapping, claim_snapshot(mapping)))
		vb_map(mapping->range.start, vb_range_size(mapping->range), mapping->protection,
		       MAP_PRIVATE | MAP_FIXED, vb_pool_fd(), mapping->position);
}

static void drop_snapshots(void)
{
	while (taken) {
		struct snapshots *page = taken;

		for (size_t i = 0; i < page->count; i++) {
			if (page->items[i].copy)
				vb_unmap(page->items[i].copy, page->items[i].size);
		}
		taken = page->next;
		vb_unmap((uintptr_t)page, sizeof(*page));
	}
}

static void visit_pooled(void (*visit)(const struct vb_mapping *mapping))
{
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;

	if (!vb_extent_next(NULL))
		return;
	vb_mappings_walk(&walk, VB_ALL_ADDRESSES);
	while (vb_mappings_next(&walk, &mapping)) {
		if (mapping.kind == VB_MAPPING_POOLED)
			visit(&mapping);
	}
}

/* The registry's own lock is not kept: an allocator's handler may yet wait for one of its users. */
static void prepare(void)
{
	vb_registry_lock_moves();
	vb_registry_lock();
	visit_pooled(take_snapshot);
	vb_registry_unlock();
}

static void resume_parent(void)
{
	drop_snapshots();
	vb_registry_unlock_moves();
}

static void resume_child(void)
{
	vb_mappings_close();
	if (vb_extents_ever())
		vb_mappings_open();
	visit_pooled(install_snapshot);
	drop_snapshots();
	vb_extents_forget();
	vb_pool_close();
	vb_registry_forget();
}

__attribute__((constructor)) static void handle_forks(void)
{
	vb_fork_register(VB_FORK_MEMORY,
			 &(struct vb_fork_hooks){ prepare, resume_parent, resume_child, NULL });
}
