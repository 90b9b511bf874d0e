/* An intrusive hash table whose memory follows its count, down as well as up. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct vb_entry {
	struct vb_entry *next;
	uint64_t key;
};

/* A zeroed table is empty, and an empty table holds no memory. */
struct vb_table {
	struct vb_entry **buckets;
	struct vb_entry *only_bucket; /* in place of `buckets`, while the table is small */
	uint32_t mask, count;
};

/* Cannot fail: without memory, chains just grow longer. */
void vb_table_add(struct vb_table *table, struct vb_entry *entry);
struct vb_entry *vb_table_find(struct vb_table *table, uint64_t key);

/* Removes and returns the entry, or NULL. */
struct vb_entry *vb_table_take(struct vb_table *table, uint64_t key);
void vb_table_clear(struct vb_table *table, void (*destroy)(struct vb_entry *entry));
