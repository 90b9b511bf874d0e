/* Tracks each object from its creation to its destruction. */
#include "check/objects.h"

#include "base/explain.h"
#include "check/events.h"
#include "check/in_use.h"
#include "check/leaks.h"
#include "check/polling.h"
#include "check/posting.h"
#include "check/queues.h"
#include "check/refusal.h"
#include "check/registrations.h"
#include "check/sleeping.h"

/* Every verb here starts with this, so that an earlier call's reason is not taken for its own. */
static struct vb_tracked *enter(const char *verb, struct ibv_context *context, const void *object)
{
	vb_reason_take();
	return vb_use(verb, context, object);
}

static struct vb_tracked *enter_to_destroy(const char *verb, struct ibv_context *context,
					   const void *object)
{
	vb_reason_take();
	return vb_use_inherited(verb, context, object);
}

/* Tracks what the provider returned, or explains why it returned NULL. */
static struct vb_tracked *track_result(const char *verb, void *object, enum vb_tracked_kind kind,
				       struct vb_tracked *parent)
{
	if (object)
		return vb_track(object, kind, parent->context ? parent->context : parent);
	vb_check_refused(verb, errno);
	return NULL;
}

/* With no memory to track an object, it is left for ibv_close_device() to discard. */
static void *created(struct vb_tracked *tracked, bool is_complete)
{
	if (tracked && !is_complete) {
		vb_tracked_end(tracked);
		return vb_null(ENOMEM);
	}
	return tracked ? tracked->object : NULL;
}

/* The context of the parameter of each name, for the macros below. */
#define CONTEXT_OF_context context
#define CONTEXT_OF_pd pd->context
#define CONTEXT_OF_cq cq->context
#define CONTEXT_OF_srq srq->context
#define CONTEXT_OF_qp qp->context

/* `others` is whether the objects among the other arguments may be used. */
#define CREATOR(op, name, type, kind, parent, others, parameters, arguments)                    \
	static struct type *op parameters                                                       \
	{                                                                                       \
		static const char verb[] = name;                                                \
		struct vb_tracked *tracked = enter(verb, CONTEXT_OF_##parent, parent);          \
                                                                                                \
		if (!tracked || !(others))                                                      \
			return NULL;                                                            \
		return created(track_result(verb, tracked->below->op arguments, kind, tracked), \
			       true);                                                           \
	}

#define CALL(op, name, object, parameters, arguments)                                          \
	static int op parameters                                                               \
	{                                                                                      \
		const struct vb_tracked *tracked = enter(name, CONTEXT_OF_##object, object);   \
                                                                                               \
		return tracked ? vb_check_result(name, tracked->below->op arguments) : EINVAL; \
	}

struct destruction {
	struct vb_tracked *tracked;
	struct vb_queues *queues;
	const struct vb_ops *below;
};

static bool begin_destruction(struct destruction *destruction, const char *verb,
			      struct ibv_context *context, const void *object)
{
	struct vb_tracked *tracked = enter_to_destroy(verb, context, object);

	if (!tracked)
		return false;
	vb_check_events_before_destroying(verb, tracked);
	vb_sleeping_forget(tracked);
	*destruction = (struct destruction){ tracked, tracked->queues, tracked->below };
	if (tracked->kind == VB_TRACKED_UNSEEN)
		destruction->tracked = NULL;
	else
		vb_stack_capture(&tracked->destroyed);
	return true;
}

/* Only now, as other threads may use an object while its destruction waits or is refused. */
static int end_destruction(const struct destruction *destruction, const char *verb, int err)
{
	if (err)
		return vb_check_refused(verb, err);
	if (!destruction->tracked)
		return 0;
	vb_registration_forget(destruction->tracked);
	destruction->tracked->is_alive = false;
	destruction->tracked->queues = NULL;
	vb_queues_destroy(destruction->queues);
	return 0;
}

#define DESTROYER(op, name, type)                                                          \
	static int op(struct type *object)                                                 \
	{                                                                                  \
		struct destruction destruction;                                            \
                                                                                           \
		if (!begin_destruction(&destruction, name, object->context, object))       \
			return EINVAL;                                                     \
		return end_destruction(&destruction, name, destruction.below->op(object)); \
	}

#define SURE_DESTROYER(op, name, type)                                               \
	static void op(struct type *object)                                          \
	{                                                                            \
		struct destruction destruction;                                      \
                                                                                     \
		if (!begin_destruction(&destruction, name, object->context, object)) \
			return;                                                      \
		destruction.below->op(object);                                       \
		end_destruction(&destruction, name, 0);                              \
	}

static bool may_use_wqs(const char *verb, struct ibv_context *context,
			const struct ibv_rwq_ind_table_init_attr *attr)
{
	struct ibv_device_attr_ex device = { 0 };
	size_t count = attr->log_ind_tbl_size < 32 ? (size_t)1 << attr->log_ind_tbl_size : 0;

	/* The provider refuses a table that is too large without reading it. */
	vb_below(context, VB_LAYER_CHECK)->query_device(context, &device);
	if (count > device.rss_caps.max_rwq_indirection_table_size)
		return true;
	for (size_t i = 0; i < count; i++) {
		if (!vb_may_use(verb, context, attr->ind_tbl[i]))
			return false;
	}
	return true;
}

/* clang-format off */
CREATOR(alloc_pd, "ibv_alloc_pd", ibv_pd, VB_TRACKED_PD, context, true,
	(struct ibv_context *context), (context))
CREATOR(import_pd, "ibv_import_pd", ibv_pd, VB_TRACKED_PD, context, true,
	(struct ibv_context *context, uint32_t handle), (context, handle))
CREATOR(alloc_parent_domain, "ibv_alloc_parent_domain", ibv_pd, VB_TRACKED_PD, context,
	vb_use(verb, context, attr->pd) && vb_may_use(verb, context, attr->td),
	(struct ibv_context *context, const struct ibv_parent_domain_init_attr *attr),
	(context, attr))
CREATOR(alloc_td, "ibv_alloc_td", ibv_td, VB_TRACKED_TD, context, true,
	(struct ibv_context *context), (context))
CREATOR(open_xrcd, "ibv_open_xrcd", ibv_xrcd, VB_TRACKED_XRCD, context, true,
	(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr), (context, attr))
CREATOR(reg_dm_mr, "ibv_reg_dm_mr", ibv_mr, VB_TRACKED_MR, pd, vb_use(verb, pd->context, dm),
	(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length, unsigned access),
	(pd, dm, offset, length, access))
CREATOR(alloc_null_mr, "ibv_alloc_null_mr", ibv_mr, VB_TRACKED_MR, pd, true,
	(struct ibv_pd *pd), (pd))
CREATOR(import_mr, "ibv_import_mr", ibv_mr, VB_TRACKED_MR, pd, true,
	(struct ibv_pd *pd, uint32_t handle), (pd, handle))
CREATOR(alloc_mw, "ibv_alloc_mw", ibv_mw, VB_TRACKED_MW, pd, true,
	(struct ibv_pd *pd, enum ibv_mw_type type), (pd, type))
CREATOR(alloc_dm, "ibv_alloc_dm", ibv_dm, VB_TRACKED_DM, context, true,
	(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr), (context, attr))
CREATOR(import_dm, "ibv_import_dm", ibv_dm, VB_TRACKED_DM, context, true,
	(struct ibv_context *context, uint32_t handle), (context, handle))
CREATOR(create_channel, "ibv_create_comp_channel", ibv_comp_channel, VB_TRACKED_CHANNEL, context,
	true, (struct ibv_context *context), (context))
CREATOR(create_ah, "ibv_create_ah", ibv_ah, VB_TRACKED_AH, pd, true,
	(struct ibv_pd *pd, const struct ibv_ah_attr *attr), (pd, attr))
CREATOR(create_flow, "ibv_create_flow", ibv_flow, VB_TRACKED_FLOW, qp, true,
	(struct ibv_qp *qp, struct ibv_flow_attr *attr), (qp, attr))
CREATOR(create_indirection, "ibv_create_rwq_ind_table", ibv_rwq_ind_table, VB_TRACKED_TABLE,
	context, may_use_wqs(verb, context, attr),
	(struct ibv_context *context, struct ibv_rwq_ind_table_init_attr *attr), (context, attr))

CALL(advise_mr, "ibv_advise_mr", pd,
     (struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *ranges,
      uint32_t count), (pd, advice, flags, ranges, count))
CALL(modify_cq, "ibv_modify_cq", cq,
     (struct ibv_cq *cq, const struct ibv_moderate_cq *moderation), (cq, moderation))
CALL(resize_cq, "ibv_resize_cq", cq, (struct ibv_cq *cq, int entries), (cq, entries))
CALL(modify_srq, "ibv_modify_srq", srq,
     (struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask), (srq, attr, mask))
CALL(query_srq, "ibv_query_srq", srq, (struct ibv_srq *srq, struct ibv_srq_attr *attr), (srq, attr))
CALL(get_srq_num, "ibv_get_srq_num", srq, (struct ibv_srq *srq, uint32_t *number), (srq, number))
CALL(query_qp, "ibv_query_qp", qp,
     (struct ibv_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init), (qp, attr, init))
CALL(attach_mcast, "ibv_attach_mcast", qp, (struct ibv_qp *qp, const union ibv_gid *gid), (qp, gid))
CALL(detach_mcast, "ibv_detach_mcast", qp, (struct ibv_qp *qp, const union ibv_gid *gid), (qp, gid))
CALL(init_ah_from_grh, "ibv_init_ah_from_wc", context,
     (struct ibv_context *context, uint32_t port_num, const struct ibv_grh *grh,
      struct ibv_global_route *route),
     (context, port_num, grh, route))
/* clang-format on */

DESTROYER(dealloc_pd, "ibv_dealloc_pd", ibv_pd)
DESTROYER(dealloc_td, "ibv_dealloc_td", ibv_td)
DESTROYER(close_xrcd, "ibv_close_xrcd", ibv_xrcd)
DESTROYER(dealloc_mw, "ibv_dealloc_mw", ibv_mw)
DESTROYER(free_dm, "ibv_free_dm", ibv_dm)
DESTROYER(destroy_cq, "ibv_destroy_cq", ibv_cq)
DESTROYER(destroy_srq, "ibv_destroy_srq", ibv_srq)
DESTROYER(destroy_qp, "ibv_destroy_qp", ibv_qp)
DESTROYER(destroy_ah, "ibv_destroy_ah", ibv_ah)
DESTROYER(destroy_flow, "ibv_destroy_flow", ibv_flow)
DESTROYER(destroy_wq, "ibv_destroy_wq", ibv_wq)
DESTROYER(destroy_indirection, "ibv_destroy_rwq_ind_table", ibv_rwq_ind_table)
SURE_DESTROYER(unimport_pd, "ibv_unimport_pd", ibv_pd)
SURE_DESTROYER(unimport_mr, "ibv_unimport_mr", ibv_mr)
SURE_DESTROYER(unimport_dm, "ibv_unimport_dm", ibv_dm)
SURE_DESTROYER(destroy_channel, "ibv_destroy_comp_channel", ibv_comp_channel)

/* QPs go first, because they refer to the queues of SRQs. */
static void end_children(const struct vb_tracked *context, bool only_qps)
{
	for (struct vb_tracked *each = vb_tracked_newest(); each; each = each->older) {
		if (!each->is_alive || each->context != context ||
		    (only_qps && each->kind != VB_TRACKED_QP))
			continue;
		each->destroyed = context->destroyed;
		vb_sleeping_forget(each);
		end_destruction(&(struct destruction){ each, each->queues, NULL }, NULL, 0);
	}
}

static void close_context(struct ibv_context *context)
{
	struct vb_tracked *tracked = enter_to_destroy("ibv_close_device", context, context);

	if (!tracked)
		return;
	vb_report_leaks(tracked);
	vb_tracked_end(tracked);
	end_children(tracked, true);
	end_children(tracked, false);
	tracked->below->close_context(context);
}

/* On-demand regions may be unmapped, and a GPU's memory may never have been mapped. */
static void note_registration(struct vb_tracked *mr, void *address, size_t length, uint64_t iova,
			      unsigned access)
{
	if (!(access & IBV_ACCESS_ON_DEMAND) && vb_kernel_has_pages((uintptr_t)address, length))
		vb_registration_note(mr, address, length,
				     access & IBV_ACCESS_ZERO_BASED ? 0 : iova);
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			     unsigned access)
{
	static const char verb[] = "ibv_reg_mr";
	struct vb_tracked *parent = enter(verb, pd->context, pd);

	if (!parent)
		return NULL;
	vb_registration_expect();

	struct vb_tracked *mr =
		track_result(verb, parent->below->reg_mr(pd, address, length, iova, access),
			     VB_TRACKED_MR, parent);

	if (!mr)
		return NULL;
	mr->access = access;
	mr->pd = pd;
	note_registration(mr, address, length, iova, access);
	return created(mr, true);
}

static int dereg_mr(struct ibv_mr *mr)
{
	static const char verb[] = "ibv_dereg_mr";
	struct destruction destruction;

	if (!begin_destruction(&destruction, verb, mr->context, mr))
		return EINVAL;

	/* First, as another thread's new region may get the same key. */
	bool is_ours = destruction.tracked && destruction.tracked->creator == vb_check_pid;

	if (is_ours)
		vb_in_use_mark(destruction.tracked, true);

	int err = destruction.below->dereg_mr(mr);

	if (err && is_ours)
		vb_in_use_mark(destruction.tracked, false);
	return end_destruction(&destruction, verb, err);
}

static int rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
		    unsigned access)
{
	static const char verb[] = "ibv_rereg_mr";
	struct vb_tracked *tracked = enter(verb, mr->context, mr);

	if (!tracked || ((flags & IBV_REREG_MR_CHANGE_PD) && !vb_use(verb, mr->context, pd)))
		return EINVAL;

	int err = tracked->below->rereg_mr(mr, flags, pd, address, length, access);

	if (err || tracked->kind == VB_TRACKED_UNSEEN)
		return vb_check_result(verb, err);

	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;

	tracked->number = mr->lkey;
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		tracked->access = access;
	if (flags & IBV_REREG_MR_CHANGE_PD)
		tracked->pd = pd;
	if (tracked->registration)
		vb_registration_change(tracked, moves ? address : NULL, length);
	if (access & (IBV_ACCESS_ON_DEMAND | IBV_ACCESS_ZERO_BASED))
		vb_registration_forget(tracked);
	return 0;
}

static struct ibv_cq_ex *create_cq(struct ibv_context *context,
				   const struct ibv_cq_init_attr_ex *attr)
{
	static const char verb[] = "ibv_create_cq";
	struct vb_tracked *parent = enter(verb, context, context);

	if (!parent || !vb_may_use(verb, context, attr->channel) ||
	    !vb_may_use(verb, context, attr->parent_domain))
		return NULL;

	struct vb_tracked *cq =
		track_result(verb, parent->below->create_cq(context, attr), VB_TRACKED_CQ, parent);

	return created(cq, cq && vb_check_wrap_cq(cq, attr));
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	static const char verb[] = "ibv_req_notify_cq";
	struct vb_tracked *tracked = enter(verb, cq->context, cq);

	if (!tracked)
		return EINVAL;

	int err = tracked->below->req_notify_cq(cq, solicited_only);

	if (!err)
		vb_sleeping_note_arming(tracked);
	return vb_check_result(verb, err);
}

static struct ibv_srq *create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	static const char verb[] = "ibv_create_srq";
	struct vb_tracked *parent = enter(verb, context, context);

	if (!parent || !vb_may_use(verb, context, attr->pd) ||
	    !vb_may_use(verb, context, attr->cq) || !vb_may_use(verb, context, attr->xrcd))
		return NULL;

	struct vb_tracked *srq = track_result(verb, parent->below->create_srq(context, attr),
					      VB_TRACKED_SRQ, parent);
	/* Other kinds complete under QP numbers that we do not know, so none is followed. */
	const struct ibv_qp_init_attr_ex init = {
		.send_cq = attr->srq_type == IBV_SRQT_BASIC ? NULL : attr->cq,
		.cap = { .max_recv_wr = attr->srq_type == IBV_SRQT_BASIC ? attr->attr.max_wr : 0,
			 .max_recv_sge = attr->attr.max_sge }
	};

	return created(srq, srq && vb_queues_create(srq, &init));
}

static struct ibv_qp *finish_qp(struct vb_tracked *tracked, const struct ibv_qp_init_attr_ex *attr)
{
	if (!tracked)
		return NULL;

	struct ibv_qp *qp = tracked->object;
	bool has_queues = attr->qp_type != IBV_QPT_XRC_RECV;

	tracked->number = has_queues ? qp->qp_num : 0;
	if (!vb_queues_create(tracked, has_queues ? attr : &(struct ibv_qp_init_attr_ex){ 0 }))
		return created(tracked, false);

	struct ibv_qp_ex *builders =
		has_queues && (attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS)
			? tracked->below->qp_to_qp_ex(qp)
			: NULL;

	if (builders)
		vb_check_wrap_builders(tracked, builders);
	return qp;
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	static const char verb[] = "ibv_create_qp";
	const void *const others[] = { attr->pd,  attr->send_cq, attr->recv_cq,
				       attr->srq, attr->xrcd,	 attr->rwq_ind_tbl };
	struct vb_tracked *parent = enter(verb, context, context);

	for (size_t i = 0; parent && i < VB_COUNT(others); i++) {
		if (!vb_may_use(verb, context, others[i]))
			return NULL;
	}
	if (!parent)
		return NULL;
	return finish_qp(
		track_result(verb, parent->below->create_qp(context, attr), VB_TRACKED_QP, parent),
		attr);
}

static struct ibv_qp *open_qp(struct ibv_context *context, const struct ibv_qp_open_attr *attr)
{
	static const char verb[] = "ibv_open_qp";
	struct vb_tracked *parent = enter(verb, context, context);

	if (!parent || !vb_use(verb, context, attr->xrcd))
		return NULL;
	return finish_qp(
		track_result(verb, parent->below->open_qp(context, attr), VB_TRACKED_QP, parent),
		&(struct ibv_qp_init_attr_ex){ .qp_type = IBV_QPT_XRC_RECV });
}

static struct ibv_qp_ex *qp_to_qp_ex(struct ibv_qp *qp)
{
	const struct vb_tracked *tracked = enter("ibv_qp_to_qp_ex", qp->context, qp);

	return tracked ? tracked->below->qp_to_qp_ex(qp) : NULL;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	static const char verb[] = "ibv_modify_qp";
	const struct vb_tracked *tracked = enter(verb, qp->context, qp);

	if (!tracked)
		return EINVAL;

	int err = tracked->below->modify_qp(qp, attr, mask);

	if (!err && tracked->queues)
		vb_queues_note_path(tracked->queues, attr, mask);
	if (!err && tracked->queues && (mask & IBV_QP_STATE) &&
	    (attr->qp_state == IBV_QPS_RESET || attr->qp_state == IBV_QPS_ERR))
		vb_queues_reset(tracked->queues, attr->qp_state == IBV_QPS_ERR);
	if (!err && tracked->queues && (mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RTS)
		vb_queues_resume(tracked->queues);
	return vb_check_result(verb, err);
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	static const char verb[] = "ibv_create_wq";
	struct vb_tracked *parent = enter(verb, context, context);

	if (!parent || !vb_use(verb, context, attr->pd) || !vb_use(verb, context, attr->cq))
		return NULL;

	struct ibv_wq *wq = parent->below->create_wq(context, attr);
	struct vb_tracked *tracked = track_result(verb, wq, VB_TRACKED_WQ, parent);
	const struct ibv_qp_init_attr_ex init = {
		.recv_cq = attr->cq,
		.cap = { .max_recv_wr = attr->max_wr, .max_recv_sge = attr->max_sge },
	};

	if (!tracked)
		return NULL;
	tracked->number = wq->wq_num;
	if (!vb_queues_create(tracked, &init))
		return created(tracked, false);
	vb_check_wrap_wq(tracked);
	return wq;
}

static int modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
	static const char verb[] = "ibv_modify_wq";
	const struct vb_tracked *tracked = enter(verb, wq->context, wq);

	if (!tracked)
		return EINVAL;

	int err = tracked->below->modify_wq(wq, attr);

	if (!err && tracked->queues && (attr->attr_mask & IBV_WQ_ATTR_STATE) &&
	    attr->wq_state != IBV_WQS_RDY)
		vb_queues_reset(tracked->queues, attr->wq_state == IBV_WQS_ERR);
	return vb_check_result(verb, err);
}

void vb_check_install_objects(struct vb_ops *ops)
{
	ops->alloc_pd = alloc_pd;
	ops->import_pd = import_pd;
	ops->alloc_parent_domain = alloc_parent_domain;
	ops->alloc_td = alloc_td;
	ops->open_xrcd = open_xrcd;
	ops->reg_mr = reg_mr;
	ops->reg_dm_mr = reg_dm_mr;
	ops->alloc_null_mr = alloc_null_mr;
	ops->import_mr = import_mr;
	ops->alloc_mw = alloc_mw;
	ops->alloc_dm = alloc_dm;
	ops->import_dm = import_dm;
	ops->create_channel = create_channel;
	ops->create_ah = create_ah;
	ops->create_flow = create_flow;
	ops->create_indirection = create_indirection;
	ops->advise_mr = advise_mr;
	ops->resize_cq = resize_cq;
	ops->modify_cq = modify_cq;
	ops->req_notify_cq = req_notify_cq;
	ops->modify_srq = modify_srq;
	ops->query_srq = query_srq;
	ops->get_srq_num = get_srq_num;
	ops->query_qp = query_qp;
	ops->attach_mcast = attach_mcast;
	ops->detach_mcast = detach_mcast;
	ops->init_ah_from_grh = init_ah_from_grh;
	ops->dealloc_pd = dealloc_pd;
	ops->dealloc_td = dealloc_td;
	ops->close_xrcd = close_xrcd;
	ops->dereg_mr = dereg_mr;
	ops->dealloc_mw = dealloc_mw;
	ops->free_dm = free_dm;
	ops->destroy_cq = destroy_cq;
	ops->destroy_srq = destroy_srq;
	ops->destroy_qp = destroy_qp;
	ops->destroy_ah = destroy_ah;
	ops->destroy_flow = destroy_flow;
	ops->destroy_wq = destroy_wq;
	ops->destroy_indirection = destroy_indirection;
	ops->unimport_pd = unimport_pd;
	ops->unimport_mr = unimport_mr;
	ops->unimport_dm = unimport_dm;
	ops->destroy_channel = destroy_channel;
	ops->close_context = close_context;
	ops->rereg_mr = rereg_mr;
	ops->create_cq = create_cq;
	ops->create_srq = create_srq;
	ops->create_qp = create_qp;
	ops->open_qp = open_qp;
	ops->qp_to_qp_ex = qp_to_qp_ex;
	ops->modify_qp = modify_qp;
	ops->create_wq = create_wq;
	ops->modify_wq = modify_wq;
}
