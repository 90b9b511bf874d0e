/* Marks the regions whose pages the program is about to unmap or protect. */
#include "memory/change.h"

#include <errno.h>

#include "base/cancellation.h"
#include "memory/registry.h"
#include "memory/threads.h"

/* The registry's lock protects both. */
static int saved_errno;
static bool pointers_withdrawn;

bool vb_change_begin(const void *address, size_t length, struct vb_range *pages)
{
	uint64_t start = (uintptr_t)address;

	if (!vb_registry_watching() || !length || start != vb_page_floor(start) ||
	    length > INT64_MAX - VB_MIN(start, INT64_MAX))
		return false;
	*pages = vb_pages_around(start, length);
	vb_registry_lock();
	saved_errno = errno;
	return true;
}

void vb_change_end(void)
{
	int error = saved_errno;
	bool wait = pointers_withdrawn;

	pointers_withdrawn = false;
	vb_registry_unlock();
	/*
	 * Wait for other threads, which may be running a request through a pointer that we
	 * withdrew.
	 */
	if (wait) {
		VB_NO_CANCELLATION;

		vb_threads_leave_guards();
	}
	errno = error;
}

static bool begin_change(const struct vb_record *record)
{
	if ((record->flags & VB_REGION_ON_DEMAND) || !vb_record_begin_change(record))
		return false;
	if (atomic_exchange(&record->region->direct_for, VB_PID_NEVER_ALIVE) !=
		    VB_PID_NEVER_ALIVE ||
	    atomic_exchange(&record->region->avoids_address, false)) {
		pointers_withdrawn = true;
		vb_fabric_note_change();
	}
	return true;
}

void vb_change_protection(struct vb_range pages, int protection)
{
	for (struct vb_record *record = NULL; (record = vb_record_next(pages, record));) {
		int needed = record->flags & VB_REGION_WRITABLE ? VB_READ_WRITE : PROT_READ;

		if ((protection & needed) != needed && begin_change(record))
			vb_record_end_change(record);
	}
}

/* Whether one range can still say exactly what is gone. */
static bool adjoins_gone(const struct vb_region *region, struct vb_range pages)
{
	return !region->gone_end ||
	       (pages.start <= region->gone_end && pages.end >= region->gone_start);
}

static void add_gone(struct vb_region *region, struct vb_range pages)
{
	/* Between two holes lie good pages, for which junk would be worse than an error. */
	if (!adjoins_gone(region, pages))
		region->keeps_old_pages = false;
	if (!region->gone_end || pages.start < region->gone_start)
		region->gone_start = pages.start;
	if (pages.end > region->gone_end)
		region->gone_end = pages.end;
}

void vb_change_dropped(struct vb_range pages)
{
	for (struct vb_record *record = NULL; (record = vb_record_next(pages, record));) {
		if (!begin_change(record))
			continue;
		if (record->region->keeps_old_pages && adjoins_gone(record->region, pages))
			add_gone(record->region, pages);
		vb_record_end_change(record);
	}
}

bool vb_change_keeps_old_pages(struct vb_range pages)
{
	bool keeps = false;

	for (struct vb_record *record = NULL; !keeps && (record = vb_record_next(pages, record));) {
		if (vb_record_begin_change(record)) {
			keeps = record->region->keeps_old_pages;
			vb_record_end_change(record);
		}
	}
	return keeps;
}

void vb_change_gone(struct vb_range pages)
{
	for (struct vb_record *record = NULL; (record = vb_record_next(pages, record));) {
		if (!begin_change(record))
			continue;
		add_gone(record->region, pages);
		vb_record_end_change(record);
	}
}

void vb_change_pooled(struct vb_range pages, void (*visit)(const struct vb_mapping *mapping))
{
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;

	if (!vb_extent_next(NULL) || (!vb_record_next(pages, NULL) && !vb_extents_any_strayed()))
		return;
	vb_mappings_walk(&walk, pages);
	while (vb_mappings_next(&walk, &mapping)) {
		if (mapping.kind == VB_MAPPING_POOLED)
			visit(&mapping);
	}
}
