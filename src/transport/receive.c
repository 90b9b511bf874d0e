#include "transport/receive.h"

#include "transport/tag_match.h"
#include "transport/window.h"

/* With the lock. */
static void check_limit(const struct vb_destination *to)
{
	struct vb_rq_record *rq = to->rq;
	uint32_t limit = atomic_load_explicit(&rq->limit, memory_order_relaxed);

	if (vb_unlikely(limit) &&
	    !vb_rq_peek(to->arena, rq, (uint32_t)atomic_load(&rq->consumed) + limit - 1) &&
	    atomic_compare_exchange_strong(&rq->limit, &limit, 0))
		vb_object_raise(&rq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
}

static enum vb_outcome deliver(const struct vb_destination *to, const struct vb_request *request,
			       const struct vb_span *written)
{
	struct vb_delivery delivery;

	/* Again, under the lock: nothing may complete after IBV_EVENT_QP_LAST_WQE_REACHED. */
	if (vb_unlikely(!vb_state_receives(vb_qp_state(to->qp))))
		return VB_PEER_NOT_READY;
	vb_delivery_start(&delivery, to, request);
	if (vb_unlikely(request->operation->invalidates) &&
	    !(delivery.invalidating = vb_window_to_invalidate(&to->who, request->immediate)))
		return VB_BAD_REMOTE_INVALIDATE;
	if (vb_unlikely(to->rq->tags) && !written)
		return vb_tag_match_deliver(&delivery, request);

	const struct vb_recv_wqe *wqe = vb_delivery_take_oldest(&delivery);
	enum vb_outcome outcome;

	if (vb_unlikely(!wqe))
		return VB_NO_RECEIVE;
	if (written) {
		delivery.entry.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
		outcome = vb_copy_outcome(vb_spans_copy(written, request->data, request->length),
					  VB_REMOTE_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
	} else {
		outcome = vb_delivery_scatter(&delivery, wqe->sges, wqe->num_sge, request->data,
					      request->length);
	}
	return vb_delivery_complete(&delivery, outcome);
}

enum vb_outcome vb_receive(const struct vb_destination *destination,
			   const struct vb_request *request, const struct vb_span *written)
{
	struct vb_rq_record *rq = destination->rq;

	if (!vb_rq_try_lock(destination->arena, rq))
		return VB_BUSY;

	enum vb_outcome outcome = deliver(destination, request, written);
	bool completed = vb_likely(!outcome) || vb_consequence(outcome) == VB_RECEIVE_FAILED;

	if (vb_likely(completed))
		check_limit(destination);
	else if (outcome == VB_NO_RECEIVE && request->wake_sender)
		atomic_store(&rq->waiter, vb_self);
	vb_rq_unlock(rq);
	if (vb_likely(completed))
		vb_cq_notify(destination->cq, request->solicited || outcome);
	return outcome;
}

/* With the lock. VB_FLUSHED, VB_BUSY, or VB_NO_RECEIVE once the queue is empty. */
static enum vb_outcome flush_one(const struct vb_destination *to)
{
	struct vb_delivery delivery;

	vb_delivery_start(&delivery, to, NULL);
	return vb_delivery_complete(&delivery, vb_delivery_take_oldest(&delivery) ? VB_FLUSHED
										  : VB_NO_RECEIVE);
}

bool vb_receive_flush(struct vb_arena *arena, struct vb_qp_record *qp)
{
	const struct vb_destination to =
		vb_destination_at(&(struct vb_responder){ .arena = arena, .qp = qp });
	enum vb_outcome outcome = VB_NO_RECEIVE;
	bool flushed = false;

	if (!qp->rq)
		return true;
	/* For a shared queue, taking the lock is all: deliveries that were under way have ended. */
	if (!vb_rq_try_lock(arena, to.rq))
		return false;
	if (!to.rq->object.number) {
		/* A post that missed the QP's failure is visible once we have had its lock. */
		vb_spin_lock(&to.rq->post_lock);
		vb_spin_unlock(&to.rq->post_lock);
		while ((outcome = flush_one(&to)) == VB_FLUSHED)
			flushed = true;
	}
	vb_rq_unlock(to.rq);
	if (flushed)
		vb_cq_notify(to.cq, true);
	return outcome == VB_NO_RECEIVE;
}

void vb_receive_unload(struct vb_arena *arena, const struct vb_cqe *entry)
{
	struct vb_guard *guard = vb_guard_get();

	if (!guard)
		return;

	/* The buffer may have been deregistered, and even freed, since the message arrived. */
	const struct vb_key_record *key = vb_key_find(guard, arena, entry->buffer_key);

	if (vb_likely(key && vb_key_covers(key, entry->buffer_address, entry->carried))) {
		struct vb_span buffer =
			vb_key_span(arena, key, entry->buffer_address, entry->carried);
		struct vb_span payload = { .bytes = (char *)entry->payload,
					   .length = entry->carried };

		vb_span_copy(&buffer, &payload);
	}
	vb_guard_drop_all(guard);
}
