/* Handing out fabric-wide numbers, and taking them back. */
#include "fabric/numbers.h"

#include "base/explain.h"

/* A table grows once a search has met this many taken slots, so searches stay short. */
enum {
	FIRST_SIZE = 64,
	PATIENCE = 32
};

static uint64_t next_lap(uint64_t entry)
{
	return (((entry >> VB_ENTRY_LAP_SHIFT) + 1) & VB_ENTRY_LAP_MASK) << VB_ENTRY_LAP_SHIFT;
}

static bool is_special(enum vb_table table, uint32_t number)
{
	return number < (table == VB_TABLE_QP ? VB_COUNTED_QPNS : VB_FIRST_SLOT) ||
	       number == VB_NUMBER_MASK;
}

static uint32_t try_slot(enum vb_table table, uint32_t slot, uint64_t place)
{
	_Atomic uint64_t *word = &vb_fabric->numbers[table][slot];
	uint64_t seen = atomic_load_explicit(word, memory_order_relaxed);
	uint64_t lap = next_lap(seen);

	while (is_special(table, vb_entry_number(table, slot, lap)))
		lap = next_lap(lap);

	uint64_t entry = VB_ENTRY_TAKEN | lap | place;

	if (slot < VB_FIRST_SLOT || (seen & VB_ENTRY_TAKEN) ||
	    !atomic_compare_exchange_strong(word, &seen, entry))
		return 0;
	return vb_entry_number(table, slot, entry);
}

/* The cursor goes round the table, so that a freed number stays unused for as long as can be. */
static uint32_t search(enum vb_table table, uint32_t size, uint32_t tries, uint64_t place)
{
	_Atomic uint32_t *cursor = &vb_fabric->tables[table].cursor;
	uint32_t start = atomic_load_explicit(cursor, memory_order_relaxed);
	uint32_t number = 0;
	uint32_t tried = 0;

	while (!number && tried < tries)
		number = try_slot(table, (start + tried++) % size, place);
	atomic_store_explicit(cursor, (start + tried) % size, memory_order_relaxed);
	return number;
}

/* Counts every 16th slot: a table that is merely full around the cursor should not grow. */
static bool is_crowded(enum vb_table table, uint32_t size)
{
	uint32_t taken = 0;

	for (uint32_t slot = 0; slot < size; slot += 16)
		taken += !!(atomic_load(&vb_fabric->numbers[table][slot]) & VB_ENTRY_TAKEN);
	return taken * 16 >= size / 2;
}

static bool grow(enum vb_table table, uint32_t size)
{
	uint32_t limit = vb_table_slot_mask(table);

	if (size == limit)
		return vb_refuse(false,
				 "a fabric holds at most %u such objects, in all its contexts",
				 limit - VB_FIRST_SLOT);
	if (!vb_fabric_extend(&vb_fabric->tables[table].size,
			      size ? VB_MIN(2 * size, limit) : FIRST_SIZE,
			      vb_fabric->numbers[table], sizeof(uint64_t)))
		return false;
	atomic_store(&vb_fabric->tables[table].cursor, size);
	return true;
}

uint32_t vb_number_take(enum vb_table table, const struct vb_arena *arena, const void *object)
{
	uint64_t place = (uint64_t)vb_arena_slot(arena) << VB_ENTRY_ARENA_SHIFT |
			 vb_arena_ref(arena, object);

	for (;;) {
		uint32_t size = vb_table_size(table);
		uint32_t number = size ? search(table, size, PATIENCE, place) : 0;

		if (number)
			return number;
		if (!is_crowded(table, size) || !grow(table, size))
			return size ? search(table, size, size, place) : 0;
	}
}

void vb_number_publish(enum vb_table table, uint32_t number)
{
	atomic_fetch_or(&vb_fabric->numbers[table][vb_number_slot(table, number)], VB_ENTRY_LIVE);
}

bool vb_number_revoke(enum vb_table table, uint32_t number)
{
	uint64_t entry = vb_number_entry(table, number);

	return entry && atomic_compare_exchange_strong(
				&vb_fabric->numbers[table][vb_number_slot(table, number)], &entry,
				entry & ~VB_ENTRY_LIVE);
}

void vb_slot_free(enum vb_table table, uint32_t slot)
{
	atomic_fetch_and(&vb_fabric->numbers[table][slot],
			 (uint64_t)VB_ENTRY_LAP_MASK << VB_ENTRY_LAP_SHIFT);
}

bool vb_number_is_taken(enum vb_table table, uint32_t number)
{
	uint32_t slot = vb_number_slot(table, number);
	uint64_t entry =
		slot < vb_table_size(table) ? atomic_load(&vb_fabric->numbers[table][slot]) : 0;

	return (entry & VB_ENTRY_TAKEN) && vb_entry_number(table, slot, entry) == number;
}

bool vb_number_was_issued(enum vb_table table, uint32_t number)
{
	uint32_t slot = vb_number_slot(table, number);

	if (number > VB_NUMBER_MASK || is_special(table, number) || slot < VB_FIRST_SLOT ||
	    slot >= vb_table_size(table))
		return false;

	/* A slot's first use is lap 1, and a number shows only the low bits of its lap. */
	uint32_t uses = (atomic_load(&vb_fabric->numbers[table][slot]) >> VB_ENTRY_LAP_SHIFT) &
			VB_ENTRY_LAP_MASK;
	uint32_t first = vb_entry_number(table, slot, next_lap(0));

	return ((number - first) & VB_NUMBER_MASK) >> vb_table_slot_bits(table) < uses;
}

uint32_t vb_number_next(enum vb_table table, uint32_t number)
{
	uint32_t size = vb_table_size(table);

	for (uint32_t slot = number ? vb_number_slot(table, number) + 1 : 0; slot < size; slot++) {
		uint64_t entry = atomic_load_explicit(&vb_fabric->numbers[table][slot],
						      memory_order_relaxed);

		if (entry & VB_ENTRY_LIVE)
			return vb_entry_number(table, slot, entry);
	}
	return 0;
}
