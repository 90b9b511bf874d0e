/* Allocates within an arena, for every process that holds it. */
#pragma once

#include "fabric/arena.h"

enum {
	VB_HEAP_CLASSES = 104
};

/*
 * Each change is one compare-and-swap. So a process that is stopped keeps nobody waiting, and one
 * that is killed at worst leaks a block.
 */
struct vb_heap {
	/* How much of each segment was ever handed out. The page where that ends has storage. */
	_Atomic uint32_t used[VB_ARENA_SEGMENTS];
	/* A list's first block, and above it a count of the list's changes. */
	_Atomic uint64_t free_blocks[VB_HEAP_CLASSES];
};

/* One process's way into a heap. */
struct vb_allocator {
	struct vb_arena *arena;
	struct vb_heap *heap;
};

void vb_heap_init(struct vb_heap *heap, size_t header_size);

/* Zeroed, aligned to a cache line, and backed by storage. NULL if there is no room. */
void *vb_heap_alloc(const struct vb_allocator *allocator, uint64_t size);

void vb_heap_free(const struct vb_allocator *allocator, void *block, uint64_t size);
