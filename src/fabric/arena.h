/*
 * An arena is the file that holds one device context's objects. Its descriptor is the context's
 * `cmd_fd`, and it lasts as long as any copy of that descriptor does. Each process maps it at an
 * address of its own, so objects refer to one another by offset.
 *
 * The file is mapped in segments, as they come into use, so a small context takes little address
 * space. The first is a granule long, and each of the others is as long as all before it. A segment
 * never moves, and no object lies in two.
 */
#pragma once

#include "base/descriptor.h"
#include "fabric/process.h"

/* An offset in an arena. 0 is none. */
typedef uint32_t vb_ref;

#define VB_ARENA_SIZE (UINT64_C(1) << 32)

enum {
	VB_ARENA_FIRST_BYTES = 16 << 10, /* storage is ready up to here in a new arena */
	VB_ARENA_GRANULE = 1 << 20,
	VB_ARENA_SEGMENTS = 13,
};

static inline uint64_t vb_segment_end(unsigned segment)
{
	return (uint64_t)VB_ARENA_GRANULE << segment;
}

static inline uint64_t vb_segment_start(unsigned segment)
{
	return segment ? vb_segment_end(segment - 1) : 0;
}

struct vb_arena {
	uint64_t fabric_instance;
	uint32_t id;
	_Atomic uint32_t segments; /* a bit for each that is in use, but for the first */
};

/* Where this process has the segments. It lies in private pages, just below the arena's start. */
struct vb_arena_view {
	/* For each granule, what turns an offset into an address; 0 if it is not mapped. */
	_Atomic uintptr_t shifts[VB_ARENA_SIZE / VB_ARENA_GRANULE];
	_Atomic uint32_t segments; /* as in struct vb_arena: those that are mapped */
	/* These outlast the arena, for the next one in its slot. */
	char *places[VB_ARENA_SEGMENTS];
};

static inline struct vb_arena_view *vb_arena_view(const struct vb_arena *arena)
{
	return (struct vb_arena_view *)arena - 1;
}

bool vb_arena_map_segments(const struct vb_arena *arena, uint32_t segments);

/*
 * Maps the segments that others have begun to use. Call it after reading an offset that may be new,
 * and before following it. If it fails, errno says why, as for vb_arena_get().
 */
static inline bool vb_arena_follow(const struct vb_arena *arena)
{
	uint32_t used = atomic_load_explicit(&arena->segments, memory_order_relaxed);

	return vb_likely(!used) ||
	       !(used &
		 ~atomic_load_explicit(&vb_arena_view(arena)->segments, memory_order_acquire)) ||
	       vb_arena_map_segments(arena, used);
}

/* For an offset that became known after vb_arena_follow(). It cannot fail, so it may wait. */
VB_COLD uintptr_t vb_arena_await_segment(const struct vb_arena *arena, vb_ref ref);

static inline void *vb_arena_at(const struct vb_arena *arena, vb_ref ref)
{
	if (vb_likely(ref < VB_ARENA_GRANULE))
		return (char *)arena + ref;

	uintptr_t shift = atomic_load_explicit(
		&vb_arena_view(arena)->shifts[ref / VB_ARENA_GRANULE], memory_order_acquire);

	return (void *)((vb_likely(shift) ? shift : vb_arena_await_segment(arena, ref)) + ref);
}

vb_ref vb_arena_search(const struct vb_arena *arena, const void *object);

static inline vb_ref vb_arena_ref(const struct vb_arena *arena, const void *object)
{
	uintptr_t offset = (uintptr_t)object - (uintptr_t)arena;

	return vb_likely(offset < VB_ARENA_GRANULE) ? (vb_ref)offset
						    : vb_arena_search(arena, object);
}

/* Brings a segment into use. False if this process cannot map it. */
bool vb_arena_add_segment(struct vb_arena *arena, unsigned segment);

/* Gives storage to a range, or takes it away, which leaves zeros. */
bool vb_arena_reserve(const struct vb_arena *arena, uint64_t offset, uint64_t size);
bool vb_arena_discard(const struct vb_arena *arena, uint64_t offset, uint64_t size);

static inline uint32_t vb_arena_slot(const struct vb_arena *arena)
{
	return arena->id % VB_MAX_ARENAS;
}

/* Whether the arena that had this `id` is still there. If not, nothing in it may be read. */
static inline bool vb_arena_lasts(uint32_t id)
{
	return atomic_load(&vb_fabric->arenas[id % VB_MAX_ARENAS].id) == id;
}

/* Gives the slot a new id. For the holder of its `keeper` lock. */
void vb_arena_outdate(uint32_t slot);

int vb_arena_create(struct vb_arena **arena, int *fd);

/* Finds the arena behind a descriptor. EINVAL if it is no arena of this fabric. */
int vb_arena_import(int fd, struct vb_arena **arena);

/* A new descriptor that keeps an arena alive, or -1. */
int vb_arena_hold(const struct vb_arena *arena);

/*
 * Undoes vb_arena_create() or vb_arena_import(), and closes `fd` unless it is -1. `created` says
 * that this very process created the arena.
 */
void vb_arena_close(uint32_t slot, int fd, bool created);

void vb_arena_file(uint32_t slot, char name[VB_FILE_NAME_MAX]);

/* A slot keeps its address in this process; a new generation is mapped over the old one. */
extern struct vb_arena_mapping {
	_Atomic uint32_t id;
	uint32_t contexts; /* that this process has open on it */
	struct vb_arena *base;
	/* While it has any. This descriptor holds no lock, and the program does not know of it. */
	struct vb_descriptor file;
} vb_arena_mappings[VB_MAX_ARENAS];

struct vb_arena *vb_arena_map(uint32_t slot);

/*
 * The caller keeps the arena alive, by a guard or a descriptor. NULL if it cannot be mapped: then
 * errno is ENOMEM for want of address space, or EMFILE or ENFILE for want of a descriptor.
 */
static inline struct vb_arena *vb_arena_get(uint32_t slot)
{
	struct vb_arena_mapping *mapping = &vb_arena_mappings[slot];

	if (vb_likely(atomic_load_explicit(&mapping->id, memory_order_acquire) ==
		      atomic_load_explicit(&vb_fabric->arenas[slot].id, memory_order_relaxed)))
		return vb_arena_follow(mapping->base) ? mapping->base : NULL;
	return vb_arena_map(slot);
}

/* Once no context is open, and no thread is in a verb. */
void vb_arenas_unmap_all(void);
