/* Allocates within an arena, for every process that holds it. */
#pragma once

#include "fabric/arena.h"

enum {
	VB_HEAP_CLASSES = 104
};

/* Each change is one store, so a killed holder of the lock at worst leaks a block. */
struct vb_heap {
	struct vb_lock lock;
	uint64_t used;	 /* the end of what was ever handed out */
	uint64_t backed; /* the end of what has storage */
	vb_ref free_blocks[VB_HEAP_CLASSES];
};

/* One process's way into a heap. */
struct vb_allocator {
	struct vb_arena *arena;
	struct vb_heap *heap;
	int fd;
};

void vb_heap_init(struct vb_heap *heap, size_t header_size);

/* Zeroed, aligned to a cache line, and backed by storage. NULL if there is no room. */
void *vb_heap_alloc(const struct vb_allocator *allocator, uint64_t size);

void vb_heap_free(const struct vb_allocator *allocator, void *block, uint64_t size);
