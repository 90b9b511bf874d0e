/* Creates, modifies, queries and destroys shared receive queues. */
#include "provider/control/srq.h"

#include "base/explain.h"
#include "object/intake.h"
#include "provider/control/pd.h"
#include "provider/control/xrc.h"
#include "provider/device/limits.h"
#include "provider/events.h"

/* Undoes as much as was done. */
static void free_record(struct vb_soft_srq *srq)
{
	const struct vb_allocator *allocator = &srq->proxy.context->allocator;
	struct vb_rq_record *record = srq->record;

	if (record->intakes)
		vb_intakes_destroy(allocator, record->intakes, VB_XRC_INTAKES);
	if (record->ring)
		vb_rq_free_ring(record, allocator);
	for (unsigned i = 0; i < srq->outgrown_count; i++)
		vb_rq_free_outgrown(record, allocator, srq->outgrown[i]);
	vb_memlock_return(&srq->memlock, &srq->proxy);
	if (srq->cq) {
		vb_cq_view_purge(&srq->cq->rings,
				 (struct vb_cq_filter){ .receives = vb_arena_ref(allocator->arena,
										 &record->retired),
							.requests = &srq->ops_retired });
		vb_object_release(&srq->cq->rings.record->object);
	}
	if (record->tags)
		vb_tags_destroy(allocator, vb_arena_at(allocator->arena, record->tags));
	if (srq->domain)
		vb_object_release(srq->domain);
	if (record->pd)
		vb_pd_release(allocator->arena, record->pd);
	vb_object_free(allocator, &record->object);
}

static int dismantle(struct vb_soft_srq *srq)
{
	struct vb_object *record;

	if (vb_proxy_is_inherited(&srq->proxy))
		return 0;

	int err = vb_proxy_retire(&srq->proxy, &record);

	if (!err)
		free_record(srq);
	return err;
}

static void discard(struct vb_proxy *proxy)
{
	dismantle((struct vb_soft_srq *)proxy);
}

static int add_cq(struct vb_soft_srq *srq, struct ibv_cq *cq)
{
	void *record = vb_proxy_acquire(&vb_soft_cq(cq)->proxy);

	if (!record)
		return EINVAL;
	srq->cq = vb_soft_cq(cq);
	srq->record->cq = vb_arena_ref(srq->cq->rings.arena, record);
	return 0;
}

static int add_domain(struct vb_soft_srq *srq, struct ibv_xrcd *xrcd)
{
	struct vb_xrcd_record *domain = vb_xrcd_acquire(xrcd);

	if (!domain)
		return EINVAL;
	srq->domain = &domain->object;
	srq->record->xrc_domain = domain->id;
	srq->record->intakes =
		vb_intakes_create(&srq->proxy.context->allocator, srq->record, VB_XRC_INTAKES);
	return srq->record->intakes ? 0 : ENOMEM;
}

static int add_tags(struct vb_soft_srq *srq, const struct ibv_tm_cap *cap)
{
	const struct vb_allocator *allocator = &srq->proxy.context->allocator;

	if (!cap->max_num_tags || cap->max_num_tags > vb_limits.tags || !cap->max_ops ||
	    cap->max_ops > vb_limits.queue_depth)
		return vb_refuse(EINVAL, "max_num_tags must be 1 to %u, and max_ops 1 to %u",
				 vb_limits.tags, vb_limits.queue_depth);

	struct vb_tag_list *tags = vb_tags_create(allocator, cap->max_num_tags);

	if (!tags)
		return ENOMEM;
	srq->record->tags = vb_arena_ref(allocator->arena, tags);
	srq->max_ops = cap->max_ops;
	return 0;
}

static int charge(struct vb_memlock *memlock, uint32_t depth, uint32_t sges)
{
	return vb_memlock_work_queues(
		memlock, &(struct ibv_qp_cap){ .max_recv_wr = depth, .max_recv_sge = sges });
}

static int fill_record(struct vb_soft_srq *srq, struct ibv_srq_init_attr_ex *init)
{
	struct vb_rq_record *record = srq->record;

	record->pd = vb_pd_acquire(init->pd, &srq->proxy);
	if (!record->pd)
		return EINVAL;
	init->attr.max_sge = VB_MAX(init->attr.max_sge, 1);
	if (charge(&srq->memlock, init->attr.max_wr, init->attr.max_sge) ||
	    !vb_rq_alloc_ring(record, &srq->proxy.context->allocator, init->attr.max_wr,
			      init->attr.max_sge))
		return ENOMEM;
	if (init->srq_type == IBV_SRQT_BASIC)
		return 0;

	int err = add_cq(srq, init->cq);

	if (err)
		return err;
	return init->srq_type == IBV_SRQT_XRC ? add_domain(srq, init->xrcd)
					      : add_tags(srq, &init->tm_cap);
}

struct ibv_srq *vb_create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *init)
{
	const struct ibv_srq_attr *attr = &init->attr;

	if (!attr->max_wr)
		return vb_null(vb_refuse(EINVAL, "max_wr is 0"));
	if (vb_exceeds("max_wr", attr->max_wr, "the device's max_srq_wr", vb_limits.srq_depth) ||
	    vb_exceeds("max_sge", attr->max_sge, "the device's max_srq_sge", vb_limits.srq_sges))
		return vb_null(EINVAL);

	struct vb_soft_srq *srq = vb_proxy_alloc(context, sizeof(*srq));

	if (!srq)
		return NULL;
	srq->record = vb_proxy_create_record(&srq->proxy, VB_KIND_SRQ, sizeof(*srq->record));
	if (!srq->record)
		return vb_proxy_fail(&srq->proxy, ENOMEM);

	int err = fill_record(srq, init);

	if (err) {
		free_record(srq);
		return vb_proxy_fail(&srq->proxy, err);
	}
	srq->proxy.discard = discard;
	srq->verbs.handle = srq->record->object.number;
	vb_object_publish(&srq->record->object);
	return &srq->verbs;
}

static int resize(struct vb_soft_srq *srq, uint32_t depth)
{
	struct vb_rq_ring *outgrown = &srq->outgrown[srq->outgrown_count];
	struct vb_memlock memlock;

	if (!depth)
		return vb_refuse(EINVAL, "max_wr is 0");
	if (vb_exceeds("max_wr", depth, "the device's max_srq_wr", vb_limits.srq_depth))
		return EINVAL;
	if (vb_proxy_is_inherited(&srq->proxy))
		return vb_refuse(EINVAL, "the SRQ belongs to the process that forked this one");

	int err = charge(&memlock, depth, srq->record->max_sge);

	if (!err)
		err = vb_rq_resize(srq->record, &srq->proxy.context->allocator, depth, outgrown);
	srq->outgrown_count += outgrown->ref != 0;
	vb_memlock_return(err ? &memlock : &srq->memlock, &srq->proxy);
	if (!err)
		srq->memlock = memlock;
	return err;
}

static int modify(struct vb_soft_srq *srq, const struct ibv_srq_attr *attr, int mask)
{
	struct vb_rq_record *record = srq->record;
	uint32_t depth = mask & IBV_SRQ_MAX_WR ? attr->max_wr : record->depth;
	uint32_t limit = mask & IBV_SRQ_LIMIT ? attr->srq_limit : atomic_load(&record->limit);

	if (mask & ~(IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT))
		return vb_refuse(EINVAL, "only IBV_SRQ_MAX_WR and IBV_SRQ_LIMIT can be changed");
	if (vb_exceeds("srq_limit", limit, "the SRQ's max_wr", depth))
		return EINVAL;

	int err = mask & IBV_SRQ_MAX_WR ? resize(srq, depth) : 0;

	if (!err && (mask & IBV_SRQ_LIMIT))
		atomic_store(&record->limit, limit);
	return err;
}

int vb_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	pthread_mutex_lock(&srq->mutex);

	int err = modify(vb_soft_srq(srq), attr, mask);

	pthread_mutex_unlock(&srq->mutex);
	return err;
}

int vb_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	const struct vb_rq_record *record = vb_soft_srq(srq)->record;

	*attr = (struct ibv_srq_attr){ record->depth, record->max_sge, record->limit };
	return 0;
}

int vb_get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	if (!vb_soft_srq(srq)->domain)
		return vb_refuse(EOPNOTSUPP, "only an XRC SRQ has a number");
	*number = vb_soft_srq(srq)->proxy.handle.number;
	return 0;
}

int vb_destroy_srq(struct ibv_srq *verbs)
{
	struct vb_soft_srq *srq = vb_soft_srq(verbs);
	int err = dismantle(srq);

	if (!err)
		vb_events_finish(&srq->proxy, &verbs->mutex, &verbs->cond,
				 &verbs->events_completed);
	return err;
}

int vb_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
	struct vb_soft_srq *srq = vb_soft_srq(verbs);
	struct vb_rq_record *record = srq->record;

	vb_spin_lock(&record->post_lock);

	int err = vb_rq_post(srq->proxy.context->allocator.arena, record, wr, bad_wr);

	vb_spin_unlock(&record->post_lock);
	vb_rq_wake_waiter(record);
	return err;
}
