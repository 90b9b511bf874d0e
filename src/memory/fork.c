/*
 * A forked child gets private copies of the shared pages, as they were when it was forked. A
 * process that leaves its fabric gets its own pages back.
 */
#include "base/lifecycle.h"

#include "memory/move.h"
#include "memory/pool.h"
#include "memory/proc.h"
#include "memory/registry.h"
#include "memory/threads.h"

/* These are mapped, not allocated, because the heap may be among the pages that they describe. */
struct snapshots {
	struct snapshots *next;
	size_t count;
	struct snapshot {
		struct vb_mapping mapping;
		uint64_t copy;
	} items[128];
};

static struct snapshots *taken;

/* A private copy of a pooled mapping's bytes, somewhere else. 0 if there is no room. */
static uint64_t copy_of(const struct vb_mapping *mapping)
{
	uint64_t size = vb_range_size(mapping->range), copy = vb_map_zeros(size);

	if (!copy || vb_pool_copy(mapping, copy))
		return copy;
	vb_unmap(copy, size);
	return 0;
}

static void take_snapshot(const struct vb_mapping *mapping)
{
	if (!taken || taken->count == VB_COUNT(taken->items)) {
		struct snapshots *more = vb_pointer(vb_map_zeros(sizeof(*more)));

		if (!more)
			return;
		more->next = taken;
		taken = more;
	}
	taken->items[taken->count++] = (struct snapshot){ *mapping, copy_of(mapping) };
}

/*
 * Finds the copy made before the fork. If another thread has changed the mapping since, it makes a
 * new one.
 */
static uint64_t claim_snapshot(const struct vb_mapping *mapping)
{
	for (struct snapshots *page = taken; page; page = page->next) {
		for (struct snapshot *item = page->items; item < page->items + page->count;
		     item++) {
			uint64_t copy = item->copy;

			if (copy && item->mapping.position == mapping->position &&
			    vb_range_size(item->mapping.range) == vb_range_size(mapping->range)) {
				item->copy = 0;
				return copy;
			}
		}
	}
	return copy_of(mapping);
}

static void install_snapshot(const struct vb_mapping *mapping)
{
	uint64_t size = vb_range_size(mapping->range), copy = claim_snapshot(mapping);

	if (copy && !syscall(SYS_mprotect, copy, size, (long)mapping->protection) &&
	    vb_relocate(copy, mapping->range.start, size))
		return;
	if (copy)
		vb_unmap(copy, size);
	/* Without room for a copy, at least the child's writes stay its own. */
	vb_map(mapping->range.start, size, mapping->protection, MAP_PRIVATE | MAP_FIXED,
	       vb_pool_fd(), mapping->position);
}

static void drop_snapshots(void)
{
	while (taken) {
		struct snapshots *page = taken;

		for (struct snapshot *item = page->items; item < page->items + page->count;
		     item++) {
			if (item->copy)
				vb_unmap(item->copy, vb_range_size(item->mapping.range));
		}
		taken = page->next;
		vb_unmap((uintptr_t)page, sizeof(*page));
	}
}

static bool is_shared(uint64_t page)
{
	uint64_t alias = vb_map_again((struct vb_range){ page, page + vb_page_size() });

	if (alias)
		vb_unmap(alias, vb_page_size());
	return alias;
}

/* Without /proc, assume that any shared page where the extent moved in still belongs to it. */
static void visit_home(const struct vb_extent *extent,
		       void (*visit)(const struct vb_mapping *mapping))
{
	struct vb_range home = extent->home;
	uint64_t run = home.start;

	for (uint64_t page = home.start; page <= home.end; page += vb_page_size()) {
		if (page < home.end && is_shared(page))
			continue;
		if (run < page)
			visit(&(struct vb_mapping){ .range = { run, page },
						    .position =
							    extent->position + (run - home.start),
						    .protection = VB_READ_WRITE,
						    .kind = VB_MAPPING_POOLED });
		run = page + vb_page_size();
	}
}

static void visit_pooled(void (*visit)(const struct vb_mapping *mapping))
{
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;

	if (!vb_extents_count())
		return;
	if (!vb_mappings_readable()) {
		for (struct vb_extent *extent = NULL; (extent = vb_extent_next(extent));)
			visit_home(extent, visit);
		return;
	}
	for (vb_mappings_walk_shared(&walk); vb_mappings_next(&walk, &mapping);) {
		if (mapping.kind == VB_MAPPING_POOLED)
			visit(&mapping);
	}
}

/* For a child that cannot read its mappings, and so relies on what its parent saw. */
static void install_all_snapshots(void)
{
	for (struct snapshots *page = taken; page; page = page->next) {
		for (struct snapshot *item = page->items; item < page->items + page->count;
		     item++) {
			/* The child has no mapping here if it was marked MADV_DONTFORK. */
			if (is_shared(item->mapping.range.start))
				install_snapshot(&item->mapping);
		}
	}
}

/*
 * The registry's lock is not held across the fork. An allocator's fork handler may still have to
 * wait for a thread that needs it.
 */
static void prepare(void)
{
	int error = errno;

	vb_registry_lock_moves();
	vb_registry_lock();
	visit_pooled(take_snapshot);
	vb_registry_unlock();
	errno = error;
}

static void resume_parent(void)
{
	drop_snapshots();
	vb_registry_unlock_moves();
}

static void resume_child(void)
{
	/* The descriptor shows the parent's mappings. */
	vb_mappings_close();
	if (taken && !vb_mappings_readable())
		install_all_snapshots();
	else
		visit_pooled(install_snapshot);
	drop_snapshots();
	vb_mappings_close();
	vb_proc_release();
	vb_extents_forget();
	vb_pool_forget();
	vb_registry_forget();
}

static void leave(void)
{
	vb_registry_lock_moves();
	vb_registry_lock();
	vb_threads_note_service(false);
	if (vb_extents_count() || vb_remnants_ever())
		vb_threads_await_alone();
	vb_registry_clear();
	vb_extents_retry_leftovers(NULL, true);
	vb_remnants_replace();
	vb_pool_close();
	vb_mappings_close();
	vb_proc_release();
	vb_registry_unlock();
	vb_registry_unlock_moves();
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_MEMORY, &(struct vb_lifecycle_hooks){ prepare, resume_parent,
									    resume_child, leave });
}
