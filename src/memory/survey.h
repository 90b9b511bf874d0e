/* What a range that is about to be registered is made of. Call under the registry's lock. */
#pragma once

#include "memory/mappings.h"

struct vb_survey {
	bool aliased;		/* part of it may be a shared mapping of the program's */
	uint64_t file_identity; /* as in struct vb_region */
	struct vb_range fresh;	/* the longest run of pages that could move in */
	uint64_t fresh_mapping_end;
	struct vb_mapping pooled; /* the longest part that is in the pool already */
	unsigned pooled_count;
};

/* Whether the process could use every byte in that way, so that a NIC could pin the pages. */
bool vb_survey_range(struct vb_survey *survey, struct vb_range bytes, bool writable);
