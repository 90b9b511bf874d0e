/* A lock-free allocator for the records and rings in an arena. */
#include "object/heap.h"

#include <string.h>
#include <unistd.h>

#include "base/explain.h"

enum {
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
	heap->used[0] = (uint32_t)vb_round_up(header_size, VB_CACHE_LINE);
}

static uint64_t page_above(uint64_t offset)
{
	return vb_round_up(offset, (uint64_t)getpagesize());
}

struct range {
	uint64_t start, end;
};

/*
 * The pages that have storage only while the block is in use: those of a large block that it shares
 * neither with a neighbour nor with its link. Empty, and at the block's end, if there are none.
 */
static struct range own_pages(uint64_t block, uint64_t size)
{
	uint64_t end = block + size;
	struct range pages = { page_above(block + sizeof(vb_ref)),
			       end - end % (uint64_t)getpagesize() };

	return size >= LARGE && pages.start < pages.end ? pages : (struct range){ end, end };
}

/*
 * One page at a time: a reservation that fails takes back the untouched pages in its range, and
 * another process may have been given these meanwhile.
 */
static bool reserve_shared_pages(const struct vb_arena *arena, uint64_t start, uint64_t end)
{
	uint64_t page_size = (uint64_t)getpagesize();

	for (uint64_t page = page_above(start); page < end; page += page_size) {
		if (page >= VB_ARENA_FIRST_BYTES && !vb_arena_reserve(arena, page, page_size))
			return false;
	}
	return true;
}

static vb_ref carve(const struct vb_allocator *allocator, uint64_t size)
{
	for (unsigned segment = 0; segment < VB_ARENA_SEGMENTS; segment++) {
		_Atomic uint32_t *used = &allocator->heap->used[segment];
		uint32_t seen = atomic_load(used);

		while (vb_segment_start(segment) + seen + size <= vb_segment_end(segment)) {
			uint64_t block = vb_segment_start(segment) + seen;
			struct range own = own_pages(block, size);

			if (!vb_arena_add_segment(allocator->arena, segment) ||
			    !reserve_shared_pages(allocator->arena, block, own.start) ||
			    !reserve_shared_pages(allocator->arena, own.end, block + size))
				return 0;
			if (atomic_compare_exchange_strong(used, &seen, (uint32_t)(seen + size)))
				return (vb_ref)block;
		}
	}
	return vb_refuse(0, "the queues of a context may take at most 4 GiB");
}

static uint64_t with_first(uint64_t list, vb_ref block)
{
	return ((list >> 32) + 1) << 32 | block;
}

/* Another thread may have taken the block and be filling it. The list has changed then. */
__attribute__((no_sanitize("thread"), noinline)) static vb_ref read_link(const void *block)
{
	return *(const volatile vb_ref *)block;
}

static vb_ref pop(const struct vb_arena *arena, _Atomic uint64_t *list)
{
	uint64_t seen = atomic_load(list);

	while ((vb_ref)seen && vb_arena_follow(arena)) {
		vb_ref next = read_link(vb_arena_at(arena, (vb_ref)seen));

		if (atomic_compare_exchange_weak(list, &seen, with_first(seen, next)))
			return (vb_ref)seen;
	}
	return 0;
}

static void push(const struct vb_arena *arena, _Atomic uint64_t *list, vb_ref block)
{
	uint64_t seen = atomic_load(list);

	do
		*(vb_ref *)vb_arena_at(arena, block) = (vb_ref)seen;
	while (!atomic_compare_exchange_weak(list, &seen, with_first(seen, block)));
}

void *vb_heap_alloc(const struct vb_allocator *allocator, uint64_t size)
{
	struct vb_arena *arena = allocator->arena;

	if (size > LARGEST)
		return NULL;

	_Atomic uint64_t *list = &allocator->heap->free_blocks[size_class(&size)];
	vb_ref reused = pop(arena, list);
	vb_ref block = reused ? reused : carve(allocator, size);

	if (!block)
		return NULL;

	struct range own = own_pages(block, size);
	char *bytes = vb_arena_at(arena, block);

	if (own.start < own.end && !vb_arena_reserve(arena, own.start, own.end - own.start)) {
		push(arena, list, block);
		return NULL;
	}
	if (reused) {
		memset(bytes, 0, own.start - block);
		memset(bytes + (own.end - block), 0, block + size - own.end);
	}
	return bytes;
}

void vb_heap_free(const struct vb_allocator *allocator, void *block, uint64_t size)
{
	struct vb_arena *arena = allocator->arena;
	_Atomic uint64_t *list = &allocator->heap->free_blocks[size_class(&size)];
	vb_ref ref = vb_arena_ref(arena, block);
	struct range own = own_pages(ref, size);

	if (own.start < own.end && !vb_arena_discard(arena, own.start, own.end - own.start))
		memset(block, 0, size);
	push(arena, list, ref);
}
