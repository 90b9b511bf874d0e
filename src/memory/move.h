/* Moving pages into the pool and out of it, without losing a write. */
#pragma once

#include "memory/mappings.h"

/*
 * Moves private read-write pages to a position in the pool, if that is safe. Their last mapping
 * goes on to `mapping_end`. Returns how many bytes it moved.
 */
uint64_t vb_move_in(struct vb_range pages, uint64_t mapping_end, uint64_t position);

/* Makes a pooled mapping private again, if that is safe, and frees its pages in the pool. */
bool vb_move_out(const struct vb_mapping *mapping);

/* Whether a move has ever left a remnant. */
bool vb_remnants_ever(void);

/* Puts anonymous zeros in a remnant's place. */
void vb_remnant_zero(const struct vb_mapping *mapping);

/* Makes remnants anonymous memory, where that is safe by now. */
void vb_remnants_replace(void);
