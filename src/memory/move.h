/* Moving pages into the pool and out of it, without losing a write. */
#pragma once

#include "memory/mappings.h"

/*
 * Moves private read-write pages to a position in the pool, if that is safe. Their last mapping
 * goes on to `mapping_end`. Returns how many bytes it moved.
 */
uint64_t vb_move_in(struct vb_range pages, uint64_t mapping_end, uint64_t position);

/* Makes a pooled mapping private again, and frees its pages in the pool. */
bool vb_move_out(const struct vb_mapping *mapping);

/* A private copy of a pooled mapping's bytes, somewhere else. 0 if there is no room. */
uint64_t vb_copy_pooled(const struct vb_mapping *mapping);

/* Puts such a copy in the mapping's place. */
bool vb_replace_pooled(const struct vb_mapping *mapping, uint64_t copy);
