/* The owner's side of a CQ: send completions, their order among receives, purging and resizing. */
#include "object/cq_view.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "fabric/service.h"

/*
 * After this long the owner sends an event in a sender's place. If that sender was only slow, the
 * program gets two events.
 */
#define FIRING_TIMEOUT (50 * VB_MILLISECOND)

uint32_t vb_cq_view_tail(struct vb_cq_view *cq)
{
	if ((int32_t)(cq->received_seen - cq->received_head) < 0)
		cq->received_seen = cq->received_head;
	while (vb_cq_view_received(cq, cq->received_seen))
		cq->received_seen++;

	uint64_t entry = cq->ring + (cq->received_seen & cq->capacity) * sizeof(*cq->received);

	atomic_store_explicit(&cq->horizon, entry << 32 | cq->received_seen, memory_order_release);
	return cq->received_seen;
}

static uint32_t waiting(struct vb_cq_view *cq)
{
	return vb_cq_view_tail(cq) - cq->received_head + cq->sent_tail - cq->sent_head +
	       cq->bypassed_count;
}

static bool add_bypassed(struct vb_cq_view *cq, const struct vb_cq_bypass *bypass)
{
	if (waiting(cq) >= cq->capacity || atomic_load(&cq->record->overrun)) {
		vb_cq_overrun(cq->record);
		return true;
	}

	struct vb_bypassed *copy = aligned_alloc(_Alignof(struct vb_bypassed), sizeof(*copy));
	uint32_t floor = cq->bypassed_floor;

	if (!copy)
		return false;
	/* A floor that has been polled past is out of date. */
	if (floor - cq->received_head > cq->received_seen - cq->received_head ||
	    (int32_t)(bypass->after - floor) > 0)
		cq->bypassed_floor = bypass->after;
	memcpy(&copy->entry, &bypass->entry, sizeof(copy->entry));
	copy->after = cq->bypassed_floor;
	copy->after_sent = cq->sent_tail;
	vb_list_append(&cq->bypassed, &copy->node);
	cq->bypassed_count++;
	return true;
}

bool vb_cq_view_collect(struct vb_cq_view *cq)
{
	uint32_t changes = atomic_load(&cq->record->bypass_changes);

	for (struct vb_cq_bypass *bypass; (bypass = vb_bypass_oldest(cq->record));) {
		if (!add_bypassed(cq, bypass))
			return false;
		vb_bypass_empty(bypass);
	}
	cq->bypass_changes_seen = changes;
	return true;
}

static struct vb_bypassed *bypassed_at(const struct vb_cq_view *cq, struct vb_list *node)
{
	return node == &cq->bypassed ? NULL : vb_container_of(node, struct vb_bypassed, node);
}

struct vb_bypassed *vb_cq_view_due(const struct vb_cq_view *cq)
{
	struct vb_bypassed *first = bypassed_at(cq, cq->bypassed.next);

	if (!first || (int32_t)(cq->received_head - first->after) < 0)
		return NULL;

	bool follows_a_send =
		cq->sent_head != cq->sent_tail &&
		(int32_t)(first->after_sent - cq->sent_head) > 0 &&
		(int32_t)(cq->received_head - cq->sent[cq->sent_head & cq->capacity].after) >= 0;

	return follows_a_send ? NULL : first;
}

void vb_cq_view_forget(struct vb_cq_view *cq, struct vb_bypassed *bypassed)
{
	vb_list_remove(&bypassed->node);
	cq->bypassed_count--;
	free(bypassed);
}

static void attend_again(struct vb_timer *timer VB_UNUSED)
{
	vb_process_alert(vb_self, VB_ATTENTION_QUEUES);
}

void vb_cq_view_attend(struct vb_cq_view *cq)
{
	static struct vb_timer timer = { .fire = attend_again };
	uint64_t firing = vb_cq_awaited_firing(cq->record);
	uint64_t now = firing ? vb_now() : 0;
	uint64_t held_until = vb_cq_release_held(cq->record);

	if (held_until)
		vb_timer_arm(&timer, held_until);
	vb_biased_lock(&cq->lock);
	if (vb_cq_view_has_bypassed(cq))
		vb_cq_view_collect(cq);
	if (firing != cq->awaited_firing)
		cq->awaited_since = now;
	cq->awaited_firing = firing;

	uint64_t due = cq->awaited_since + FIRING_TIMEOUT;

	vb_biased_unlock(&cq->lock);
	if (firing && now < due)
		vb_timer_arm(&timer, due);
	else if (firing)
		vb_cq_fire_instead(cq->record, firing);
}

uint32_t vb_cq_view_position(struct vb_cq_view *cq)
{
	uint64_t horizon = atomic_load_explicit(&cq->horizon, memory_order_acquire);
	const struct vb_cqe *next = vb_arena_at(cq->arena, (vb_ref)(horizon >> 32));

	/* No lock is needed to see that nothing more has come. */
	if ((int32_t)(atomic_load_explicit(&next->sequence, memory_order_relaxed) - horizon) <= 0)
		return (uint32_t)horizon;
	vb_biased_lock(&cq->lock);

	uint32_t position = vb_cq_view_tail(cq);

	vb_biased_unlock(&cq->lock);
	return position;
}

void vb_cq_view_push(struct vb_cq_view *cq, struct vb_send_cqe completion)
{
	struct vb_cq_record *record = cq->record;

	vb_biased_lock(&cq->lock);

	bool fits = waiting(cq) < cq->capacity &&
		    !atomic_load_explicit(&record->overrun, memory_order_relaxed);

	if (vb_likely(fits)) {
		struct vb_send_cqe *entry = &cq->sent[cq->sent_tail++ & cq->capacity];

		/* Field by field: a wide copy of what was just written would stall the CPU. */
		entry->wr_id = completion.wr_id;
		entry->retired = completion.retired;
		entry->retire_to = completion.retire_to;
		entry->after = completion.after;
		entry->byte_len = completion.byte_len;
		entry->qp_num = completion.qp_num;
		entry->finished_tag = completion.finished_tag;
		entry->status = completion.status;
		entry->opcode = completion.opcode;
		entry->wc_flags = completion.wc_flags;
		entry->vendor_err = completion.vendor_err;
		entry->timestamp = vb_unlikely(record->wants_timestamps) ? vb_now() : 0;
	}
	vb_biased_unlock(&cq->lock);
	if (vb_likely(fits))
		vb_cq_notify(record, completion.status != IBV_WC_SUCCESS);
	else
		vb_cq_overrun(record);
}

static void move_received(struct vb_cqe *to, uint32_t position, const struct vb_cqe *from)
{
	memmove(to, from, sizeof(*to));
	atomic_store_explicit(&to->sequence, position + 1, memory_order_relaxed);
}

static bool picks(struct vb_cq_filter filter, const struct vb_cqe *entry)
{
	return filter.qp_num ? entry->qp_num == filter.qp_num : entry->retired == filter.receives;
}

static void purge_bypassed(struct vb_cq_view *cq, struct vb_cq_filter filter)
{
	for (int i = 0; i < VB_CQ_BYPASSES; i++) {
		struct vb_cq_bypass *bypass = &cq->record->bypasses[i];

		if (vb_bypass_is_full(bypass) && picks(filter, &bypass->entry)) {
			vb_cqe_retire(cq->arena, &bypass->entry);
			vb_bypass_empty(bypass);
		}
	}
	vb_cq_view_collect(cq);
	vb_list_for_each(node, &cq->bypassed) {
		struct vb_bypassed *bypassed = vb_container_of(node, struct vb_bypassed, node);

		if (picks(filter, &bypassed->entry)) {
			vb_cqe_retire(cq->arena, &bypassed->entry);
			vb_cq_view_forget(cq, bypassed);
		}
	}
}

/*
 * The entries that stay move towards the tail, because only producers may move the tail itself. The
 * head follows them, and so do the positions of completions that took a bypass.
 */
static void purge_received(struct vb_cq_view *cq, struct vb_cq_filter filter)
{
	uint32_t tail = vb_cq_view_tail(cq), kept = tail;

	purge_bypassed(cq, filter);
	if (!cq->bypassed_count || (int32_t)(tail - cq->bypassed_floor) > 0)
		cq->bypassed_floor = tail;

	struct vb_bypassed *later = bypassed_at(cq, cq->bypassed.previous);

	for (uint32_t position = tail; position-- != cq->received_head;) {
		struct vb_cqe *entry = &cq->received[position & cq->capacity];

		for (; later && (int32_t)(later->after - position) > 0;
		     later = bypassed_at(cq, later->node.previous))
			later->after += kept - (position + 1);
		if (!picks(filter, entry)) {
			kept--;
			move_received(&cq->received[kept & cq->capacity], kept, entry);
		} else {
			vb_cqe_retire(cq->arena, entry);
		}
	}
	cq->received_head = kept;
	atomic_store_explicit(&cq->record->head, kept, memory_order_release);
}

static void purge_sent(struct vb_cq_view *cq, struct vb_cq_filter filter)
{
	uint32_t kept = cq->sent_head;

	for (uint32_t position = kept; position != cq->sent_tail; position++) {
		const struct vb_send_cqe *entry = &cq->sent[position & cq->capacity];

		if (filter.qp_num ? entry->qp_num != filter.qp_num
				  : entry->retired != filter.requests)
			cq->sent[kept++ & cq->capacity] = *entry;
		else
			vb_send_cqe_retire(cq->arena, entry);
	}
	cq->sent_tail = kept;
}

void vb_cq_view_purge(struct vb_cq_view *cq, struct vb_cq_filter filter)
{
	vb_biased_lock(&cq->lock);
	purge_received(cq, filter);
	purge_sent(cq, filter);
	vb_biased_unlock(&cq->lock);
}

void vb_cq_view_free_rings(struct vb_cq_view *cq, const struct vb_allocator *allocator)
{
	if (cq->bypassed_count) {
		vb_list_for_each(node, &cq->bypassed)
			free(bypassed_at(cq, node));
	}
	if (cq->received)
		vb_heap_free(allocator, cq->received, (cq->capacity + 1) * sizeof(*cq->received));
	free(cq->sent);
}

/* With both locks. `spare` ends up with the old rings. */
static void swap_rings(struct vb_cq_view *cq, struct vb_cq_view *spare)
{
	struct vb_cq_view old = { .capacity = cq->capacity,
				  .received = cq->received,
				  .sent = cq->sent };

	for (uint32_t at = cq->received_head; old.received && at != cq->record->tail; at++)
		move_received(&spare->received[at & spare->capacity], at,
			      &old.received[at & old.capacity]);
	for (uint32_t at = cq->sent_head; old.sent && at != cq->sent_tail; at++)
		spare->sent[at & spare->capacity] = old.sent[at & old.capacity];
	cq->received = spare->received;
	cq->sent = spare->sent;
	cq->capacity = cq->record->capacity = spare->capacity;
	cq->ring = cq->record->ring = vb_arena_ref(cq->arena, cq->received);
	vb_cq_view_tail(cq);
	*spare = old;
}

int vb_cq_view_resize(struct vb_cq_view *cq, const struct vb_allocator *allocator, uint32_t entries)
{
	/* At least two slots, and a ring keeps one empty, as a ConnectX card's does. */
	size_t slots = vb_power_of_two(entries + 1);
	struct vb_cq_view spare = {
		.capacity = (uint32_t)slots - 1,
		.received = vb_heap_alloc(allocator, slots * sizeof(*cq->received)),
		.sent = malloc(slots * sizeof(*cq->sent)),
	};
	int err = ENOMEM;

	if (spare.received && spare.sent) {
		vb_cq_lock(cq->arena, cq->record);
		vb_biased_lock(&cq->lock);
		if (cq->received)
			vb_cq_view_collect(cq);
		err = cq->received && waiting(cq) > entries ? EINVAL : 0;
		if (!err)
			swap_rings(cq, &spare);
		vb_biased_unlock(&cq->lock);
		vb_lock_release(&cq->record->lock);
	}
	vb_cq_view_free_rings(&spare, allocator);
	return err;
}
