/*
 * Fabric-wide numbers for objects: QP numbers, memory keys and handles. One word per slot says
 * where the object is, so publishing and revoking are each one store.
 */
#pragma once

#include <errno.h>

#include "fabric/arena.h"
#include "fabric/guard.h"
#include "fabric/shortage.h"

/* An entry: the offset in its low half, then the arena's slot, the slot's uses, and its state. */
enum {
	VB_ENTRY_ARENA_SHIFT = 32,
	VB_ENTRY_LAP_SHIFT = 44,
	VB_ENTRY_LAP_MASK = 0xffff
};
#define VB_ENTRY_TAKEN (UINT64_C(1) << 62)
#define VB_ENTRY_LIVE (UINT64_C(1) << 63)

#define VB_NUMBER_MASK ((UINT32_C(1) << VB_NUMBER_BITS) - 1)

/* No number is 0 or 1, which are special QPs, or all ones, which is multicast. */
enum {
	VB_FIRST_SLOT = 2
};

/* No QP's fabric-wide number is below this: see fabric/qp_numbers.h. */
enum {
	VB_COUNTED_QPNS = 1 << 17
};

static inline unsigned vb_table_slot_bits(enum vb_table table)
{
	return table == VB_TABLE_QP ? 18 : table == VB_TABLE_LISTENER ? 15 : VB_MAX_SLOT_BITS;
}

static inline uint32_t vb_table_size(enum vb_table table)
{
	return atomic_load_explicit(&vb_fabric->tables[table].size, memory_order_acquire);
}

static inline uint32_t vb_table_slot_mask(enum vb_table table)
{
	return (UINT32_C(1) << vb_table_slot_bits(table)) - 1;
}

/*
 * The fabrics of a host have the same GID, so only its number tells a QP from another fabric's.
 * Each fabric therefore counts from a random place. Adding it, unlike an exclusive or, cannot make
 * two QPs that are connected to another fabric's look connected to each other.
 */
static inline uint32_t vb_table_origin(enum vb_table table, uint64_t fabric_instance)
{
	return table == VB_TABLE_QP ? (uint32_t)fabric_instance : 0;
}

static inline uint32_t vb_number_slot(enum vb_table table, uint32_t number)
{
	return (number - vb_table_origin(table, vb_fabric->instance)) & vb_table_slot_mask(table);
}

/* An entry's number, counted from its table's origin. */
static inline uint32_t vb_entry_ordinal(enum vb_table table, uint32_t slot, uint64_t entry)
{
	uint32_t lap = (uint32_t)(entry >> VB_ENTRY_LAP_SHIFT);

	return (lap << vb_table_slot_bits(table) | slot) & VB_NUMBER_MASK;
}

static inline uint32_t vb_entry_number(enum vb_table table, uint32_t slot, uint64_t entry)
{
	return (vb_entry_ordinal(table, slot, entry) +
		vb_table_origin(table, vb_fabric->instance)) &
	       VB_NUMBER_MASK;
}

static inline uint32_t vb_entry_arena(uint64_t entry)
{
	return (uint32_t)(entry >> VB_ENTRY_ARENA_SHIFT) % VB_MAX_ARENAS;
}

/* What a guard calls the object. vb_number_slot() takes a name as it takes the number. */
static inline uint32_t vb_number_name(enum vb_table table, uint32_t number)
{
	return (uint32_t)table << VB_NUMBER_BITS | (number & VB_NUMBER_MASK);
}

/* Reserves a number for an object, which nobody can find yet. 0 if there is none to be had. */
uint32_t vb_number_take(enum vb_table table, const struct vb_arena *arena, const void *object);

void vb_number_publish(enum vb_table table, uint32_t number);

/* Hides the object. False if it was hidden already, or the number is stale. */
bool vb_number_revoke(enum vb_table table, uint32_t number);

/* Frees a slot that nobody is using. */
void vb_slot_free(enum vb_table table, uint32_t slot);

/* The entry of a published number, or 0. */
static inline uint64_t vb_number_entry(enum vb_table table, uint32_t number)
{
	uint32_t slot = vb_number_slot(table, number);

	if (vb_unlikely(slot >= vb_table_size(table)))
		return 0;

	uint64_t entry = atomic_load(&vb_fabric->numbers[table][slot]);

	return (entry & VB_ENTRY_LIVE) && vb_entry_number(table, slot, entry) == number ? entry : 0;
}

/* Whether an object has the number, even one that is not published yet or any more. */
bool vb_number_is_taken(enum vb_table table, uint32_t number);

/* False if it is certain that this fabric has never given the number out. */
bool vb_number_was_issued(enum vb_table table, uint32_t number);

/*
 * Finds an object and its arena, which then last until the guard drops the name. Or NULL: if the
 * number has an entry all the same, its arena could not be mapped, and a shortage has been noted.
 */
static inline void *vb_number_find(struct vb_guard *guard, enum vb_table table, uint32_t number,
				   struct vb_arena **arena)
{
	vb_guard_hold(guard, vb_number_name(table, number));

	uint64_t entry = vb_number_entry(table, number);

	if (vb_unlikely(!entry))
		return NULL;
	*arena = vb_arena_get(vb_entry_arena(entry));
	if (vb_unlikely(!*arena)) {
		vb_shortage_note(VB_NEED_QUEUES, errno);
		return NULL;
	}
	return vb_arena_at(*arena, (vb_ref)entry);
}

/* The same within one arena, which the caller keeps alive. */
static inline void *vb_number_find_in(struct vb_guard *guard, enum vb_table table, uint32_t number,
				      const struct vb_arena *arena)
{
	vb_guard_hold(guard, vb_number_name(table, number));

	uint64_t entry = vb_number_entry(table, number);

	return vb_likely(entry && vb_entry_arena(entry) == vb_arena_slot(arena))
		       ? vb_arena_at(arena, (vb_ref)entry)
		       : NULL;
}

/* The next published number after the slot of `number`, or 0. Start with 0. */
uint32_t vb_number_next(enum vb_table table, uint32_t number);
