/*
 * An intrusive hash table whose memory follows its count, down as well as up. It has no lock, and
 * adding or removing an entry may call the allocator and move every other entry to a new chain.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Set `key` before the entry is added. Several entries may have the same key. */
struct vb_hash_entry {
	struct vb_hash_entry *next;
	uint64_t key;
};

/* A zeroed table is empty, and an empty table holds no memory. */
struct vb_hash_table {
	struct vb_hash_entry **buckets;
	struct vb_hash_entry *only_bucket; /* in place of `buckets`, while the table is small */
	uint32_t mask, count;
};

/* Cannot fail: without memory, chains just grow longer. */
void vb_hash_add(struct vb_hash_table *table, struct vb_hash_entry *entry);

/* The newest entry with this key, or NULL. */
struct vb_hash_entry *vb_hash_find(struct vb_hash_table *table, uint64_t key);

/* The next older entry with the same key, or NULL. */
struct vb_hash_entry *vb_hash_find_next(const struct vb_hash_entry *entry);

/* Returns whether the entry was in the table. */
bool vb_hash_remove(struct vb_hash_table *table, struct vb_hash_entry *entry);

/* Removes and returns the newest entry with this key, or NULL. */
struct vb_hash_entry *vb_hash_take(struct vb_hash_table *table, uint64_t key);

/* Empties the table, and then calls `release` for each entry that it had. */
void vb_hash_clear(struct vb_hash_table *table, void (*release)(struct vb_hash_entry *entry));
