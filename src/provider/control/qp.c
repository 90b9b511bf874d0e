/* Creates and destroys queue pairs. */
#include "provider/control/qp.h"

#include "base/clock.h"
#include "base/explain.h"
#include "fabric/port_counters.h"
#include "link/link.h"
#include "object/intake.h"
#include "provider/control/multicast.h"
#include "provider/control/pd.h"
#include "provider/control/rss.h"
#include "provider/control/srq.h"
#include "provider/control/xrc.h"
#include "provider/data/builders.h"
#include "provider/data/progress.h"
#include "provider/device/limits.h"
#include "provider/events.h"
#include "transport/receive.h"
#include "transport/schedule.h"
#include "transport/segmentation.h"
#include "transport/tag_match.h"

enum {
	CONCURRENT_RENDEZVOUS = 16
};

static bool matches_tags(const struct ibv_qp_init_attr_ex *init)
{
	return init->srq && vb_soft_srq(init->srq)->record->tags;
}

static bool receives(const struct ibv_qp_init_attr_ex *init)
{
	return init->qp_type != IBV_QPT_XRC_SEND && !vb_wants_rss(init);
}

static int check_queues(const struct ibv_qp_init_attr_ex *init)
{
	if (vb_wants_rss(init))
		return vb_rss_check(init);
	if (matches_tags(init))
		return init->qp_type == IBV_QPT_RC
			       ? 0
			       : vb_refuse(EINVAL, "only an RC QP can match tags");
	if (!init->send_cq || (receives(init) && !init->recv_cq))
		return vb_refuse(EINVAL, "%s is NULL", init->send_cq ? "recv_cq" : "send_cq");
	if (init->srq && (vb_soft_srq(init->srq)->domain ||
			  (init->qp_type != IBV_QPT_RC && init->qp_type != IBV_QPT_UD)))
		return vb_refuse(EINVAL, "only RC and UD QPs take an SRQ, and not an XRC one");
	return 0;
}

static bool exceeds_limits(const struct ibv_qp_init_attr_ex *init)
{
	const struct ibv_qp_cap *cap = &init->cap;

	if (vb_exceeds("max_send_wr", cap->max_send_wr, "the device's max_qp_wr",
		       vb_limits.queue_depth) ||
	    vb_exceeds("max_send_sge", cap->max_send_sge, "the device's max_sge", vb_limits.sges) ||
	    vb_exceeds("max_inline_data", cap->max_inline_data, "the device's limit",
		       vb_limits.inline_bytes))
		return true;
	return !init->srq && receives(init) &&
	       (vb_exceeds("max_recv_wr", cap->max_recv_wr, "the device's max_qp_wr",
			   vb_limits.queue_depth) ||
		vb_exceeds("max_recv_sge", cap->max_recv_sge, "the device's max_sge",
			   vb_limits.sges));
}

static int check_request(const struct ibv_qp_init_attr_ex *init)
{
	const uint32_t known = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_XRCD |
			       IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS |
			       IBV_QP_INIT_ATTR_MAX_TSO_HEADER | IBV_QP_INIT_ATTR_IND_TABLE |
			       IBV_QP_INIT_ATTR_RX_HASH;

	if (init->qp_type == IBV_QPT_DRIVER)
		return vb_refuse(EOPNOTSUPP, "the device has no vendor's type of QP");
	if ((unsigned)init->qp_type > IBV_QPT_XRC_SEND ||
	    !vb_operation_allowed(IBV_WR_SEND, init->qp_type))
		return vb_refuse(EINVAL, "there is no qp_type %d", init->qp_type);

	int err = check_queues(init);

	if (err)
		return err;
	if (vb_exceeds("max_tso_header", init->max_tso_header, "the limit for this type of QP",
		       init->qp_type == IBV_QPT_RAW_PACKET ? VB_MAX_TSO_HEADER : 0))
		return EINVAL;
	if ((init->comp_mask & ~known) ||
	    (init->create_flags & ~(uint32_t)IBV_QP_CREATE_BLOCK_SELF_MCAST_LB) ||
	    !vb_builders_exist(init->qp_type, init->send_ops_flags))
		return vb_refuse(EOPNOTSUPP,
				 "comp_mask %#x, create_flags %#x or send_ops_flags %#" PRIx64
				 " asks for more than this type of QP has",
				 init->comp_mask, init->create_flags, init->send_ops_flags);
	return exceeds_limits(init) ? EINVAL : 0;
}

/* No more than was asked for, so that a program which relies on a card's rounding fails here. */
static struct ibv_qp_cap grant(const struct ibv_qp_init_attr_ex *init)
{
	struct ibv_qp_cap cap = init->cap;

	cap.max_send_sge = VB_MAX(cap.max_send_sge, 1);
	cap.max_recv_sge = VB_MAX(cap.max_recv_sge, 1);
	if (init->srq || !receives(init))
		cap.max_recv_wr = cap.max_recv_sge = 0;
	/* The device keeps that send queue for rendezvous. */
	if (matches_tags(init))
		cap = (struct ibv_qp_cap){ 0 };
	return cap;
}

static uint64_t send_ring_size(const struct vb_sq_record *sq)
{
	return (uint64_t)(sq->mask + 1) * sq->stride;
}

static int add_send_queue(struct vb_soft_qp *qp, struct ibv_cq *cq, uint32_t depth)
{
	const struct vb_allocator *allocator = &qp->proxy.context->allocator;
	struct vb_sq_record *sq = &qp->requester.qp->sq;
	size_t data = VB_MAX(VB_MAX(qp->cap.max_send_sge, 1) * sizeof(struct ibv_sge),
			     qp->cap.max_inline_data);

	if (!vb_proxy_acquire(&vb_soft_cq(cq)->proxy))
		return EINVAL;
	qp->send_cq = vb_soft_cq(cq);
	qp->requester.cq = &qp->send_cq->rings;
	sq->depth = depth;
	sq->mask = vb_power_of_two(depth) - 1;
	sq->stride = (uint32_t)vb_round_up(sizeof(struct vb_send_wqe) + data + qp->max_tso_header,
					   sizeof(struct ibv_sge));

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

/* A tag-matching SRQ has no intakes, as its senders must match one at a time. */
static int add_intake(struct vb_soft_qp *qp)
{
	if (qp->rq->tags)
		return 0;
	qp->requester.qp->intake = vb_intakes_create(&qp->proxy.context->allocator, qp->rq, 1);
	return qp->requester.qp->intake ? 0 : ENOMEM;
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
		err = qp->rq ? add_intake(qp) : EINVAL;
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

	if (record->intake)
		vb_intakes_destroy(allocator, record->intake, 1);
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
	vb_rss_release(allocator->arena, &qp->rss);
	vb_memlock_return(&qp->memlock, &qp->proxy);
	if (record->pd)
		vb_pd_release(allocator->arena, record->pd);
	vb_object_free(allocator, &record->object);
}

static int fill_record(struct vb_soft_qp *qp, const struct ibv_qp_init_attr_ex *init)
{
	struct vb_qp_record *record = qp->requester.qp;

	record->type = init->qp_type;
	record->pd = vb_pd_acquire(init->pd, &qp->proxy);
	if (!record->pd)
		return EINVAL;
	if (vb_wants_rss(init))
		return vb_rss_acquire(&qp->rss, init);

	if (vb_memlock_work_queues(&qp->memlock, &qp->cap))
		return ENOMEM;
	qp->max_tso_header = init->max_tso_header;
	record->blocks_own_multicast = init->create_flags & IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;

	struct ibv_cq *tag_cq = matches_tags(init) ? &vb_soft_srq(init->srq)->cq->verbs : NULL;
	int err =
		tag_cq ? add_send_queue(qp, tag_cq, CONCURRENT_RENDEZVOUS * VB_RENDEZVOUS_REQUESTS)
		       : add_send_queue(qp, init->send_cq, qp->cap.max_send_wr);

	for (unsigned opcode = 0; !tag_cq && opcode < VB_OPCODES; opcode++)
		qp->postable_opcodes |= (uint32_t)(vb_operation_allowed(opcode, record->type) &&
						   vb_has_opcode(opcode))
					<< opcode;
	if (err || !receives(init))
		return err;
	return add_receive_queue(qp, tag_cq ? tag_cq : init->recv_cq, init->srq);
}

void vb_qp_enlist(struct vb_soft_qp *qp)
{
	qp->verbs.handle = qp->proxy.handle.number;
	qp->verbs.qp_num = qp->requester.qp->qpn;
	qp->requester.give_up_at = VB_NEVER;
	vb_list_init(&qp->requester.snapshots);
	vb_list_init(&qp->memberships);
	vb_progress_add(qp);
}

/* Another QP's sender may be stopped with the lock. Only a rendezvous is worth waiting for that. */
static void abandon_tags(struct vb_soft_qp *qp, bool has_rendezvous)
{
	struct vb_arena *arena = qp->requester.arena;

	if (has_rendezvous)
		vb_rq_lock(arena, qp->rq);
	else if (!vb_rq_try_lock(arena, qp->rq))
		return;
	vb_tags_abandon(arena, vb_arena_at(arena, qp->rq->tags), qp->proxy.handle.number);
	vb_rq_unlock(qp->rq);
}

void vb_qp_empty(struct vb_soft_qp *qp)
{
	struct vb_arena *arena = qp->requester.arena;
	const struct vb_cq_filter its_own = { .qp_num = qp->verbs.qp_num };

	if (qp->recv_cq)
		vb_cq_view_purge(&qp->recv_cq->rings, its_own);
	if (qp->send_cq && qp->send_cq != qp->recv_cq)
		vb_cq_view_purge(&qp->send_cq->rings, its_own);

	bool has_requests = vb_requester_oldest(&qp->requester);

	vb_requester_reset(&qp->requester);
	vb_receive_abandon(arena, qp->requester.qp);
	vb_link_reset(arena, qp->requester.qp);
	if (qp->rq && !qp->has_srq)
		vb_rq_reset(arena, qp->rq);
	if (qp->rq && qp->rq->tags)
		abandon_tags(qp, has_requests);
}

static int dismantle(struct vb_soft_qp *qp)
{
	struct vb_object *record;

	if (vb_proxy_is_inherited(&qp->proxy)) {
		vb_progress_remove(qp);
		vb_schedule_forget(&qp->requester);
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
	if (init->qp_type == IBV_QPT_XRC_RECV)
		return vb_create_xrc_receiver(context, init);

	int err = check_request(init);
	struct vb_soft_qp *qp = err ? vb_null(err) : vb_proxy_alloc(context, sizeof(*qp));

	if (!qp)
		return NULL;

	struct vb_qp_record *record = vb_proxy_create_record(
		&qp->proxy, VB_KIND_QP, vb_link_record_size(init->qp_type, sizeof(*record)));

	if (!record)
		return vb_proxy_fail(&qp->proxy, ENOMEM);
	qp->requester.qp = record;
	qp->requester.arena = vb_arena_of(context);
	qp->requester.flow = vb_flow(qp->requester.qp->port, 0);
	vb_biased_init(&qp->requester.lock, VB_RANK_REQUESTER);
	vb_link_place(qp->requester.arena, record, sizeof(*record));
	qp->cap = grant(init);
	err = fill_record(qp, init);
	if (err) {
		free_record(qp);
		return vb_proxy_fail(&qp->proxy, err);
	}
	init->cap = qp->cap;
	qp->forced_flags = init->sq_sig_all ? IBV_SEND_SIGNALED : 0;
	qp->proxy.discard = discard;
	if (init->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
		vb_builders_install(qp, init->send_ops_flags);
	vb_qp_enlist(qp);
	vb_object_publish(&record->object);
	return &qp->verbs;
}

int vb_destroy_qp(struct ibv_qp *verbs)
{
	struct vb_soft_qp *qp = vb_soft_qp(verbs);

	if (verbs->qp_type == IBV_QPT_XRC_RECV)
		return vb_destroy_xrc_receiver(verbs);
	if (!vb_list_empty(&qp->memberships))
		return vb_refuse(EBUSY,
				 "the QP is still attached to a multicast group, or has a flow");
	vb_progress_let_out(qp);

	int err = dismantle(qp);
	struct ibv_wq *wq = qp->work_queue;

	if (!err && wq)
		vb_events_finish(&qp->proxy, &wq->mutex, &wq->cond, &wq->events_completed);
	else if (!err)
		vb_events_finish(&qp->proxy, &verbs->mutex, &verbs->cond, &verbs->events_completed);
	return err;
}
