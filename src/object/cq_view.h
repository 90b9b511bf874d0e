/*
 * A completion queue as its owner has it. Only the owner executes a send queue, so send
 * completions go in a private ring. Each says how many receive completions came before it, and
 * polling merges the two rings in that order.
 */
#pragma once

#include "base/biased_lock.h"
#include "object/bypass.h"
#include "object/tags.h"

struct vb_send_cqe {
	uint64_t wr_id;
	uint64_t timestamp;
	_Atomic uint32_t *retired; /* polling stores `retire_to` here, which frees send slots */
	uint32_t retire_to;
	uint32_t after; /* a position in the shared ring */
	uint32_t byte_len;
	uint32_t qp_num;
	vb_ref finished_tag;
	uint8_t status;
	uint8_t opcode;
	uint8_t wc_flags;
	uint8_t vendor_err;
};

struct vb_cq_view {
	struct vb_biased_lock lock;
	uint32_t capacity;
	struct vb_cq_record *record;
	struct vb_arena *arena;
	struct vb_cqe *received;
	uint32_t received_head;
	uint32_t received_seen;	  /* entries before it are known to be published */
	_Atomic uint64_t horizon; /* the vb_ref of that entry, above its position */
	struct vb_send_cqe *sent;
	uint32_t sent_head, sent_tail;
	vb_ref ring; /* of `received` */
	uint32_t bypass_changes_seen;
	uint32_t bypassed_count;
	uint32_t bypassed_floor; /* no later one may come before this position */
	struct vb_list bypassed; /* struct vb_bypassed, oldest first */
	uint64_t awaited_firing, awaited_since;
	struct vb_list node; /* among the process's CQs */
};

/* Gives the CQ room for at least `entries`, keeping what it holds. EINVAL if that is more. */
int vb_cq_view_resize(struct vb_cq_view *cq, const struct vb_allocator *allocator,
		      uint32_t entries);
void vb_cq_view_free_rings(struct vb_cq_view *cq, const struct vb_allocator *allocator);

/* With the lock: the entry at a position of the shared ring, if it has been published. */
static inline struct vb_cqe *vb_cq_view_received(const struct vb_cq_view *cq, uint32_t position)
{
	struct vb_cqe *entry = &cq->received[position & cq->capacity];

	return atomic_load_explicit(&entry->sequence, memory_order_acquire) == position + 1 ? entry
											    : NULL;
}

/* Frees the slots that a completion holds, as it leaves the CQ. */
static inline void vb_cqe_retire(struct vb_arena *arena, const struct vb_cqe *entry)
{
	if (vb_likely(entry->retired))
		atomic_fetch_add_explicit((_Atomic uint32_t *)vb_arena_at(arena, entry->retired), 1,
					  memory_order_release);
	else if (entry->match.finished)
		vb_tag_release(arena, entry->match.finished);
}

static inline void vb_send_cqe_retire(struct vb_arena *arena, const struct vb_send_cqe *entry)
{
	if (vb_unlikely(entry->finished_tag))
		vb_tag_release(arena, entry->finished_tag);
	else
		atomic_store_explicit(entry->retired, entry->retire_to, memory_order_release);
}

/* With the lock: the position after the last entry that has been published. */
uint32_t vb_cq_view_tail(struct vb_cq_view *cq);

static inline bool vb_cq_view_has_bypassed(const struct vb_cq_view *cq)
{
	return cq->bypassed_count |
	       (atomic_load_explicit(&cq->record->bypass_changes, memory_order_acquire) ^
		cq->bypass_changes_seen);
}

/* With the lock: empties the bypasses into the list. False if there is no memory for that. */
bool vb_cq_view_collect(struct vb_cq_view *cq);

/* With the lock: the first of the list, if no completion in either ring comes before it. */
struct vb_bypassed *vb_cq_view_due(const struct vb_cq_view *cq);
void vb_cq_view_forget(struct vb_cq_view *cq, struct vb_bypassed *bypassed);

/* Does what senders have asked of the owner, because another sender seems to be stopped. */
void vb_cq_view_attend(struct vb_cq_view *cq);

/* The position in the shared ring that a completion made now would come after. */
uint32_t vb_cq_view_position(struct vb_cq_view *cq);

void vb_cq_view_push(struct vb_cq_view *cq, struct vb_send_cqe completion);

/* Picks a QP's completions; or, if `qp_num` is 0, those that would free slots in these counters. */
struct vb_cq_filter {
	uint32_t qp_num;
	vb_ref receives;
	const _Atomic uint32_t *requests;
};

/* Takes completions out, as a driver does when their queue is reset or destroyed. */
void vb_cq_view_purge(struct vb_cq_view *cq, struct vb_cq_filter filter);
