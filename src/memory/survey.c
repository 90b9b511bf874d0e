/* Checks that a range can be registered, and finds the pages in it that could be shared. */
#include "memory/survey.h"

#include <errno.h>

#include "memory/registry.h"

/* Up to here, faulting a range in is cheaper than reading the memory map as text. */
enum {
	SMALL_RANGE = 256 << 10
};

struct surveyor {
	struct vb_survey *survey;
	struct vb_range whole_pages; /* empty if nothing is to move */
	struct vb_range run;
};

/* Kernels before 5.14 know neither advice, and then we cannot tell. */
static bool can_fault_in(struct vb_range pages, int advice)
{
	if (vb_advise(pages, advice))
		return true;
	return errno == EINVAL && !vb_advise((struct vb_range){ 0 }, advice);
}

static bool can_pin(const struct vb_mapping *mapping, bool writable)
{
	struct vb_range last_page = { mapping->range.end - vb_page_size(), mapping->range.end };

	if (!(mapping->protection & (writable ? PROT_WRITE : VB_READ_WRITE)))
		return false;
	/* A mapping can reach past the end of its file. */
	return mapping->kind != VB_MAPPING_FILE ||
	       can_fault_in(last_page, mapping->protection & PROT_READ ? MADV_POPULATE_READ
								       : MADV_POPULATE_WRITE);
}

static bool can_move(const struct vb_mapping *mapping)
{
	return (mapping->kind == VB_MAPPING_ANONYMOUS || mapping->kind == VB_MAPPING_REMNANT) &&
	       mapping->protection == VB_READ_WRITE &&
	       !vb_range_has(mapping->whole, (uintptr_t)__builtin_frame_address(0));
}

/* Pages under another region cannot move: peers may be writing to them, and cannot be held up. */
static void note_movable(struct surveyor *surveyor, const struct vb_mapping *mapping)
{
	struct vb_range left = vb_range_common(mapping->range, surveyor->whole_pages);
	struct vb_survey *survey = surveyor->survey;

	for (struct vb_range gap;
	     vb_range_size(gap = vb_intervals_gap(vb_registry_intervals(), left));
	     left.start = gap.end) {
		if (gap.start != surveyor->run.end)
			surveyor->run.start = gap.start;
		surveyor->run.end = gap.end;
		if (vb_range_size(surveyor->run) > vb_range_size(survey->fresh)) {
			survey->fresh = surveyor->run;
			survey->fresh_mapping_end = mapping->whole.end;
		}
	}
}

static void note(struct surveyor *surveyor, const struct vb_mapping *mapping)
{
	struct vb_survey *survey = surveyor->survey;

	if (mapping->kind == VB_MAPPING_POOLED) {
		survey->pooled_count++;
		if (vb_range_size(mapping->range) > vb_range_size(survey->pooled.range))
			survey->pooled = *mapping;
	} else if (can_move(mapping)) {
		note_movable(surveyor, mapping);
	} else if (mapping->shared) {
		survey->aliased = true;
	}
}

static bool needs_walk(struct vb_range pages, struct vb_range whole_pages)
{
	if (!vb_mappings_known() || !vb_mappings_readable())
		return false;
	return vb_mappings_quick() || vb_range_size(whole_pages) ||
	       vb_range_size(pages) > SMALL_RANGE || vb_record_next(pages, NULL) ||
	       vb_extents_any_strayed() || !vb_advise((struct vb_range){ 0 }, MADV_POPULATE_READ);
}

bool vb_survey_range(struct vb_survey *survey, struct vb_range bytes, bool writable)
{
	struct vb_range pages = vb_pages_around(bytes.start, vb_range_size(bytes));
	struct surveyor surveyor = { .survey = survey };
	struct vb_mapping_walk walk;
	struct vb_mapping mapping;
	uint64_t reached = pages.start;

	*survey = (struct vb_survey){ 0 };
	if (bytes.start == bytes.end)
		return true;
	if (bytes.end < bytes.start || bytes.end > pages.end)
		return false;
	if (vb_page_floor(bytes.end) > vb_round_up(bytes.start, vb_page_size()) &&
	    vb_extents_can_grow())
		surveyor.whole_pages = (struct vb_range){ vb_round_up(bytes.start, vb_page_size()),
							  vb_page_floor(bytes.end) };
	if (!needs_walk(pages, surveyor.whole_pages)) {
		survey->aliased = true;
		return can_fault_in(pages, writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
	}
	vb_mappings_walk(&walk, pages);
	while (vb_mappings_next(&walk, &mapping) && mapping.range.start == reached &&
	       can_pin(&mapping, writable)) {
		note(&surveyor, &mapping);
		if (survey->aliased && vb_range_size(mapping.range) == vb_range_size(pages))
			survey->file_identity = mapping.file * vb_page_size() + mapping.position +
						(bytes.start - pages.start);
		reached = mapping.range.end;
	}
	return reached == pages.end;
}
