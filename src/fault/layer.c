/* Each entry asks whether the call is to fail, and otherwise passes it on. */
#include "fault/layer.h"

#include <pthread.h>

#include "fault/data_path.h"
#include "provider/context.h"

static const struct vb_ops *_Atomic provider_ops;
static struct vb_ops below, layer;

static bool fails_on(enum vb_call call, const struct ibv_qp *qp)
{
	return vb_faults_are_on() && vb_fault_screen_call(call, qp->context, qp, 0);
}

static int query_port(struct ibv_context *context, uint32_t port, struct ibv_port_attr *attr)
{
	enum {
		PHYSICALLY_DISABLED = 3
	};
	int err = below.query_port(context, port, attr);

	if (!err && vb_context_record(vb_arena_of(context))->port_is_down) {
		attr->state = IBV_PORT_DOWN;
		attr->phys_state = PHYSICALLY_DISABLED;
	}
	return err;
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	/* A driver lets a dead card's QPs be stopped, so that they can be cleared away. */
	bool clears_away = vb_context_record(vb_arena_of(qp->context))->device_is_dead &&
			   (mask & IBV_QP_STATE) &&
			   (attr->qp_state == IBV_QPS_ERR || attr->qp_state == IBV_QPS_RESET);

	return !clears_away && fails_on(VB_CALL_ibv_modify_qp, qp)
		       ? errno
		       : below.modify_qp(qp, attr, mask);
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_alloc_dm, context)
		       ? NULL
		       : vb_fault_cover_dm(below.alloc_dm(context, attr));
}

static struct ibv_dm *import_dm(struct ibv_context *context, uint32_t handle)
{
	return vb_fault_call(VB_CALL_ibv_import_dm, context)
		       ? NULL
		       : vb_fault_cover_dm(below.import_dm(context, handle));
}

static struct ibv_cq_ex *create_cq(struct ibv_context *context,
				   const struct ibv_cq_init_attr_ex *attr)
{
	return vb_fault_call(VB_CALL_ibv_create_cq, context)
		       ? NULL
		       : vb_fault_cover_cq(below.create_cq(context, attr));
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	return vb_fault_call(VB_CALL_ibv_create_qp, context)
		       ? NULL
		       : vb_fault_cover_qp(below.create_qp(context, attr));
}

static struct ibv_wq *create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_create_wq, context)
		       ? NULL
		       : vb_fault_cover_wq(below.create_wq(context, attr));
}

static int get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return vb_fault_call(VB_CALL_ibv_get_async_event, context)
		       ? errno
		       : below.get_async_event(context, event);
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
	return vb_fault_call(VB_CALL_ibv_alloc_pd, context) ? NULL : below.alloc_pd(context);
}

static int dealloc_pd(struct ibv_pd *pd)
{
	return vb_fault_call(VB_CALL_ibv_dealloc_pd, pd->context) ? errno : below.dealloc_pd(pd);
}

static struct ibv_pd *import_pd(struct ibv_context *context, uint32_t handle)
{
	return vb_fault_call(VB_CALL_ibv_import_pd, context) ? NULL
							     : below.import_pd(context, handle);
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  const struct ibv_parent_domain_init_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_alloc_parent_domain, context)
		       ? NULL
		       : below.alloc_parent_domain(context, attr);
}

static struct ibv_td *alloc_td(struct ibv_context *context)
{
	return vb_fault_call(VB_CALL_ibv_alloc_td, context) ? NULL : below.alloc_td(context);
}

static int dealloc_td(struct ibv_td *td)
{
	return vb_fault_call(VB_CALL_ibv_dealloc_td, td->context) ? errno : below.dealloc_td(td);
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context,
				  const struct ibv_xrcd_init_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_open_xrcd, context) ? NULL
							     : below.open_xrcd(context, attr);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return vb_fault_call(VB_CALL_ibv_close_xrcd, xrcd->context) ? errno
								    : below.close_xrcd(xrcd);
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			     unsigned access)
{
	return vb_fault_call(VB_CALL_ibv_reg_mr, pd->context)
		       ? NULL
		       : below.reg_mr(pd, address, length, iova, access);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned access)
{
	return vb_fault_call(VB_CALL_ibv_reg_dm_mr, pd->context)
		       ? NULL
		       : below.reg_dm_mr(pd, dm, offset, length, access);
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	return vb_fault_call(VB_CALL_ibv_alloc_null_mr, pd->context) ? NULL
								     : below.alloc_null_mr(pd);
}

static int rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
		    unsigned access)
{
	return vb_fault_call(VB_CALL_ibv_rereg_mr, mr->context)
		       ? errno
		       : below.rereg_mr(mr, flags, pd, address, length, access);
}

static int dereg_mr(struct ibv_mr *mr)
{
	return vb_fault_call(VB_CALL_ibv_dereg_mr, mr->context) ? errno : below.dereg_mr(mr);
}

static struct ibv_mr *import_mr(struct ibv_pd *pd, uint32_t handle)
{
	return vb_fault_call(VB_CALL_ibv_import_mr, pd->context) ? NULL
								 : below.import_mr(pd, handle);
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		     struct ibv_sge *ranges, uint32_t count)
{
	return vb_fault_call(VB_CALL_ibv_advise_mr, pd->context)
		       ? errno
		       : below.advise_mr(pd, advice, flags, ranges, count);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	return vb_fault_call(VB_CALL_ibv_alloc_mw, pd->context) ? NULL : below.alloc_mw(pd, type);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	return fails_on(VB_CALL_ibv_bind_mw, qp) ? errno : below.bind_mw(qp, mw, bind);
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return vb_fault_call(VB_CALL_ibv_dealloc_mw, mw->context) ? errno : below.dealloc_mw(mw);
}

static int free_dm(struct ibv_dm *dm)
{
	return vb_fault_call(VB_CALL_ibv_free_dm, dm->context) ? errno : below.free_dm(dm);
}

static struct ibv_comp_channel *create_channel(struct ibv_context *context)
{
	return vb_fault_call(VB_CALL_ibv_create_comp_channel, context)
		       ? NULL
		       : below.create_channel(context);
}

static int get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq)
{
	return vb_fault_call(VB_CALL_ibv_get_cq_event, channel->context)
		       ? errno
		       : below.get_cq_event(channel, cq);
}

static int resize_cq(struct ibv_cq *cq, int entries)
{
	return vb_fault_call(VB_CALL_ibv_resize_cq, cq->context) ? errno
								 : below.resize_cq(cq, entries);
}

static int destroy_cq(struct ibv_cq *cq)
{
	return vb_fault_call(VB_CALL_ibv_destroy_cq, cq->context) ? errno : below.destroy_cq(cq);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	return vb_fault_call(VB_CALL_ibv_req_notify_cq, cq->context)
		       ? errno
		       : below.req_notify_cq(cq, solicited_only);
}

static struct ibv_srq *create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	return vb_fault_call(VB_CALL_ibv_create_srq, context) ? NULL
							      : below.create_srq(context, attr);
}

static int modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
{
	return vb_fault_call(VB_CALL_ibv_modify_srq, srq->context)
		       ? errno
		       : below.modify_srq(srq, attr, mask);
}

static int query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_query_srq, srq->context) ? errno
								  : below.query_srq(srq, attr);
}

static int destroy_srq(struct ibv_srq *srq)
{
	return vb_fault_call(VB_CALL_ibv_destroy_srq, srq->context) ? errno
								    : below.destroy_srq(srq);
}

static int get_srq_num(struct ibv_srq *srq, uint32_t *number)
{
	return vb_fault_call(VB_CALL_ibv_get_srq_num, srq->context)
		       ? errno
		       : below.get_srq_num(srq, number);
}

static struct ibv_qp *open_qp(struct ibv_context *context, const struct ibv_qp_open_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_open_qp, context) ? NULL : below.open_qp(context, attr);
}

static int query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init)
{
	return fails_on(VB_CALL_ibv_query_qp, qp) ? errno : below.query_qp(qp, attr, init);
}

static int destroy_qp(struct ibv_qp *qp)
{
	return fails_on(VB_CALL_ibv_destroy_qp, qp) ? errno : below.destroy_qp(qp);
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, const struct ibv_ah_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_create_ah, pd->context) ? NULL : below.create_ah(pd, attr);
}

static int destroy_ah(struct ibv_ah *ah)
{
	return vb_fault_call(VB_CALL_ibv_destroy_ah, ah->context) ? errno : below.destroy_ah(ah);
}

static int init_ah_from_grh(struct ibv_context *context, const struct ibv_grh *grh,
			    struct ibv_global_route *route)
{
	return vb_fault_call(VB_CALL_ibv_init_ah_from_wc, context)
		       ? errno
		       : below.init_ah_from_grh(context, grh, route);
}

static int attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid)
{
	return fails_on(VB_CALL_ibv_attach_mcast, qp) ? errno : below.attach_mcast(qp, gid);
}

static int detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid)
{
	return fails_on(VB_CALL_ibv_detach_mcast, qp) ? errno : below.detach_mcast(qp, gid);
}

static struct ibv_flow *create_flow(struct ibv_qp *qp, struct ibv_flow_attr *attr)
{
	return fails_on(VB_CALL_ibv_create_flow, qp) ? NULL : below.create_flow(qp, attr);
}

static int destroy_flow(struct ibv_flow *flow)
{
	return vb_fault_call(VB_CALL_ibv_destroy_flow, flow->context) ? errno
								      : below.destroy_flow(flow);
}

static int modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_modify_wq, wq->context) ? errno
								 : below.modify_wq(wq, attr);
}

static int destroy_wq(struct ibv_wq *wq)
{
	return vb_fault_call(VB_CALL_ibv_destroy_wq, wq->context) ? errno : below.destroy_wq(wq);
}

static struct ibv_rwq_ind_table *create_indirection(struct ibv_context *context,
						    struct ibv_rwq_ind_table_init_attr *attr)
{
	return vb_fault_call(VB_CALL_ibv_create_rwq_ind_table, context)
		       ? NULL
		       : below.create_indirection(context, attr);
}

static int destroy_indirection(struct ibv_rwq_ind_table *table)
{
	return vb_fault_call(VB_CALL_ibv_destroy_rwq_ind_table, table->context)
		       ? errno
		       : below.destroy_indirection(table);
}

/* What the provider does not have stays NULL. */
#define COVER(op) layer.op = below.op ? (op) : NULL

static void build_layer(void)
{
	layer = below = *provider_ops;
	vb_fault_cover_data_path(&layer);
	COVER(query_port);
	COVER(modify_qp);
	COVER(alloc_dm);
	COVER(import_dm);
	COVER(create_cq);
	COVER(create_qp);
	COVER(create_wq);
	COVER(get_async_event);
	COVER(alloc_pd);
	COVER(dealloc_pd);
	COVER(import_pd);
	COVER(alloc_parent_domain);
	COVER(alloc_td);
	COVER(dealloc_td);
	COVER(open_xrcd);
	COVER(close_xrcd);
	COVER(reg_mr);
	COVER(reg_dm_mr);
	COVER(alloc_null_mr);
	COVER(rereg_mr);
	COVER(dereg_mr);
	COVER(import_mr);
	COVER(advise_mr);
	COVER(alloc_mw);
	COVER(bind_mw);
	COVER(dealloc_mw);
	COVER(free_dm);
	COVER(create_channel);
	COVER(get_cq_event);
	COVER(resize_cq);
	COVER(destroy_cq);
	COVER(req_notify_cq);
	COVER(create_srq);
	COVER(modify_srq);
	COVER(query_srq);
	COVER(destroy_srq);
	COVER(get_srq_num);
	COVER(open_qp);
	COVER(query_qp);
	COVER(destroy_qp);
	COVER(create_ah);
	COVER(destroy_ah);
	COVER(init_ah_from_grh);
	COVER(attach_mcast);
	COVER(detach_mcast);
	COVER(create_flow);
	COVER(destroy_flow);
	COVER(modify_wq);
	COVER(destroy_wq);
	COVER(create_indirection);
	COVER(destroy_indirection);
}

const struct vb_ops *vb_fault_layer(struct vb_context *context VB_UNUSED,
				    const struct vb_ops *provider)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (!VB_HAS_FAULTS)
		return provider;
	provider_ops = provider;
	pthread_once(&once, build_layer);
	vb_plan_start();
	vb_plan_catch_up();
	return &layer;
}
