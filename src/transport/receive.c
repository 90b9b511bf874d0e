/* Delivers a message to a QP's next receive, and flushes a failed QP's receives. */
#include "transport/receive.h"

#include "object/cq_view.h"
#include "transport/tag_match.h"
#include "transport/window.h"

VB_APART static void check_limit(const struct vb_destination *to, uint32_t limit)
{
	struct vb_rq_record *rq = to->rq;
	uint64_t consumed = atomic_load(&rq->consumed);

	/* If another QP has taken a receive meanwhile, what we saw is stale, and it looks too. */
	if (!vb_rq_peek(to->arena, rq, (uint32_t)consumed + limit - 1) &&
	    atomic_load(&rq->consumed) == consumed &&
	    atomic_compare_exchange_strong(&rq->limit, &limit, 0))
		vb_object_raise(&rq->object, IBV_EVENT_SRQ_LIMIT_REACHED);
}

static bool is_open(const struct vb_destination *to)
{
	return to->open && atomic_load_explicit(&to->open->active, memory_order_relaxed);
}

static enum vb_outcome fill(struct vb_delivery *delivery, const struct vb_request *request,
			    const struct vb_span *written, const struct ibv_sge *sges,
			    uint32_t count)
{
	if (!written)
		return vb_delivery_complete(
			delivery,
			vb_delivery_scatter(delivery, sges, count, request->data, request->length));
	delivery->entry.opcode = IBV_WC_RECV_RDMA_WITH_IMM;
	return vb_delivery_complete(
		delivery, vb_copy_outcome(vb_spans_copy(written, request->data, request->length),
					  VB_REMOTE_MEMORY_GONE, VB_LOCAL_MEMORY_GONE));
}

static enum vb_outcome begin(struct vb_delivery *delivery, const struct vb_destination *to,
			     struct vb_rq_record *locked, const struct vb_request *request)
{
	/* Again, under the lock: nothing may complete after IBV_EVENT_QP_LAST_WQE_REACHED. */
	if (vb_unlikely(!vb_state_receives(vb_qp_state(to->qp))))
		return VB_PEER_NOT_READY;
	vb_delivery_start(delivery, to, locked, request);
	return VB_DONE;
}

static enum vb_outcome deliver(const struct vb_destination *to, struct vb_rq_record *locked,
			       const struct vb_request *request, const struct vb_span *written)
{
	struct vb_delivery delivery;
	enum vb_outcome outcome = begin(&delivery, to, locked, request);

	if (vb_unlikely(outcome))
		return outcome;
	if (vb_unlikely(request->operation->invalidates) &&
	    !(delivery.invalidating = vb_window_to_invalidate(&to->who, request->immediate)))
		return VB_BAD_REMOTE_INVALIDATE;
	if (vb_unlikely(is_open(to))) {
		if (to->open->srqn != to->rq->object.number)
			return VB_BAD_XRC_SRQ;
		vb_delivery_resume(&delivery, request->offset);
		return fill(&delivery, request, written, to->open->sges, to->open->num_sge);
	}
	if (vb_unlikely(to->rq->tags) && !written)
		return vb_tag_match_deliver(&delivery, request);

	const struct vb_recv_wqe *wqe = vb_delivery_take_oldest(&delivery);

	return vb_likely(wqe) ? fill(&delivery, request, written, wqe->sges, wqe->num_sge)
			      : VB_NO_RECEIVE;
}

/* Ends a delivery, and releases its lock. Returns `outcome`. */
VB_INLINE enum vb_outcome finish(const struct vb_destination *destination,
				 struct vb_rq_record *locked, const struct vb_request *request,
				 enum vb_outcome outcome)
{
	struct vb_rq_record *rq = destination->rq;
	bool completed = vb_likely(!outcome) || vb_consequence(outcome) == VB_RECEIVE_FAILED;
	uint32_t limit = atomic_load_explicit(&rq->limit, memory_order_relaxed);

	if (vb_likely(completed)) {
		if (vb_unlikely(limit))
			check_limit(destination, limit);
	} else if (outcome != VB_NO_RECEIVE) {
		vb_delivery_undo(destination, locked);
	} else if (request->wake_sender) {
		vb_waiters_join(&rq->waiters);
	}
	vb_rq_unlock(locked);
	if (vb_likely(completed) && (outcome || !request->to_come))
		vb_cq_notify(destination->cq, request->solicited || outcome);
	return outcome;
}

enum vb_outcome vb_receive(const struct vb_destination *destination,
			   const struct vb_request *request, const struct vb_span *written)
{
	struct vb_rq_record *locked = vb_delivery_try_lock(destination);

	if (!locked)
		return VB_BUSY;
	return finish(destination, locked, request, deliver(destination, locked, request, written));
}

void vb_receive_preview(const struct vb_destination *destination, const struct vb_request *request,
			uint32_t start, uint32_t end)
{
	struct vb_rq_record *rq = destination->rq;
	struct vb_spans buffer;

	if (!destination->qp->rq || rq->object.number || !vb_rq_try_lock(destination->arena, rq))
		return;

	const struct vb_recv_wqe *wqe =
		vb_rq_peek(destination->arena, rq, (uint32_t)atomic_load(&rq->consumed));

	buffer.count = 0;
	if (wqe && vb_state_receives(vb_qp_state(destination->qp)) &&
	    vb_sges_length(wqe->sges, wqe->num_sge) >= request->length &&
	    vb_spans_add_sges(&buffer, &destination->who, wqe->sges, end, IBV_ACCESS_LOCAL_WRITE))
		vb_spans_copy_part(buffer.items, start, request->data, start, end - start);
	vb_rq_unlock(rq);
}

static enum vb_outcome deliver_known(const struct vb_destination *to, struct vb_rq_record *locked,
				     const struct vb_request *request, const char *message,
				     const struct vb_known_key *known)
{
	struct vb_delivery delivery;

	if (vb_unlikely(begin(&delivery, to, locked, request)))
		return VB_BUSY;

	const struct vb_recv_wqe *wqe = vb_delivery_take_oldest(&delivery);

	if (vb_unlikely(!wqe || !wqe->num_sge || wqe->sges->length < request->length))
		return VB_BUSY;

	char *buffer = vb_known_key_bytes(known, wqe->sges->lkey, wqe->sges->addr, request->length,
					  VB_ACCESS_LOCAL | IBV_ACCESS_LOCAL_WRITE);

	if (vb_unlikely(!buffer))
		return VB_BUSY;
	vb_copy_in_order(buffer, message, request->length);
	return vb_delivery_complete(&delivery, VB_DONE) ? VB_BUSY : VB_DONE;
}

bool vb_receive_known(const struct vb_destination *destination, const struct vb_request *request,
		      const char *message, const struct vb_known_key *known)
{
	struct vb_rq_record *locked = vb_delivery_try_lock(destination);

	return locked && !finish(destination, locked, request,
				 deliver_known(destination, locked, request, message, known));
}

/* With the lock. Whether the QP has taken a receive from its SRQ that cannot go back. */
static bool is_left_with_one(const struct vb_destination *to, struct vb_rq_record *locked)
{
	return to->qp->intake && !vb_intake_put_back(to->arena, locked, to->rq);
}

/* With the lock. VB_FLUSHED, VB_BUSY, or VB_NO_RECEIVE once nothing is left. */
static enum vb_outcome flush_one(const struct vb_destination *to, struct vb_rq_record *locked)
{
	struct vb_delivery delivery;

	vb_delivery_start(&delivery, to, locked, NULL);
	if (is_open(to))
		vb_delivery_resume(&delivery, false);
	else if ((to->rq->object.number && !is_left_with_one(to, locked)) ||
		 !vb_delivery_take_oldest(&delivery))
		return VB_NO_RECEIVE;
	return vb_delivery_complete(&delivery, VB_FLUSHED);
}

/* For a shared queue, taking the lock also means that deliveries under way have ended. */
static bool flush(const struct vb_destination *to)
{
	enum vb_outcome outcome;
	bool flushed = false;
	struct vb_rq_record *locked = vb_delivery_try_lock(to);

	if (!locked)
		return false;
	/* A post that missed the QP's failure is visible once we have had its lock. */
	if (!to->rq->object.number) {
		vb_spin_lock(&to->rq->post_lock);
		vb_spin_unlock(&to->rq->post_lock);
	}
	while ((outcome = flush_one(to, locked)) == VB_FLUSHED)
		flushed = true;
	vb_rq_unlock(locked);
	if (flushed)
		vb_cq_notify(to->cq, true);
	return outcome == VB_NO_RECEIVE;
}

/* False if the QP has no receives to look after. The caller drops the guard's names. */
static bool find_receives(struct vb_destination *to, struct vb_arena *arena,
			  struct vb_qp_record *qp)
{
	*to = vb_destination_at(&(struct vb_responder){ vb_guard_get(), arena, qp });
	if (qp->rq)
		return true;
	return to->who.guard && is_open(to) && !vb_destination_redirect(to, to->open->srqn);
}

bool vb_receive_flush(struct vb_arena *arena, struct vb_qp_record *qp)
{
	struct vb_destination to;
	bool finished = !find_receives(&to, arena, qp) || flush(&to);

	if (to.who.guard)
		vb_guard_drop_all(to.who.guard);
	return finished;
}

static void empty_intake(const struct vb_destination *to)
{
	struct vb_rq_record *intake = vb_arena_at(to->arena, to->qp->intake);

	vb_rq_lock(to->arena, intake);
	if (is_left_with_one(to, intake)) {
		atomic_store(&intake->consumed, 0);
		atomic_fetch_add(&to->rq->retired, 1);
	}
	vb_rq_unlock(intake);
}

void vb_receive_abandon(struct vb_arena *arena, struct vb_qp_record *qp)
{
	struct vb_destination to;
	bool found = find_receives(&to, arena, qp);

	if (found && qp->intake)
		empty_intake(&to);
	if (found && is_open(&to)) {
		vb_cqe_retire(to.arena, &to.open->entry);
		atomic_store(&to.open->active, false);
	}
	if (to.who.guard)
		vb_guard_drop_all(to.who.guard);
}
