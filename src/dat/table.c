#include "dat/table.h"

#include <stdlib.h>

#include "base/compiler.h"

enum {
	SMALL = 4
};

static struct vb_entry **bucket_at(struct vb_table *table, uint32_t index)
{
	return table->buckets ? &table->buckets[index] : &table->only_bucket;
}

static struct vb_entry **bucket_for(struct vb_table *table, uint64_t key)
{
	const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);

	return bucket_at(table, (uint32_t)(key * golden_ratio >> 32) & table->mask);
}

static void insert(struct vb_table *table, struct vb_entry *entry)
{
	struct vb_entry **bucket = bucket_for(table, entry->key);

	entry->next = *bucket;
	*bucket = entry;
}

static void refit(struct vb_table *table)
{
	struct vb_table fitted = { .count = table->count };

	if (table->count > SMALL) {
		fitted.mask = vb_power_of_two(table->count) - 1;
		fitted.buckets = calloc((size_t)fitted.mask + 1, sizeof(void *));
		if (!fitted.buckets)
			return;
	}
	for (uint32_t i = 0; i <= table->mask; i++) {
		for (struct vb_entry *entry = *bucket_at(table, i), *next; entry; entry = next) {
			next = entry->next;
			insert(&fitted, entry);
		}
	}
	free(table->buckets);
	*table = fitted;
}

void vb_table_add(struct vb_table *table, struct vb_entry *entry)
{
	insert(table, entry);
	if (++table->count > 2 * table->mask + SMALL)
		refit(table);
}

static struct vb_entry **place_of(struct vb_table *table, uint64_t key)
{
	struct vb_entry **place = bucket_for(table, key);

	while (*place && (*place)->key != key)
		place = &(*place)->next;
	return place;
}

struct vb_entry *vb_table_find(struct vb_table *table, uint64_t key)
{
	return *place_of(table, key);
}

struct vb_entry *vb_table_take(struct vb_table *table, uint64_t key)
{
	struct vb_entry **place = place_of(table, key), *entry = *place;

	if (!entry)
		return NULL;
	*place = entry->next;
	if (--table->count < table->mask / 4)
		refit(table);
	return entry;
}

void vb_table_clear(struct vb_table *table, void (*destroy)(struct vb_entry *entry))
{
	for (uint32_t i = 0; i <= table->mask; i++) {
		for (struct vb_entry *entry = *bucket_at(table, i), *next; entry; entry = next) {
			next = entry->next;
			destroy(entry);
		}
	}
	free(table->buckets);
	*table = (struct vb_table){ 0 };
}
