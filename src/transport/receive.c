#include "transport/receive.h"

/* A receive queue whose lock is held, and the completion that is being made. */
struct delivery {
	struct vb_arena *arena;
	struct vb_rq_record *rq;
	struct vb_cq_record *cq;
	uint64_t consumed;
	const struct vb_recv_wqe *wqe;
	/* Built here: the poller is spinning on the ring's entry, and would steal its line. */
	struct vb_cqe entry;
};

static bool begin(struct delivery *delivery, struct vb_arena *arena, const struct vb_qp_record *qp)
{
	delivery->arena = arena;
	delivery->rq = vb_arena_at(arena, qp->rq);
	delivery->cq = vb_arena_at(arena, qp->recv_cq);
	if (!vb_rq_try_lock(arena, delivery->rq))
		return false;
	delivery->rq->completing_on = delivery->cq->object.number;
	return true;
}

/* Looks at the oldest receive, and starts its completion. */
static bool peek(struct delivery *delivery, const struct vb_qp_record *qp)
{
	struct vb_rq_record *rq = delivery->rq;

	delivery->consumed = atomic_load_explicit(&rq->consumed, memory_order_relaxed);
	delivery->wqe = vb_rq_peek(delivery->arena, rq, (uint32_t)delivery->consumed);
	if (!delivery->wqe)
		return false;
	memset(&delivery->entry, 0, offsetof(struct vb_cqe, payload));
	delivery->entry.wr_id = delivery->wqe->wr_id;
	delivery->entry.opcode = IBV_WC_RECV;
	delivery->entry.qp_num = qp->object.number;
	delivery->entry.retired = vb_arena_ref(delivery->arena, &rq->retired);
	return true;
}

static void copy_entry(struct vb_cqe *to, const struct vb_cqe *from)
{
	const size_t start = offsetof(struct vb_cqe, status);
	const size_t payload_in_first_line = VB_CACHE_LINE - offsetof(struct vb_cqe, payload);

	memcpy((char *)to + start, (const char *)from + start, VB_CACHE_LINE - start);
	if (from->carried > payload_in_first_line)
		memcpy(to->payload, from->payload, sizeof(to->payload));
	if (from->status)
		to->vendor_err = from->vendor_err;
}

/* Publishes the completion and consumes the receive. False if the CQ is locked. */
static bool complete(struct delivery *delivery, enum vb_outcome outcome)
{
	struct vb_cq_record *cq = delivery->cq;
	uint32_t next = (uint32_t)delivery->consumed + 1;

	delivery->entry.status = vb_outcome_rules[outcome].receiver;
	delivery->entry.vendor_err = outcome;
	if (!vb_cq_try_lock(delivery->arena, cq))
		return false;

	struct vb_cqe *entry = vb_cq_next_entry(delivery->arena, cq);

	if (vb_likely(entry)) {
		copy_entry(entry, &delivery->entry);
		vb_cq_publish(delivery->arena, cq, entry, &delivery->rq->consumed, next);
	} else {
		atomic_store(&delivery->rq->consumed, next);
	}
	vb_lock_release(&cq->lock);
	/* The owner wrote them: fetch them now, not while the next message waits. */
	__builtin_prefetch(vb_rq_slot(delivery->arena, delivery->rq, next));
	__builtin_prefetch(vb_rq_slot(delivery->arena, delivery->rq, next + 4));
	return true;
}

static void check_limit(const struct delivery *delivery)
{
	struct vb_rq_record *rq = delivery->rq;
	uint32_t limit = atomic_load_explicit(&rq->limit, memory_order_relaxed);

	if (vb_unlikely(limit) &&
	    !vb_rq_peek(delivery->arena, rq, (uint32_t)delivery->consumed + limit) &&
	    atomic_compare_exchange_strong(&rq->limit, &limit, 0))
		vb_object_raise(&rq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
}

static uint64_t room_in(const struct vb_recv_wqe *wqe)
{
	uint64_t room = 0;

	for (uint32_t i = 0; i < wqe->num_sge; i++)
		room += wqe->sges[i].length;
	return room;
}

/* A small message travels in its completion: one cache line, and no way into the receiver needed.
 */
static bool can_carry(const struct vb_responder *responder, const struct vb_spans *buffers,
		      uint32_t length)
{
	return length <= VB_CQE_PAYLOAD && buffers->count == 1 &&
	       buffers->items[0].region->owner == responder->qp->object.owner;
}

static enum vb_outcome scatter(struct delivery *delivery, const struct vb_responder *responder,
			       const struct vb_request *request)
{
	const struct vb_accessor who = { responder->guard, delivery->arena, delivery->rq->pd };
	const struct vb_recv_wqe *wqe = delivery->wqe;
	struct vb_cqe *entry = &delivery->entry;
	uint32_t length = request->length;
	struct vb_spans buffers;

	buffers.count = 0;
	if (vb_unlikely(room_in(wqe) < length))
		return VB_RECEIVE_TOO_SHORT;
	if (!vb_spans_add_sges(&buffers, &who, wqe->sges, length, IBV_ACCESS_LOCAL_WRITE))
		return VB_BAD_RECEIVE_LKEY;
	if (can_carry(responder, &buffers, length) && wqe->sges[0].length) {
		buffers.items[0] =
			(struct vb_span){ .bytes = (char *)entry->payload, .length = length };
		entry->carried = (uint8_t)length;
		entry->buffer_address = wqe->sges[0].addr;
		entry->buffer_key = wqe->sges[0].lkey;
	}
	return vb_copy_outcome(vb_spans_copy(buffers.items, request->data, length),
			       VB_RECEIVE_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
}

static void describe(struct vb_cqe *entry, const struct vb_request *request)
{
	entry->byte_len = request->length;
	entry->src_qp = request->source_qpn & VB_PSN_MASK;
	entry->sl = request->network;
	entry->immediate = request->immediate;
	entry->wc_flags = (request->operation->has_immediate ? IBV_WC_WITH_IMM : 0) |
			  (request->network ? IBV_WC_GRH : 0);
}

static enum vb_outcome deliver(struct delivery *delivery, const struct vb_responder *responder,
			       const struct vb_request *request, const struct vb_span *written)
{
	enum vb_outcome outcome;

	/* Again, under the lock: nothing may complete after IBV_EVENT_QP_LAST_WQE_REACHED. */
	if (vb_unlikely(!vb_state_receives(vb_qp_state(responder->qp))))
		return VB_PEER_NOT_READY;
	if (vb_unlikely(!peek(delivery, responder->qp))) {
		if (request->wake_sender)
			atomic_store(&delivery->rq->waiter, vb_self);
		return VB_NO_RECEIVE;
	}
	describe(&delivery->entry, request);
	if (written) {
		delivery->entry.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
		outcome = vb_copy_outcome(vb_spans_copy(written, request->data, request->length),
					  VB_REMOTE_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
	} else {
		outcome = scatter(delivery, responder, request);
	}
	if (vb_unlikely(outcome) && vb_consequence(outcome) != VB_RECEIVE_FAILED)
		return outcome;
	return complete(delivery, outcome) ? outcome : VB_BUSY;
}

enum vb_outcome vb_receive(const struct vb_responder *responder, const struct vb_request *request,
			   const struct vb_span *written)
{
	struct delivery delivery;

	if (!begin(&delivery, responder->arena, responder->qp))
		return VB_BUSY;

	enum vb_outcome outcome = deliver(&delivery, responder, request, written);

	vb_rq_unlock(delivery.rq);
	if (vb_likely(!outcome) || vb_consequence(outcome) == VB_RECEIVE_FAILED) {
		check_limit(&delivery);
		vb_cq_notify(delivery.cq, request->solicited || outcome);
	}
	return outcome;
}

bool vb_receive_flush(struct vb_arena *arena, struct vb_qp_record *qp)
{
	struct delivery delivery;
	bool finished = true;
	bool flushed = false;

	/* For a shared queue, taking the lock is all: deliveries that were under way have ended. */
	if (!begin(&delivery, arena, qp))
		return false;
	if (!delivery.rq->object.number) {
		/* A post that missed the QP's failure is visible once we have had its lock. */
		vb_spin_lock(&delivery.rq->post_lock);
		vb_spin_unlock(&delivery.rq->post_lock);
		while (peek(&delivery, qp) && (finished = complete(&delivery, VB_FLUSHED)))
			flushed = true;
	}
	vb_rq_unlock(delivery.rq);
	if (flushed)
		vb_cq_notify(delivery.cq, true);
	return finished;
}

void vb_receive_unload(struct vb_arena *arena, const struct vb_cqe *entry)
{
	struct vb_guard *guard = vb_guard_get();

	if (!guard)
		return;

	/* The buffer may have been deregistered, and even freed, since the message arrived. */
	const struct vb_key_record *key = vb_key_find(guard, arena, entry->buffer_key);

	if (vb_likely(key && vb_key_covers(key, entry->buffer_address, entry->carried))) {
		struct vb_span buffer = vb_key_span(key, entry->buffer_address, entry->carried);
		struct vb_span payload = { .bytes = (char *)entry->payload,
					   .length = entry->carried };

		vb_span_copy(&buffer, &payload);
	}
	vb_guard_drop_all(guard);
}
