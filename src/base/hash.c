/* The hash table: chained buckets, whose number is a power of two. */
#include "base/hash.h"

#include <stdlib.h>

#include "base/compiler.h"

enum {
	SMALL = 4
};

static struct vb_hash_entry **bucket_at(struct vb_hash_table *table, uint32_t index)
{
	return table->buckets ? &table->buckets[index] : &table->only_bucket;
}

static struct vb_hash_entry **bucket_for(struct vb_hash_table *table, uint64_t key)
{
	const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);

	/* The product's top bits are the ones that depend on every bit of the key. */
	return bucket_at(table, (uint32_t)((key * golden_ratio >> 32) * (table->mask + 1) >> 32));
}

static void push(struct vb_hash_entry **chain, struct vb_hash_entry *entry)
{
	entry->next = *chain;
	*chain = entry;
}

/* Returns every entry in one chain, with the oldest of each key first. */
static struct vb_hash_entry *take_all(struct vb_hash_table *table)
{
	struct vb_hash_entry *all = NULL;

	for (uint32_t i = 0; i <= table->mask; i++) {
		for (struct vb_hash_entry *entry = *bucket_at(table, i), *next; entry;
		     entry = next) {
			next = entry->next;
			push(&all, entry);
		}
	}
	free(table->buckets);
	*table = (struct vb_hash_table){ 0 };
	return all;
}

static void refit(struct vb_hash_table *table)
{
	struct vb_hash_table fitted = { .count = table->count };

	if (table->count > SMALL) {
		fitted.mask = vb_power_of_two(table->count) - 1;
		fitted.buckets = calloc((size_t)fitted.mask + 1, sizeof(void *));
		if (!fitted.buckets)
			return;
	}
	for (struct vb_hash_entry *entry = take_all(table), *next; entry; entry = next) {
		next = entry->next;
		push(bucket_for(&fitted, entry->key), entry);
	}
	*table = fitted;
}

void vb_hash_add(struct vb_hash_table *table, struct vb_hash_entry *entry)
{
	push(bucket_for(table, entry->key), entry);
	if (++table->count > 2 * table->mask + SMALL)
		refit(table);
}

static struct vb_hash_entry *first_with(struct vb_hash_entry *chain, uint64_t key)
{
	while (chain && chain->key != key)
		chain = chain->next;
	return chain;
}

struct vb_hash_entry *vb_hash_find(struct vb_hash_table *table, uint64_t key)
{
	return first_with(*bucket_for(table, key), key);
}

struct vb_hash_entry *vb_hash_find_next(const struct vb_hash_entry *entry)
{
	return first_with(entry->next, entry->key);
}

bool vb_hash_remove(struct vb_hash_table *table, struct vb_hash_entry *entry)
{
	struct vb_hash_entry **place = bucket_for(table, entry->key);

	while (*place && *place != entry)
		place = &(*place)->next;
	if (!*place)
		return false;
	*place = entry->next;
	if (--table->count < table->mask / 4)
		refit(table);
	return true;
}

struct vb_hash_entry *vb_hash_take(struct vb_hash_table *table, uint64_t key)
{
	struct vb_hash_entry *entry = vb_hash_find(table, key);

	if (entry)
		vb_hash_remove(table, entry);
	return entry;
}

void vb_hash_clear(struct vb_hash_table *table, void (*release)(struct vb_hash_entry *entry))
{
	for (struct vb_hash_entry *entry = take_all(table), *next; entry; entry = next) {
		next = entry->next;
		release(entry);
	}
}
