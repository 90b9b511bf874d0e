/* Finding and adding hardware records, in hash chains that only ever grow at their heads. */
#include "fabric/records.h"

#include <errno.h>
#include <stddef.h>
#include <string.h>

#include "base/explain.h"
#include "base/random.h"

#define MEMBER(name) (((struct vb_fabric *)NULL)->name)
#define TABLE(array, words)                                                                    \
	{                                                                                      \
		offsetof(struct vb_fabric, array), sizeof(MEMBER(array)[0]),                   \
			sizeof(MEMBER(array)[0].key),                                          \
			offsetof(__typeof__(MEMBER(array)[0]), next), VB_COUNT(MEMBER(array)), \
			words                                                                  \
	}

static const struct table {
	size_t start, record_size, key_size, next_offset;
	uint32_t capacity;
	const char *contents;
} tables[VB_RECORD_KINDS] = {
	[VB_RECORD_NODE] = TABLE(nodes, "nodes"),
	[VB_RECORD_DEVICE] = TABLE(devices, "devices"),
	[VB_RECORD_PORT] = TABLE(device_ports, "ports"),
	[VB_RECORD_GID_TABLE] = TABLE(gid_tables, "GID tables"),
	[VB_RECORD_PATH] = TABLE(paths, "paths"),
	[VB_RECORD_QP_BLOCK] = TABLE(qp_blocks, "blocks of QP numbers"),
};

static char *record_at(const struct table *table, uint32_t id)
{
	return (char *)vb_fabric + table->start + id * table->record_size;
}

static uint32_t *next_of(const struct table *table, uint32_t id)
{
	return (uint32_t *)(void *)(record_at(table, id) + table->next_offset);
}

static _Atomic uint32_t *chain_of(enum vb_record_kind kind, const void *key)
{
	uint64_t hash = 0;

	/* Every key has a 32-bit member, so its size is a multiple of that. */
	for (size_t at = 0; at < tables[kind].key_size; at += sizeof(uint32_t)) {
		uint32_t word;

		memcpy(&word, (const char *)key + at, sizeof(word));
		hash = vb_mix(hash + word);
	}
	return &vb_fabric->records[kind].chains[hash % VB_RECORD_CHAINS];
}

static uint32_t search(const struct table *table, uint32_t id, const void *key)
{
	while (id && memcmp(record_at(table, id), key, table->key_size) != 0)
		id = *next_of(table, id);
	return id;
}

uint32_t vb_hardware_find(enum vb_record_kind kind, const void *key)
{
	return search(&tables[kind], atomic_load(chain_of(kind, key)), key);
}

/* A place that has storage and that no other process will write, or 0. */
static uint32_t take_place(enum vb_record_kind kind)
{
	const struct table *table = &tables[kind];
	_Atomic uint32_t *count = &vb_fabric->records[kind].count;
	uint32_t last = atomic_load(count);

	do {
		if (last + 1 == table->capacity)
			return vb_refuse(0, "a fabric holds at most %u %s", last, table->contents);
		if (!vb_fabric_reserve(record_at(table, last + 1), table->record_size))
			return 0;
	} while (!atomic_compare_exchange_strong(count, &last, last + 1));
	return last + 1;
}

/*
 * One exchange publishes a finished record. A process that is stopped or killed before it, or that
 * loses to another with the same key, leaves only a place that nobody can find.
 */
uint32_t vb_hardware_obtain(enum vb_record_kind kind, const void *key)
{
	const struct table *table = &tables[kind];
	_Atomic uint32_t *chain = chain_of(kind, key);
	uint32_t head = atomic_load(chain), ours = 0;

	do {
		uint32_t found = search(table, head, key);

		if (found)
			return found;
		if (!ours)
			ours = take_place(kind);
		if (!ours) {
			errno = ENOMEM;
			return 0;
		}
		memcpy(record_at(table, ours), key, table->key_size);
		*next_of(table, ours) = head;
	} while (!atomic_compare_exchange_strong(chain, &head, ours));
	return ours;
}
