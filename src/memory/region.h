/* Reaching the bytes of a registered region from any process. docs/memory.md tells how. */
#pragma once

#include <string.h>

#include "base/copy.h"
#include "fabric/arena.h"
#include "memory/view.h"

enum {
	VB_REGION_WRITABLE = 1,
	VB_REGION_ON_DEMAND = 2,
	VB_REGION_KEEPERS = 3,
};

/* The part of a region that lies in shared pages. */
struct vb_shared_part {
	uint64_t offset, length; /* within the region; length 0 if there is none */
	uint64_t position;	 /* of its first byte in the owner's pool */
	uint32_t extent_slot, extent_pages;
};

/* Lives in shared memory, at one address from registration to deregistration. */
struct vb_region {
	vb_pid owner;
	_Atomic vb_pid direct_for; /* the owner, while it can use `address` without risk */
	uint64_t address, length;
	struct vb_shared_part shared_part;
	/* Names its first byte in any process, if it lies in one shared mapping; otherwise 0. */
	uint64_t file_identity;
	_Atomic uint64_t state; /* see memory/state.h */
	/* The addresses that the owner has unmapped, or a range that holds them all. */
	_Atomic uint64_t gone_start, gone_end;
	/*
	 * For a hostile card: what is gone reads as junk and swallows writes, instead of failing.
	 */
	atomic_bool keeps_old_pages;
	/* It has no `direct_for` only because `free` could put other pages there unseen. */
	atomic_bool avoids_address;
	_Atomic vb_pid keepers[VB_REGION_KEEPERS]; /* importers, who hold the owner's pool */
};

/* At each device open, after joining the fabric. Does nothing the second time. */
int vb_memory_attach(void);

/* Lets `peer` reach all our regions, present and future, even while we are stopped. Never waits. */
void vb_memory_introduce(vb_pid peer);

/* Gives up, for good, what only a process of our present user may hold. */
void vb_memory_before_changing_user(void);

/* Whether any region of this process is still registered, as one is that importers use. */
bool vb_memory_has_regions(void);

/* Lets go of what dead processes gave us. Cheap: call it whenever a connection ends. */
void vb_memory_sweep(void);

/* Returns an errno value: EFAULT where a NIC could not pin the pages. Hold no guard. */
int vb_region_register(const struct vb_arena *arena, struct vb_region *region, void *address,
		       size_t length, unsigned flags);

/* In any process, once the region's users have drained. */
void vb_region_deregister(struct vb_region *region);

/*
 * Keeps the region's shared pages reachable, even if its owner is killed, for as long as the key
 * with that number lasts. Hold the key's guard. EAGAIN: ask again, until the owner has answered.
 */
int vb_region_adopt(struct vb_region *region, uint32_t key_number);

/* Whether this process could read it by plain loads, as far as the shim has seen. */
static inline bool vb_region_is_readable(const struct vb_region *region)
{
	return region->direct_for == vb_self ||
	       (region->avoids_address && region->owner == vb_self);
}

char *vb_region_map_shared_part(const struct vb_region *region);

/* A pointer to the range, or NULL if only the kernel can reach it. Valid under the key's guard. */
static inline char *vb_region_direct(const struct vb_region *region, uint64_t offset,
				     uint32_t length)
{
	const struct vb_shared_part *shared_part = &region->shared_part;

	if (atomic_load_explicit(&region->direct_for, memory_order_acquire) ==
	    atomic_load_explicit(&vb_self, memory_order_relaxed))
		return (char *)(uintptr_t)(region->address + offset);
	offset -= shared_part->offset;
	if (offset >= shared_part->length || length > shared_part->length - offset)
		return NULL;

	char *start = vb_view_find(region->owner, shared_part->extent_slot, shared_part->position);

	if (vb_unlikely(!start))
		start = vb_region_map_shared_part(region);
	return start ? start + offset : NULL;
}

/* The same for as much of the region as has a pointer, which is `length` bytes from `offset`. */
static inline char *vb_region_direct_part(const struct vb_region *region, uint64_t *offset,
					  uint64_t *length)
{
	bool whole = region->direct_for == vb_self;

	*offset = whole ? 0 : region->shared_part.offset;
	*length = whole ? region->length : region->shared_part.length;
	if (whole)
		return (char *)(uintptr_t)region->address;
	return *length ? vb_region_direct(region, *offset, 1) : NULL;
}

struct vb_span {
	char *bytes; /* NULL if not addressable here: then `region` and `offset` say where */
	const struct vb_region *region;
	uint64_t offset;
	uint32_t length;
};

enum {
	VB_FAULT_TO = -1,
	VB_FAULT_FROM = -2,
};

/*
 * For a span that one packet fills or empties, with `to_come` bytes of the message behind it. Those
 * of the next packet would otherwise miss the cache one packet at a time.
 */
static inline void vb_span_prefetch_next(const struct vb_span *span, uint32_t to_come)
{
	uint32_t length = span->bytes ? VB_MIN(VB_MIN(span->length, to_come), 4096U) : 0;

	for (uint32_t at = 0; at < length; at += VB_CACHE_LINE)
		__builtin_prefetch(span->bytes + span->length + at);
}

/* Whoever polls the last byte, and sees it change, then sees all the others. */
static inline void vb_copy_in_order(char *to, const char *from, size_t length)
{
	uint64_t word;

	/* And whoever sees any of them has seen earlier requests' bytes, on any architecture. */
	atomic_thread_fence(memory_order_release);
	if (length >= sizeof(word) && (uintptr_t)(to + length) % sizeof(word) == 0) {
		length -= sizeof(word);
		memcpy(&word, from + length, sizeof(word));
		if (length)
			vb_copy(to, from, length);
		atomic_store_explicit((_Atomic uint64_t *)(void *)(to + length), word,
				      memory_order_release);
	} else if (length--) {
		char last = from[length];

		vb_copy(to, from, length);
		atomic_store_explicit((_Atomic char *)(to + length), last, memory_order_release);
	}
}

int vb_span_copy_indirect(const struct vb_span *to, const struct vb_span *from);

/*
 * Copies between spans of equal length, the last byte last. Returns 0, VB_FAULT_TO, VB_FAULT_FROM,
 * ESRCH if an owner is dead, or EAGAIN: then this process is woken when a retry may succeed.
 */
static inline int vb_span_copy(const struct vb_span *to, const struct vb_span *from)
{
	if (vb_unlikely(!to->bytes || !from->bytes))
		return vb_span_copy_indirect(to, from);
	vb_copy_in_order(to->bytes, from->bytes, to->length);
	return 0;
}

enum vb_atomic_op {
	VB_ATOMIC_ADD,
	VB_ATOMIC_COMPARE_SWAP, /* stores `swap` if it finds `operand` */
	VB_ATOMIC_STORE,	/* stores `operand` */
};

/* Acts on an aligned word that this process has mapped. Returns what it held. */
static inline uint64_t vb_word_atomic(void *address, enum vb_atomic_op op, uint64_t operand,
				      uint64_t swap)
{
	_Atomic uint64_t *word = address;

	if (op == VB_ATOMIC_ADD)
		return atomic_fetch_add(word, operand);
	if (op == VB_ATOMIC_STORE)
		return atomic_exchange(word, operand);
	atomic_compare_exchange_strong(word, &operand, swap);
	return operand;
}

/*
 * Acts on 8 bytes, and returns as vb_span_copy() does. Set the span's `region` and `offset` even if
 * it has `bytes`: without a region, this is a plain CPU atomic.
 */
int vb_span_atomic(const struct vb_span *target, enum vb_atomic_op op, uint64_t operand,
		   uint64_t swap, uint64_t *original);
