/* Turns a key and an address range into bytes, if the key allows it. */
#pragma once

#include <errno.h>

#include "object/key.h"
#include "object/qp.h"
#include "transport/operation.h"
#include "transport/outcome.h"

/* Who is asking. The guard keeps each key that it opens from being revoked. */
struct vb_accessor {
	struct vb_guard *guard;
	const struct vb_arena *arena;
	uint32_t pd;
	uint32_t qpn; /* that a remote request came through */
};

/* The record behind a valid key of this arena, in any PD; or NULL. */
static inline struct vb_key_record *vb_key_find(struct vb_guard *guard,
						const struct vb_arena *arena, uint32_t key)
{
	struct vb_key_record *record =
		vb_number_find_in(guard, VB_TABLE_KEY, vb_key_number(key), arena);

	return record && key && atomic_load(&record->key) == key ? record : NULL;
}

static inline bool vb_range_covers(uint64_t start, uint64_t size, uint64_t address, uint64_t length)
{
	uint64_t offset = address - start;

	return offset <= size && length <= size - offset;
}

static inline bool vb_key_covers(const struct vb_key_record *record, uint64_t address,
				 uint64_t length)
{
	return vb_range_covers(record->iova, record->length, address, length);
}

static inline bool vb_access_includes(unsigned granted, unsigned needed)
{
	return (granted & needed) == needed;
}

/* `access` is the rights needed. NULL if anything is amiss. */
static inline const struct vb_key_record *vb_key_check(const struct vb_accessor *who,
						       const struct ibv_sge *range, unsigned access)
{
	const struct vb_key_record *record = vb_key_find(who->guard, who->arena, range->lkey);

	if (vb_unlikely(!record || record->pd != who->pd ||
			!vb_access_includes(record->access, access) ||
			(record->qpn && record->qpn != who->qpn) ||
			!vb_key_covers(record, range->addr, range->length)))
		return NULL;
	return record;
}

/*
 * The bytes of a range that the key covers. The null MR's have neither `bytes` nor `region`. The
 * span is filled in place: copying one that has just been written stalls the CPU.
 */
static inline void vb_key_span(struct vb_span *span, const struct vb_arena *arena,
			       const struct vb_key_record *record, uint64_t address,
			       uint32_t length)
{
	void *memory = vb_arena_at(arena, record->memory);
	uint64_t offset = address - record->iova + record->offset;

	span->offset = offset;
	span->length = length;
	if (vb_likely(record->backing == VB_BACKING_REGION)) {
		span->region = memory;
		span->bytes = vb_region_direct(memory, offset, length);
	} else {
		span->region = NULL;
		span->bytes = record->backing == VB_BACKING_DEVICE ? (char *)memory + offset : NULL;
	}
}

/* A key that has passed vb_key_check(), and the part of its range that this process can address. */
struct vb_known_key {
	uint32_t key, name;
	uint32_t access;
	uint64_t start, length;
	char *bytes;
};

/* The bytes of a range that is not empty. NULL says only that the key has to be looked up. */
static inline char *vb_known_key_bytes(const struct vb_known_key *known, uint32_t key,
				       uint64_t address, uint32_t length, unsigned access)
{
	if (vb_unlikely(key != known->key || !vb_access_includes(known->access, access) ||
			!vb_range_covers(known->start, known->length, address, length)))
		return NULL;
	return known->bytes + (address - known->start);
}

/* What a request needs of its own keys. */
static inline unsigned vb_operation_local_access(const struct vb_operation *operation)
{
	return VB_ACCESS_LOCAL | (operation->fetches ? IBV_ACCESS_LOCAL_WRITE : 0);
}

/* A message's bytes, in order. No span is empty. */
struct vb_spans {
	unsigned count;
	struct vb_span items[VB_MAX_SGE + 1];
};

static inline void vb_spans_add_bytes(struct vb_spans *spans, const void *bytes, uint32_t length)
{
	if (length)
		spans->items[spans->count++] =
			(struct vb_span){ .bytes = (char *)bytes, .length = length };
}

static inline uint64_t vb_sges_length(const struct ibv_sge *sges, uint32_t count)
{
	uint64_t length = 0;

	for (uint32_t i = 0; i < count; i++)
		length += sges[i].length;
	return length;
}

/* Adds the first `length` bytes that the SGEs describe, checking only the keys that those need. */
static inline bool vb_spans_add_sges(struct vb_spans *spans, const struct vb_accessor *who,
				     const struct ibv_sge *sges, uint32_t length, unsigned access)
{
	for (const struct ibv_sge *sge = sges; length; sge++) {
		struct ibv_sge used = { sge->addr, VB_MIN(sge->length, length), sge->lkey };

		if (!used.length)
			continue;

		const struct vb_key_record *record =
			vb_key_check(who, &used, access | VB_ACCESS_LOCAL);

		if (!record)
			return false;
		vb_key_span(&spans->items[spans->count++], who->arena, record, used.addr,
			    used.length);
		length -= used.length;
	}
	return true;
}

/* Adds what is left of a message of `length` bytes after the first `skipped`. */
void vb_spans_add_rest(struct vb_spans *spans, const struct vb_span *from, uint32_t skipped,
		       uint32_t length);

/* Turns the ESRCH of a copy or an atomic into a fault on the side whose owner is dead. */
int vb_spans_blame(int result, const struct vb_span *to, const struct vb_span *from);

/* As vb_spans_copy(), from and to some way into the lists. */
int vb_spans_copy_part(const struct vb_span *to, uint32_t to_done, const struct vb_span *from,
		       uint32_t from_done, uint32_t length);

/* Copies `length` bytes, which both lists have. Returns 0, EAGAIN, VB_FAULT_TO or VB_FAULT_FROM. */
static inline int vb_spans_copy(const struct vb_span *to, const struct vb_span *from,
				uint32_t length)
{
	if (vb_likely(length && to->length == length && from->length == length && to->bytes &&
		      from->bytes))
		return vb_span_copy(to, from);
	return vb_spans_copy_part(to, 0, from, 0, length);
}

/* What a copy's result means, given what a fault on each side would mean. */
static inline enum vb_outcome vb_copy_outcome(int result, enum vb_outcome to_fault,
					      enum vb_outcome from_fault)
{
	if (vb_likely(!result))
		return VB_DONE;
	return result == EAGAIN ? VB_BUSY : result == VB_FAULT_FROM ? from_fault : to_fault;
}
