/* Creates, resizes and destroys completion queues. */
#include "provider/control/cq.h"

#include <stdlib.h>

#include "base/explain.h"
#include "link/link.h"
#include "provider/control/pd.h"
#include "provider/data/progress.h"
#include "provider/device/limits.h"
#include "provider/events.h"

enum {
	TIMESTAMPS =
		IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	READABLE = IBV_WC_STANDARD_FLAGS | IBV_WC_EX_WITH_TM_INFO | TIMESTAMPS,
	CREATE_FLAGS = IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
};

static bool is_valid_size(uint32_t entries)
{
	if (!entries)
		return vb_refuse(false, "cqe is 0");
	return !vb_exceeds("cqe", entries, "the device's max_cqe", vb_limits.cq_entries);
}

static int dismantle(struct vb_soft_cq *cq)
{
	const struct vb_allocator *allocator = &cq->proxy.context->allocator;
	struct vb_object *record;

	if (vb_proxy_is_inherited(&cq->proxy)) {
		free(cq->rings.sent);
		return 0;
	}
	/* Finishes a dead sender's work while its receive queue can still ask us to. */
	if (vb_cq_try_lock(allocator->arena, cq->rings.record))
		vb_lock_release(&cq->rings.record->lock);
	for (int i = 0; i < VB_CQ_BYPASSES; i++) {
		struct vb_cq_bypass *bypass = &cq->rings.record->bypasses[i];

		if (vb_bypass_try_lock(allocator->arena, cq->rings.record, bypass))
			vb_lock_release(&bypass->lock);
	}

	int err = vb_proxy_retire(&cq->proxy, &record);

	if (err)
		return err;
	vb_progress_remove_cq(&cq->rings);
	vb_memlock_return(&cq->memlock, &cq->proxy);
	vb_cq_view_free_rings(&cq->rings, allocator);
	vb_object_free(allocator, record);
	return 0;
}

static void discard(struct vb_proxy *proxy)
{
	dismantle((struct vb_soft_cq *)proxy);
}

static int resize(struct vb_soft_cq *cq, uint32_t entries)
{
	struct vb_memlock memlock;
	int err = vb_memlock_cq(&memlock, entries);

	if (!err)
		err = vb_cq_view_resize(&cq->rings, &cq->proxy.context->allocator, entries);
	vb_memlock_return(err ? &memlock : &cq->memlock, &cq->proxy);
	if (!err)
		cq->memlock = memlock;
	return err;
}

struct ibv_cq_ex *vb_create_cq(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attr)
{
	if ((attr->wc_flags & ~(uint64_t)READABLE) || (attr->flags & ~(uint32_t)CREATE_FLAGS))
		return vb_null(vb_refuse(EOPNOTSUPP,
					 "the device lacks wc_flags 0x%" PRIx64 " or flags 0x%x",
					 attr->wc_flags & ~(uint64_t)READABLE,
					 attr->flags & ~(uint32_t)CREATE_FLAGS));
	if (attr->parent_domain && !vb_soft_pd(attr->parent_domain)->is_parent_domain)
		return vb_null(vb_refuse(EINVAL, "parent_domain is a plain PD"));

	struct vb_soft_cq *cq =
		is_valid_size(attr->cqe) ? vb_proxy_alloc(context, sizeof(*cq)) : vb_null(EINVAL);

	if (!cq)
		return NULL;

	const struct vb_allocator *allocator = &cq->proxy.context->allocator;
	struct vb_cq_record *record =
		vb_proxy_create_record(&cq->proxy, VB_KIND_CQ, sizeof(*record));

	if (!record)
		return vb_proxy_fail(&cq->proxy, ENOMEM);
	cq->rings.record = record;
	cq->rings.arena = allocator->arena;
	vb_biased_init(&cq->rings.lock, VB_RANK_CQ);
	vb_list_init(&cq->rings.bypassed);
	if (resize(cq, attr->cqe)) {
		vb_object_free(allocator, &record->object);
		return vb_proxy_fail(&cq->proxy, ENOMEM);
	}
	if (attr->channel)
		record->channel = vb_soft_channel(attr->channel)->events->mailbox.address;
	record->wants_timestamps = attr->wc_flags & TIMESTAMPS;
	record->ignores_overrun = attr->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
	vb_cq_install_iterator(&cq->extended);
	if (attr->parent_domain)
		vb_proxy_set_domain(&cq->proxy, &vb_soft_pd(attr->parent_domain)->proxy);
	cq->proxy.discard = discard;
	cq->verbs.handle = record->object.number;
	cq->verbs.cqe = (int)cq->rings.capacity;
	vb_progress_add_cq(&cq->rings);
	vb_object_publish(&record->object);
	return &cq->extended;
}

int vb_resize_cq(struct ibv_cq *verbs, int entries)
{
	struct vb_soft_cq *cq = vb_soft_cq(verbs);

	if (!is_valid_size((uint32_t)entries))
		return EINVAL;
	if (vb_proxy_is_inherited(&cq->proxy))
		return vb_refuse(EINVAL, "the CQ belongs to the process that forked this one");

	int err = resize(cq, (uint32_t)entries);

	verbs->cqe = (int)cq->rings.capacity;
	return err == EINVAL ? vb_refuse(err, "the CQ holds more than %d completions", entries)
			     : err;
}

int vb_modify_cq(struct ibv_cq *verbs, const struct ibv_moderate_cq *moderation)
{
	struct vb_soft_cq *cq = vb_soft_cq(verbs);

	if (vb_exceeds("cq_period", moderation->cq_period, "the device's max_cq_period",
		       VB_LONGEST_MODERATION_US))
		return EINVAL;
	if (vb_proxy_is_inherited(&cq->proxy))
		return vb_refuse(EINVAL, "the CQ belongs to the process that forked this one");
	cq->rings.record->moderation_count = moderation->cq_count;
	cq->rings.record->moderation_us = moderation->cq_period;
	return 0;
}

int vb_destroy_cq(struct ibv_cq *verbs)
{
	struct vb_soft_cq *cq = vb_soft_cq(verbs);
	int err = dismantle(cq);

	if (err)
		return err;
	if (verbs->channel && !vb_proxy_is_inherited(&cq->proxy)) {
		vb_events_withdraw(&vb_soft_channel(verbs->channel)->events->mailbox, &cq->proxy);
		vb_events_await_acks(&verbs->mutex, &verbs->cond, &verbs->comp_events_completed,
				     cq->completions_reported);
	}
	vb_events_finish(&cq->proxy, &verbs->mutex, &verbs->cond, &verbs->async_events_completed);
	return 0;
}

int vb_req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	vb_cq_arm(vb_soft_cq(cq)->rings.record, solicited_only);
	if (vb_wire_is_open())
		vb_wire_stop_polling();
	return 0;
}
