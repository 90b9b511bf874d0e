/* The fault layer's control verbs. Each asks whether it is to fail, and otherwise passes on. */
#include "fault/layer.h"

#include "fault/completions.h"
#include "fault/data_path.h"

static const struct vb_ops *below(struct ibv_context *context)
{
	return vb_below(context, VB_LAYER_FAULT);
}

static bool fails_on(enum vb_call call, const struct ibv_qp *qp)
{
	return vb_faults_are_on() && vb_fault_screen_call(call, qp->context, qp, 0);
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	bool resets = (mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_RESET;
	bool stops = resets || ((mask & IBV_QP_STATE) && attr->qp_state == IBV_QPS_ERR);

	/* A driver lets a dead card's QPs be stopped, so that they can be destroyed. */
	if (!(stops && vb_fault_is_dead(qp->context)) && fails_on(VB_CALL_ibv_modify_qp, qp))
		return errno;

	int err = below(qp->context)->modify_qp(qp, attr, mask);

	if (!err && resets)
		vb_completions_forget(qp);
	return err;
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_alloc_dm, context)
		       ? NULL
		       : vb_fault_cover_object(context, VB_OBJECT_DM,
					       below(context)->alloc_dm(context, attr));
}

static struct ibv_dm *import_dm(struct ibv_context *context, uint32_t handle)
{
	return vb_fault_call(VB_CALL_ibv_import_dm, context)
		       ? NULL
		       : vb_fault_cover_object(context, VB_OBJECT_DM,
					       below(context)->import_dm(context, handle));
}

static struct ibv_cq_ex *create_cq(struct ibv_context *context,
				   const struct ibv_cq_init_attr_ex *attr)
{
	return vb_fault_call(VB_CALL_ibv_create_cq, context)
		       ? NULL
		       : vb_fault_cover_object(context, VB_OBJECT_CQ_EX,
					       below(context)->create_cq(context, attr));
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	bool has_builders = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;

	if (vb_fault_call(VB_CALL_ibv_create_qp, context))
		return NULL;
	/* fault/completions.h may have to put a SEND in the place of any request. */
	if (has_builders && vb_completions_are_needed(context))
		attr->send_ops_flags |= IBV_QP_EX_WITH_SEND;

	struct ibv_qp *qp = below(context)->create_qp(context, attr);

	if (qp && has_builders)
		vb_fault_cover_object(context, VB_OBJECT_QP_EX, below(context)->qp_to_qp_ex(qp));
	return qp;
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_create_wq, context)
		       ? NULL
		       : vb_fault_cover_object(context, VB_OBJECT_WQ,
					       below(context)->create_wq(context, attr));
}

static int get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return vb_fault_call(VB_CALL_ibv_get_async_event, context)
		       ? errno
		       : below(context)->get_async_event(context, event);
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
	return vb_fault_call(VB_CALL_ibv_alloc_pd, context) ? NULL
							    : below(context)->alloc_pd(context);
}

static int dealloc_pd(struct ibv_pd *pd)
{
	return vb_fault_call(VB_CALL_ibv_dealloc_pd, pd->context)
		       ? errno
		       : below(pd->context)->dealloc_pd(pd);
}

static struct ibv_pd *import_pd(struct ibv_context *context, uint32_t handle)
{
	return vb_fault_call(VB_CALL_ibv_import_pd, context)
		       ? NULL
		       : below(context)->import_pd(context, handle);
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  const struct ibv_parent_domain_init_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_alloc_parent_domain, context)
		       ? NULL
		       : below(context)->alloc_parent_domain(context, attr);
}

static struct ibv_td *alloc_td(struct ibv_context *context)
{
	return vb_fault_call(VB_CALL_ibv_alloc_td, context) ? NULL
							    : below(context)->alloc_td(context);
}

static int dealloc_td(struct ibv_td *td)
{
	return vb_fault_call(VB_CALL_ibv_dealloc_td, td->context)
		       ? errno
		       : below(td->context)->dealloc_td(td);
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context,
				  const struct ibv_xrcd_init_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_open_xrcd, context)
		       ? NULL
		       : below(context)->open_xrcd(context, attr);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return vb_fault_call(VB_CALL_ibv_close_xrcd, xrcd->context)
		       ? errno
		       : below(xrcd->context)->close_xrcd(xrcd);
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			     unsigned access)
{
	return vb_fault_call(VB_CALL_ibv_reg_mr, pd->context)
		       ? NULL
		       : below(pd->context)->reg_mr(pd, address, length, iova, access);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned access)
{
	return vb_fault_call(VB_CALL_ibv_reg_dm_mr, pd->context)
		       ? NULL
		       : below(pd->context)->reg_dm_mr(pd, dm, offset, length, access);
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	return vb_fault_call(VB_CALL_ibv_alloc_null_mr, pd->context)
		       ? NULL
		       : below(pd->context)->alloc_null_mr(pd);
}

static int rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
		    unsigned access)
{
	return vb_fault_call(VB_CALL_ibv_rereg_mr, mr->context)
		       ? errno
		       : below(mr->context)->rereg_mr(mr, flags, pd, address, length, access);
}

static int dereg_mr(struct ibv_mr *mr)
{
	return vb_fault_call(VB_CALL_ibv_dereg_mr, mr->context) ? errno
								: below(mr->context)->dereg_mr(mr);
}

static struct ibv_mr *import_mr(struct ibv_pd *pd, uint32_t handle)
{
	return vb_fault_call(VB_CALL_ibv_import_mr, pd->context)
		       ? NULL
		       : below(pd->context)->import_mr(pd, handle);
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *ranges, uint32_t count)
{
	return vb_fault_call(VB_CALL_ibv_advise_mr, pd->context)
		       ? errno
		       : below(pd->context)->advise_mr(pd, advice, flags, ranges, count);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	return vb_fault_call(VB_CALL_ibv_alloc_mw, pd->context)
		       ? NULL
		       : below(pd->context)->alloc_mw(pd, type);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	return fails_on(VB_CALL_ibv_bind_mw, qp) ? errno
						 : below(qp->context)->bind_mw(qp, mw, bind);
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return vb_fault_call(VB_CALL_ibv_dealloc_mw, mw->context)
		       ? errno
		       : below(mw->context)->dealloc_mw(mw);
}

static int free_dm(struct ibv_dm *dm)
{
	return vb_fault_call(VB_CALL_ibv_free_dm, dm->context) ? errno
							       : below(dm->context)->free_dm(dm);
}

static struct ibv_comp_channel *create_channel(struct ibv_context *context)
{
	return vb_fault_call(VB_CALL_ibv_create_comp_channel, context)
		       ? NULL
		       : below(context)->create_channel(context);
}

static int get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq)
{
	return vb_fault_call(VB_CALL_ibv_get_cq_event, channel->context)
		       ? errno
		       : below(channel->context)->get_cq_event(channel, cq);
}

static int resize_cq(struct ibv_cq *cq, int entries)
{
	return vb_fault_call(VB_CALL_ibv_resize_cq, cq->context)
		       ? errno
		       : below(cq->context)->resize_cq(cq, entries);
}

static int destroy_cq(struct ibv_cq *cq)
{
	return vb_fault_call(VB_CALL_ibv_destroy_cq, cq->context)
		       ? errno
		       : below(cq->context)->destroy_cq(cq);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return vb_fault_call(VB_CALL_ibv_req_notify_cq, cq->context)
		       ? errno
		       : below(cq->context)->req_notify_cq(cq, solicited_only);
}

static struct ibv_srq *create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	return vb_fault_call(VB_CALL_ibv_create_srq, context)
		       ? NULL
		       : below(context)->create_srq(context, attr);
}

static int modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	return vb_fault_call(VB_CALL_ibv_modify_srq, srq->context)
		       ? errno
		       : below(srq->context)->modify_srq(srq, attr, mask);
}

static int query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_query_srq, srq->context)
		       ? errno
		       : below(srq->context)->query_srq(srq, attr);
}

static int destroy_srq(struct ibv_srq *srq)
{
	return vb_fault_call(VB_CALL_ibv_destroy_srq, srq->context)
		       ? errno
		       : below(srq->context)->destroy_srq(srq);
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	return vb_fault_call(VB_CALL_ibv_get_srq_num, srq->context)
		       ? errno
		       : below(srq->context)->get_srq_num(srq, number);
}

static struct ibv_qp *open_qp(struct ibv_context *context, const struct ibv_qp_open_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_open_qp, context) ? NULL
							   : below(context)->open_qp(context, attr);
}

static int query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init)
{
	return fails_on(VB_CALL_ibv_query_qp, qp) ? errno
						  : below(qp->context)->query_qp(qp, attr, init);
}

static int destroy_qp(struct ibv_qp *qp)
{
	int err = fails_on(VB_CALL_ibv_destroy_qp, qp) ? errno : below(qp->context)->destroy_qp(qp);

	if (!err)
		vb_completions_forget(qp);
	return err;
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, const struct ibv_ah_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_create_ah, pd->context)
		       ? NULL
		       : below(pd->context)->create_ah(pd, attr);
}

static int destroy_ah(struct ibv_ah *ah)
{
	return vb_fault_call(VB_CALL_ibv_destroy_ah, ah->context)
		       ? errno
		       : below(ah->context)->destroy_ah(ah);
}

static int init_ah_from_grh(struct ibv_context *context, uint32_t port_num,
			    const struct ibv_grh *grh, struct ibv_global_route *route)
{
	return vb_fault_call(VB_CALL_ibv_init_ah_from_wc, context)
		       ? errno
		       : below(context)->init_ah_from_grh(context, port_num, grh, route);
}

static int attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid)
{
	return fails_on(VB_CALL_ibv_attach_mcast, qp) ? errno
						      : below(qp->context)->attach_mcast(qp, gid);
}

static int detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid)
{
	return fails_on(VB_CALL_ibv_detach_mcast, qp) ? errno
						      : below(qp->context)->detach_mcast(qp, gid);
}

static struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
	return fails_on(VB_CALL_ibv_create_flow, qp) ? NULL
						     : below(qp->context)->create_flow(qp, attr);
}

static int destroy_flow(struct ibv_flow *flow)
{
	return vb_fault_call(VB_CALL_ibv_destroy_flow, flow->context)
		       ? errno
		       : below(flow->context)->destroy_flow(flow);
}

static int modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_modify_wq, wq->context)
		       ? errno
		       : below(wq->context)->modify_wq(wq, attr);
}

static int destroy_wq(struct ibv_wq *wq)
{
	return vb_fault_call(VB_CALL_ibv_destroy_wq, wq->context)
		       ? errno
		       : below(wq->context)->destroy_wq(wq);
}

static struct ibv_rwq_ind_table *create_indirection(struct ibv_context *context,
						    struct ibv_rwq_ind_table_init_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_create_rwq_ind_table, context)
		       ? NULL
		       : below(context)->create_indirection(context, attr);
}

static int destroy_indirection(struct ibv_rwq_ind_table *table)
{
	return vb_fault_call(VB_CALL_ibv_destroy_rwq_ind_table, table->context)
		       ? errno
		       : below(table->context)->destroy_indirection(table);
}

static void cover_control_verbs(struct vb_ops *ops)
{
	ops->modify_qp = modify_qp;
	ops->alloc_dm = alloc_dm;
	ops->import_dm = import_dm;
	ops->create_cq = create_cq;
	ops->create_qp = create_qp;
	ops->create_wq = create_wq;
	ops->get_async_event = get_async_event;
	ops->alloc_pd = alloc_pd;
	ops->dealloc_pd = dealloc_pd;
	ops->import_pd = import_pd;
	ops->alloc_parent_domain = alloc_parent_domain;
	ops->alloc_td = alloc_td;
	ops->dealloc_td = dealloc_td;
	ops->open_xrcd = open_xrcd;
	ops->close_xrcd = close_xrcd;
	ops->reg_mr = reg_mr;
	ops->reg_dm_mr = reg_dm_mr;
	ops->alloc_null_mr = alloc_null_mr;
	ops->rereg_mr = rereg_mr;
	ops->dereg_mr = dereg_mr;
	ops->import_mr = import_mr;
	ops->advise_mr = advise_mr;
	ops->alloc_mw = alloc_mw;
	ops->bind_mw = bind_mw;
	ops->dealloc_mw = dealloc_mw;
	ops->free_dm = free_dm;
	ops->create_channel = create_channel;
	ops->get_cq_event = get_cq_event;
	ops->resize_cq = resize_cq;
	ops->destroy_cq = destroy_cq;
	ops->req_notify_cq = req_notify_cq;
	ops->create_srq = create_srq;
	ops->modify_srq = modify_srq;
	ops->query_srq = query_srq;
	ops->destroy_srq = destroy_srq;
	ops->get_srq_num = get_srq_num;
	ops->open_qp = open_qp;
	ops->query_qp = query_qp;
	ops->destroy_qp = destroy_qp;
	ops->create_ah = create_ah;
	ops->destroy_ah = destroy_ah;
	ops->init_ah_from_grh = init_ah_from_grh;
	ops->attach_mcast = attach_mcast;
	ops->detach_mcast = detach_mcast;
	ops->create_flow = create_flow;
	ops->destroy_flow = destroy_flow;
	ops->modify_wq = modify_wq;
	ops->destroy_wq = destroy_wq;
	ops->create_indirection = create_indirection;
	ops->destroy_indirection = destroy_indirection;
}

/* A rule that silently did nothing would let a test pass that tested nothing. */
static void report_impossible_rules(struct ibv_context *context)
{
	const struct vb_insight *insight = vb_insight_of(context);

	vb_for_each_fault(fault)
	{
		enum vb_fault_kind kind = fault->rule.kind;
		bool needs_requests = (kind >= VB_FAULT_DROP && kind < VB_FAULT_PORT_DOWN) ||
				      vb_rule_changes_paths(&fault->rule) ||
				      vb_rule_names_peer(&fault->rule) ||
				      vb_fault_awaits_request(fault);
		bool needs_events = kind >= VB_FAULT_PORT_DOWN && kind < VB_FAULT_CLEAR;

		if (fault->rule.device != VB_ANY &&
		    fault->rule.device != vb_context_device_number(context))
			continue;
		if ((needs_requests && !insight->injects_request_faults) ||
		    (needs_events && !insight->cause_event))
			vb_log("%s cannot have the fault %s", context->device->name,
			       fault->rule.text);
	}
}

int vb_fault_attach(struct ibv_context *context, struct vb_ops *ops)
{
	if (!VB_HAS_FAULTS)
		return 0;
	cover_control_verbs(ops);
	vb_fault_cover_data_path(ops);
	vb_plan_start();
	vb_plan_catch_up();
	report_impossible_rules(context);
	return 0;
}
