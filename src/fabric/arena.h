/*
 * An arena is the file that holds one device context's objects. Its descriptor is the context's
 * `cmd_fd`, and it lasts as long as any copy of that descriptor does. Each process maps it at an
 * address of its own, so objects refer to one another by offset.
 */
#pragma once

#include "fabric/process.h"

/* An offset in an arena. 0 is none. */
typedef uint32_t vb_ref;

#define VB_ARENA_SIZE (UINT64_C(1) << 32)

/* Storage is ready up to here in a new arena. */
enum {
	VB_ARENA_FIRST_BYTES = 16 << 10
};

struct vb_arena {
	uint64_t fabric_instance;
	uint32_t id;
};

static inline void *vb_arena_at(const struct vb_arena *arena, vb_ref ref)
{
	return (char *)arena + ref;
}

static inline vb_ref vb_arena_ref(const struct vb_arena *arena, const void *object)
{
	return (vb_ref)((const char *)object - (const char *)arena);
}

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

/* Closes a descriptor; `created` says that it came from vb_arena_create() in this process. */
void vb_arena_close(struct vb_arena *arena, int fd, bool created);

void vb_arena_file(uint32_t slot, char name[VB_FILE_NAME_MAX]);

/* A slot keeps its address in this process; a new generation is mapped over the old one. */
extern struct vb_arena_mapping {
	_Atomic uint32_t id;
	struct vb_arena *base;
} vb_arena_mappings[VB_MAX_ARENAS];

struct vb_arena *vb_arena_map(uint32_t slot);

/* The caller keeps the arena alive, by a guard or a descriptor. NULL if it cannot be mapped. */
static inline struct vb_arena *vb_arena_get(uint32_t slot)
{
	struct vb_arena_mapping *mapping = &vb_arena_mappings[slot];

	if (vb_likely(atomic_load_explicit(&mapping->id, memory_order_acquire) ==
		      atomic_load_explicit(&vb_fabric->arenas[slot].id, memory_order_relaxed)))
		return mapping->base;
	return vb_arena_map(slot);
}
