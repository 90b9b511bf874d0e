/* Takes a receive, fills its buffer and publishes its completion. */
#include "transport/delivery.h"

#include "object/bypass.h"
#include "transport/responder.h"
#include "transport/sequence.h"
#include "transport/telling.h"
#include "transport/verdict.h"
#include "transport/window.h"

void vb_delivery_start(struct vb_delivery *delivery, const struct vb_destination *to,
		       struct vb_rq_record *locked, const struct vb_request *request)
{
	struct vb_cqe *entry = &delivery->entry;

	delivery->to = to;
	delivery->locked = locked;
	delivery->invalidating = NULL;
	delivery->filled = 0;
	delivery->is_partial = request && request->to_come;
	memset(entry, 0, sizeof(*entry));
	entry->opcode = IBV_WC_RECV;
	entry->qp_num = to->qp->qpn;
	if (!request)
		return;
	entry->byte_len = request->offset + request->length;
	entry->src_qp = request->source_qpn & VB_PSN_MASK;
	entry->sl = request->slid ? request->sl : request->network;
	entry->slid = request->slid;
	entry->immediate = request->immediate;
	entry->wc_flags = (request->operation->has_immediate ? IBV_WC_WITH_IMM : 0) |
			  (request->operation->invalidates ? IBV_WC_WITH_INV : 0) |
			  (request->network ? IBV_WC_GRH : 0) |
			  (request->checksums_ok ? IBV_WC_IP_CSUM_OK : 0);
}

static const struct vb_recv_wqe *take_from_queue(struct vb_delivery *delivery)
{
	struct vb_arena *arena = delivery->to->arena;
	struct vb_rq_record *rq = delivery->to->rq;
	uint64_t consumed = atomic_load_explicit(&rq->consumed, memory_order_relaxed);
	uint32_t next = (uint32_t)consumed + 1;

	delivery->commit_value = consumed >> 32 << 32 | next;
	return vb_rq_peek_and_prefetch(arena, rq, (uint32_t)consumed);
}

const struct vb_recv_wqe *vb_delivery_take_oldest(struct vb_delivery *delivery)
{
	struct vb_arena *arena = delivery->to->arena;
	struct vb_rq_record *rq = delivery->to->rq;

	delivery->commit_word = &delivery->locked->consumed;
	delivery->commit_value = 0;

	const struct vb_recv_wqe *wqe = vb_likely(delivery->locked == rq)
						? take_from_queue(delivery)
						: vb_intake_take(arena, delivery->locked, rq);

	if (!wqe)
		return NULL;
	delivery->entry.wr_id = wqe->wr_id;
	delivery->entry.retired = vb_arena_ref(arena, &rq->retired);
	return wqe;
}

void vb_delivery_resume(struct vb_delivery *delivery, bool continues)
{
	struct vb_open_receive *open = delivery->to->open;
	struct vb_cqe *entry = &delivery->entry;

	delivery->commit_word = &open->active;
	delivery->commit_value = false;
	delivery->filled = continues ? open->entry.byte_len : 0;
	entry->wr_id = open->entry.wr_id;
	entry->retired = open->entry.retired;
	entry->opcode = open->entry.opcode;
	entry->status = open->entry.status;
	entry->wc_flags |= open->entry.wc_flags;
	entry->match = open->entry.match;
}

static void keep_open(const struct vb_delivery *delivery)
{
	struct vb_open_receive *open = delivery->to->open;

	memcpy(&open->entry, &delivery->entry, sizeof(open->entry));
	if (delivery->commit_word == &open->active)
		return;
	open->srqn = delivery->to->rq->object.number;
	open->num_sge = delivery->num_sge;
	memcpy(open->sges, delivery->sges, delivery->num_sge * sizeof(open->sges[0]));
	atomic_store(&open->active, true);
	atomic_store(delivery->commit_word, delivery->commit_value);
}

/* Finds the buffer's first `end` bytes. */
static enum vb_outcome open_buffer(const struct vb_delivery *delivery, uint32_t end,
				   struct vb_spans *buffer)
{
	struct vb_accessor who = delivery->to->who;

	who.pd = delivery->to->rq->pd;
	buffer->count = 0;
	if (vb_unlikely(vb_sges_length(delivery->sges, delivery->num_sge) < end))
		return VB_RECEIVE_TOO_SHORT;
	return vb_spans_add_sges(buffer, &who, delivery->sges, end, IBV_ACCESS_LOCAL_WRITE)
		       ? VB_DONE
		       : VB_BAD_RECEIVE_LKEY;
}

/*
 * For a whole message that the buffer cannot take, which fails with `outcome` at its last packet
 * unless an earlier one fails first. The packets before the one that fails land, as on a wire.
 */
VB_COLD static enum vb_outcome scatter_until_failure(const struct vb_delivery *delivery,
						     const struct vb_span *data, uint32_t length,
						     enum vb_outcome outcome)
{
	const struct vb_qp_record *qp = delivery->to->qp;
	uint32_t mtu = vb_mtu_bytes(qp->attr.path_mtu);
	struct vb_spans buffer;

	if (!vb_is_connected(qp->type) || delivery->to->rq->tags)
		return outcome;
	for (uint32_t at = 0; at < vb_before_last_segment(qp, length); at += mtu) {
		unsigned depth = vb_guard_depth(delivery->to->who.guard);
		enum vb_outcome early = open_buffer(delivery, at + mtu, &buffer);

		if (!early)
			early = vb_copy_outcome(vb_spans_copy_part(buffer.items, at, data, at, mtu),
						VB_RECEIVE_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
		vb_guard_drop_to(delivery->to->who.guard, depth);
		if (early)
			return early;
	}
	return outcome;
}

enum vb_outcome vb_delivery_scatter(struct vb_delivery *delivery, const struct ibv_sge *sges,
				    uint32_t count, const struct vb_span *data, uint32_t length)
{
	struct vb_spans buffer;
	uint32_t end = delivery->filled + length;

	delivery->sges = sges;
	delivery->num_sge = count;
	delivery->entry.byte_len = end;

	enum vb_outcome outcome = open_buffer(delivery, end, &buffer);

	if (vb_unlikely(outcome))
		return scatter_until_failure(delivery, data, length, outcome);
	if (!end)
		return VB_DONE;
	return vb_copy_outcome(
		vb_unlikely(delivery->filled)
			? vb_spans_copy_part(buffer.items, delivery->filled, data, 0, length)
			: vb_spans_copy(buffer.items, data, length),
		VB_RECEIVE_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
}

static void copy_entry(struct vb_cqe *to, const struct vb_cqe *from)
{
	const size_t start = offsetof(struct vb_cqe, status);

	memcpy((char *)to + start, (const char *)from + start, sizeof(*to) - start);
}

/* Once the completion is sure of a place, and before it is seen there. */
static void take_effect(const struct vb_delivery *delivery, enum vb_outcome outcome)
{
	if (vb_unlikely(outcome) && outcome != VB_FLUSHED)
		vb_responder_fail(delivery->to->qp, outcome);
	if (vb_unlikely(delivery->invalidating) && !outcome)
		vb_window_invalidate_remotely(delivery->to->arena, delivery->invalidating);
}

static bool complete_in_ring(const struct vb_delivery *delivery, enum vb_outcome outcome)
{
	struct vb_arena *arena = delivery->to->arena;
	struct vb_cq_record *cq = delivery->to->cq;

	if (!vb_cq_try_lock(arena, cq))
		return false;
	take_effect(delivery, outcome);

	struct vb_cqe *entry = vb_cq_next_entry(arena, cq);

	if (vb_likely(entry)) {
		copy_entry(entry, &delivery->entry);
		vb_cq_publish(arena, cq, entry, delivery->commit_word, delivery->commit_value);
	} else {
		atomic_store(delivery->commit_word, delivery->commit_value);
	}
	vb_lock_release(&cq->lock);
	return true;
}

VB_COLD VB_APART static bool complete_in_bypass(const struct vb_delivery *delivery,
						enum vb_outcome outcome)
{
	struct vb_arena *arena = delivery->to->arena;
	struct vb_cq_record *cq = delivery->to->cq;
	bool completed = false;

	for (int i = 0; !completed && i < VB_CQ_BYPASSES; i++) {
		struct vb_cq_bypass *bypass = &cq->bypasses[i];

		delivery->locked->completing_through = vb_arena_ref(arena, bypass);
		atomic_signal_fence(memory_order_seq_cst);
		if (!vb_bypass_try_lock(arena, cq, bypass))
			continue;
		completed = !vb_bypass_is_full(bypass);
		if (completed) {
			take_effect(delivery, outcome);
			copy_entry(&bypass->entry, &delivery->entry);
			vb_bypass_publish(arena, cq, bypass, delivery->commit_word,
					  delivery->commit_value);
		}
		vb_lock_release(&bypass->lock);
		atomic_signal_fence(memory_order_seq_cst);
	}
	delivery->locked->completing_through = 0;
	/* The program need not be polling, and then its service thread empties them. */
	if (!completed &&
	    !(atomic_load(&vb_process_get(cq->object.owner)->attention) & VB_ATTENTION_QUEUES))
		vb_process_alert(cq->object.owner, VB_ATTENTION_QUEUES);
	return completed;
}

enum vb_outcome vb_delivery_complete(struct vb_delivery *delivery, enum vb_outcome outcome)
{
	if (vb_unlikely(outcome)) {
		if (!vb_outcome_rules[outcome].receiver)
			return outcome;
		vb_verdict_on_receive(delivery, outcome);
		delivery->entry.status = vb_outcome_rules[outcome].receiver;
		delivery->entry.wc_flags &= ~IBV_WC_TM_DATA_VALID;
	} else if (vb_unlikely(delivery->is_partial)) {
		keep_open(delivery);
		return VB_DONE;
	}
	delivery->entry.vendor_err = outcome;
	/*
	 * The fences keep these notes true for whoever inherits the lock, wherever we are killed.
	 */
	delivery->locked->completing_on = delivery->to->cq->object.number;
	atomic_signal_fence(memory_order_seq_cst);

	/* Now, because the completion may be polled before we run again. */
	uint64_t time = vb_unlikely(vb_trace_spool) ? vb_clock_read(CLOCK_MONOTONIC) : 0;
	bool completed = vb_likely(complete_in_ring(delivery, outcome)) ||
			 complete_in_bypass(delivery, outcome);

	atomic_signal_fence(memory_order_seq_cst);
	delivery->locked->completing_on = 0;
	if (vb_unlikely(time) && completed && !outcome)
		vb_tell_arrival(delivery->to, time, delivery->entry.wr_id, delivery->entry.src_qp,
				delivery->entry.byte_len);
	return completed ? outcome : VB_BUSY;
}
