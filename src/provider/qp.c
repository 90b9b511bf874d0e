#include "provider/qp.h"

#include "provider/events.h"
#include "provider/limits.h"
#include "provider/multicast.h"
#include "provider/pd.h"
#include "provider/progress.h"
#include "provider/srq.h"

static int check_request(const struct ibv_qp_init_attr_ex *init)
{
	const struct ibv_qp_cap *cap = &init->cap;

	if (init->qp_type != IBV_QPT_RC && init->qp_type != IBV_QPT_UC &&
	    init->qp_type != IBV_QPT_UD)
		return init->qp_type >= IBV_QPT_RAW_PACKET ? EOPNOTSUPP : EINVAL;
	if (!init->send_cq || !init->recv_cq || (init->srq && init->qp_type == IBV_QPT_UC))
		return EINVAL;
	if (cap->max_send_wr > vb_limits.queue_depth || cap->max_send_sge > vb_limits.sges ||
	    cap->max_inline_data > vb_limits.inline_bytes)
		return EINVAL;
	if (!init->srq &&
	    (cap->max_recv_wr > vb_limits.queue_depth || cap->max_recv_sge > vb_limits.sges))
		return EINVAL;
	return 0;
}

/* No more than was asked for, so that a program which relies on a card's rounding fails here. */
static struct ibv_qp_cap grant(const struct ibv_qp_init_attr_ex *init)
{
	struct ibv_qp_cap cap = init->cap;

	cap.max_send_sge = VB_MAX(cap.max_send_sge, 1);
	cap.max_recv_sge = VB_MAX(cap.max_recv_sge, 1);
	if (init->srq)
		cap.max_recv_wr = cap.max_recv_sge = 0;
	return cap;
}

static uint64_t send_ring_size(const struct vb_sq_record *sq)
{
	return (uint64_t)(sq->mask + 1) * sq->stride;
}

static int add_send_queue(struct vb_soft_qp *qp, struct ibv_cq *cq)
{
	const struct vb_allocator *allocator = &qp->proxy.context->allocator;
	struct vb_sq_record *sq = &qp->requester.qp->sq;
	size_t data =
		VB_MAX(qp->cap.max_send_sge * sizeof(struct ibv_sge), qp->cap.max_inline_data);

	if (!vb_proxy_acquire(&vb_soft_cq(cq)->proxy))
		return EINVAL;
	qp->send_cq = vb_soft_cq(cq);
	qp->requester.cq = &qp->send_cq->rings;
	sq->mask = vb_power_of_two(qp->cap.max_send_wr) - 1;
	sq->stride =
		(uint32_t)vb_round_up(sizeof(struct vb_send_wqe) + data, sizeof(struct ibv_sge));

	void *ring = vb_heap_alloc(allocator, send_ring_size(sq));

	if (!ring)
		return ENOMEM;
	sq->ring = vb_arena_ref(allocator->arena, ring);
	return 0;
}

static int add_own_receive_queue(struct vb_soft_qp *qp)
{
	const struct vb_allocator *allocator = &qp->proxy.context->allocator;

	qp->rq = vb_heap_alloc(allocator, sizeof(*qp->rq));
	if (!qp->rq ||
	    !vb_rq_alloc_ring(qp->rq, allocator, qp->cap.max_recv_wr, qp->cap.max_recv_sge))
		return ENOMEM;
	qp->rq->pd = qp->requester.qp->pd;
	return 0;
}

static int add_receive_queue(struct vb_soft_qp *qp, struct ibv_cq *cq, struct ibv_srq *srq)
{
	struct vb_arena *arena = qp->requester.arena;
	struct vb_qp_record *record = qp->requester.qp;
	int err;

	if (!vb_proxy_acquire(&vb_soft_cq(cq)->proxy))
		return EINVAL;
	qp->recv_cq = vb_soft_cq(cq);
	record->recv_cq = vb_arena_ref(arena, qp->recv_cq->rings.record);
	qp->has_srq = srq;
	if (srq) {
		qp->rq = vb_proxy_acquire(&vb_soft_srq(srq)->proxy);
		err = qp->rq ? 0 : EINVAL;
	} else {
		err = add_own_receive_queue(qp);
	}
	if (!err)
		record->rq = vb_arena_ref(arena, qp->rq);
	return err;
}

/* Undoes as much as was done. */
static void free_record(struct vb_soft_qp *qp)
{
	const struct vb_allocator *allocator = &qp->proxy.context->allocator;
	struct vb_qp_record *record = qp->requester.qp;

	if (qp->rq && qp->has_srq) {
		vb_object_release(&qp->rq->object);
	} else if (qp->rq) {
		if (qp->rq->ring)
			vb_rq_free_ring(qp->rq, allocator);
		vb_heap_free(allocator, qp->rq, sizeof(*qp->rq));
	}
	if (record->sq.ring)
		vb_heap_free(allocator, vb_arena_at(allocator->arena, record->sq.ring),
			     send_ring_size(&record->sq));
	if (qp->recv_cq)
		vb_object_release(&qp->recv_cq->rings.record->object);
	if (qp->send_cq)
		vb_object_release(&qp->send_cq->rings.record->object);
	if (record->pd)
		vb_pd_release(allocator->arena, record->pd);
	vb_object_free(allocator, &record->object);
}

static int fill_record(struct vb_soft_qp *qp, const struct ibv_qp_init_attr_ex *init)
{
	struct vb_qp_record *record = qp->requester.qp;

	record->type = init->qp_type;
	record->pd = vb_pd_acquire(init->pd);
	if (!record->pd)
		return EINVAL;

	int err = add_send_queue(qp, init->send_cq);

	return err ? err : add_receive_queue(qp, init->recv_cq, init->srq);
}

void vb_qp_empty(struct vb_soft_qp *qp)
{
	uint32_t qpn = qp->proxy.handle.number;

	vb_cq_view_purge(&qp->recv_cq->rings, qpn);
	if (qp->send_cq != qp->recv_cq)
		vb_cq_view_purge(&qp->send_cq->rings, qpn);
	vb_requester_reset(&qp->requester);
	if (!qp->has_srq)
		vb_rq_reset(qp->requester.arena, qp->rq);
}

static int dismantle(struct vb_soft_qp *qp)
{
	struct vb_object *record;

	if (vb_proxy_is_inherited(&qp->proxy)) {
		vb_progress_remove(qp);
		return 0;
	}

	int err = vb_proxy_retire(&qp->proxy, &record);

	if (err)
		return err;
	vb_progress_remove(qp);
	vb_qp_empty(qp);
	free_record(qp);
	vb_memory_sweep();
	return 0;
}

static void discard(struct vb_proxy *proxy)
{
	vb_leave_all_groups((struct vb_soft_qp *)proxy);
	dismantle((struct vb_soft_qp *)proxy);
}

struct ibv_qp *vb_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *init)
{
	int err = check_request(init);
	struct vb_soft_qp *qp = err ? vb_null(err) : vb_proxy_alloc(context, sizeof(*qp));

	if (!qp)
		return NULL;

	struct vb_qp_record *record =
		vb_proxy_create_record(&qp->proxy, VB_KIND_QP, sizeof(*record));

	if (!record)
		return vb_proxy_fail(&qp->proxy, ENOMEM);
	qp->requester.qp = record;
	qp->requester.arena = vb_arena_of(context);
	qp->cap = grant(init);
	err = fill_record(qp, init);
	if (err) {
		free_record(qp);
		return vb_proxy_fail(&qp->proxy, err);
	}
	init->cap = qp->cap;
	qp->forced_flags = init->sq_sig_all ? IBV_SEND_SIGNALED : 0;
	qp->proxy.discard = discard;
	qp->verbs.handle = qp->verbs.qp_num = record->object.number;
	vb_list_init(&qp->memberships);
	vb_requester_reset(&qp->requester);
	vb_progress_add(qp);
	vb_object_publish(&record->object);
	return &qp->verbs;
}

int vb_destroy_qp(struct ibv_qp *verbs)
{
	struct vb_soft_qp *qp = vb_soft_qp(verbs);

	if (!vb_list_empty(&qp->memberships))
		return EBUSY;

	int err = dismantle(qp);

	if (!err)
		vb_events_finish(&qp->proxy, &verbs->mutex, &verbs->cond, &verbs->events_completed);
	return err;
}
