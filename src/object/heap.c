#include "object/heap.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/explain.h"
#include "fabric/lock.h"

enum {
	GROWTH = 16 << 10,
	/* From this size up, a free block gives its storage back. */
	LARGE = 64 << 10,
	EXACT_CLASSES = 8,
};

#define LARGEST (UINT64_C(1) << 31)

/* Whole lines up to EXACT_CLASSES of them, then four classes for each doubling. */
static unsigned size_class(uint64_t *size)
{
	uint64_t lines = vb_round_up(*size ? *size : 1, VB_CACHE_LINE) / VB_CACHE_LINE;
	unsigned shift = lines <= EXACT_CLASSES ? 0 : 61 - (unsigned)__builtin_clzll(lines - 1);
	uint64_t steps = ((lines - 1) >> shift) + 1;

	*size = (steps << shift) * VB_CACHE_LINE;
	return 4 * shift + (unsigned)steps - 1;
}

void vb_heap_init(struct vb_heap *heap, size_t header_size)
{
	heap->used = vb_round_up(header_size, VB_CACHE_LINE);
	heap->backed = VB_ARENA_FIRST_BYTES;
}

static vb_ref reuse(const struct vb_allocator *allocator, vb_ref *list, uint64_t size)
{
	vb_ref block = *list;
	vb_ref *link = vb_arena_at(allocator->arena, block);

	if (size >= LARGE && vb_file_reserve(allocator->fd, block, size))
		return 0;
	*list = *link;
	atomic_signal_fence(memory_order_seq_cst);
	memset(link, 0, size >= LARGE ? VB_CACHE_LINE : size);
	return block;
}

static vb_ref carve(const struct vb_allocator *allocator, uint64_t size)
{
	struct vb_heap *heap = allocator->heap;
	uint64_t start = heap->used;
	/* In whole pages: a reservation that fails takes back every page that it overlaps. */
	uint64_t needed = vb_round_up(start + size, VB_MAX(GROWTH, getpagesize()));

	if (needed > VB_ARENA_SIZE)
		return vb_refuse(0, "the queues of a context may take at most 4 GiB");
	if (needed > heap->backed) {
		if (vb_file_reserve(allocator->fd, heap->backed, needed - heap->backed))
			return 0;
		heap->backed = needed;
	}
	heap->used = start + size;
	return (vb_ref)start;
}

void *vb_heap_alloc(const struct vb_allocator *allocator, uint64_t size)
{
	struct vb_heap *heap = allocator->heap;

	if (size > LARGEST)
		return NULL;

	vb_ref *list = &heap->free_blocks[size_class(&size)];

	vb_lock_wait(&heap->lock);

	vb_ref block = *list ? reuse(allocator, list, size) : carve(allocator, size);

	vb_lock_release(&heap->lock);
	return block ? vb_arena_at(allocator->arena, block) : NULL;
}

void vb_heap_free(const struct vb_allocator *allocator, void *block, uint64_t size)
{
	struct vb_heap *heap = allocator->heap;
	vb_ref *list = &heap->free_blocks[size_class(&size)];
	vb_ref ref = vb_arena_ref(allocator->arena, block);

	/* The first line stays, to hold the link. */
	if (size >= LARGE && fallocate(allocator->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
				       (off_t)ref + VB_CACHE_LINE, (off_t)size - VB_CACHE_LINE))
		memset(block, 0, size);
	vb_lock_wait(&heap->lock);
	*(vb_ref *)block = *list;
	atomic_signal_fence(memory_order_seq_cst);
	*list = ref;
	vb_lock_release(&heap->lock);
}
