/* The default operations. All refuse with EOPNOTSUPP, but for those that cannot fail. */
#include "base/default_ops.h"

#include "base/explain.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static int unsupported(void)
{
	return vb_refuse(EOPNOTSUPP, "the device does not support it");
}

#define DEFAULT(type, name, result, ...) \
	static type name(__VA_ARGS__)    \
	{                                \
		return result;           \
	}
#define REFUSED(name, ...) DEFAULT(int, name, unsupported(), __VA_ARGS__)
#define REFUSED_WITH_NULL(type, name, ...) \
	DEFAULT(struct type *, name, vb_null(unsupported()), __VA_ARGS__)
#define REFUSED_POST(name, queue_type, request_type)                          \
	static int name(struct queue_type *queue, struct request_type *first, \
			struct request_type **bad)                            \
	{                                                                     \
		*bad = first;                                                 \
		return unsupported();                                         \
	}
#define IGNORED(name, ...)            \
	static void name(__VA_ARGS__) \
	{                             \
	}

/* clang-format off */
IGNORED(close_context, struct ibv_context *context)
IGNORED(query_device, struct ibv_context *context, struct ibv_device_attr_ex *attr)
REFUSED(query_port, struct ibv_context *context, uint32_t port, struct ibv_port_attr *attr)
REFUSED(query_gid, struct ibv_context *context, uint32_t port, uint32_t index,
	struct ibv_gid_entry *entry)
REFUSED(query_pkey, struct ibv_context *context, uint32_t port, int index, __be16 *pkey)
DEFAULT(struct timespec, read_clock, (struct timespec){ 0 }, struct ibv_context *context)
REFUSED(get_async_event, struct ibv_context *context, struct ibv_async_event *event)
REFUSED_WITH_NULL(ibv_pd, alloc_pd, struct ibv_context *context)
REFUSED(dealloc_pd, struct ibv_pd *pd)
REFUSED_WITH_NULL(ibv_pd, import_pd, struct ibv_context *context, uint32_t handle)
IGNORED(unimport_pd, struct ibv_pd *pd)
REFUSED_WITH_NULL(ibv_pd, alloc_parent_domain, struct ibv_context *context,
	const struct ibv_parent_domain_init_attr *attr)
REFUSED_WITH_NULL(ibv_td, alloc_td, struct ibv_context *context)
REFUSED(dealloc_td, struct ibv_td *td)
REFUSED_WITH_NULL(ibv_xrcd, open_xrcd, struct ibv_context *context,
	const struct ibv_xrcd_init_attr *attr)
REFUSED(close_xrcd, struct ibv_xrcd *xrcd)
REFUSED_WITH_NULL(ibv_mr, reg_mr, struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
	unsigned access)
REFUSED_WITH_NULL(ibv_mr, reg_dm_mr, struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
	size_t length, unsigned access)
REFUSED_WITH_NULL(ibv_mr, alloc_null_mr, struct ibv_pd *pd)
REFUSED(rereg_mr, struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
	unsigned access)
REFUSED(dereg_mr, struct ibv_mr *mr)
REFUSED_WITH_NULL(ibv_mr, import_mr, struct ibv_pd *pd, uint32_t handle)
IGNORED(unimport_mr, struct ibv_mr *mr)
REFUSED(advise_mr, struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
	struct ibv_sge *ranges, uint32_t count)
REFUSED_WITH_NULL(ibv_mw, alloc_mw, struct ibv_pd *pd, enum ibv_mw_type type)
REFUSED(bind_mw, struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
REFUSED(dealloc_mw, struct ibv_mw *mw)
REFUSED_WITH_NULL(ibv_dm, alloc_dm, struct ibv_context *context,
	const struct ibv_alloc_dm_attr *attr)
REFUSED(free_dm, struct ibv_dm *dm)
REFUSED_WITH_NULL(ibv_dm, import_dm, struct ibv_context *context, uint32_t handle)
IGNORED(unimport_dm, struct ibv_dm *dm)
REFUSED_WITH_NULL(ibv_comp_channel, create_channel, struct ibv_context *context)
IGNORED(destroy_channel, struct ibv_comp_channel *channel)
REFUSED(get_cq_event, struct ibv_comp_channel *channel, struct ibv_cq **cq)
REFUSED_WITH_NULL(ibv_cq_ex, create_cq, struct ibv_context *context,
	const struct ibv_cq_init_attr_ex *attr)
REFUSED(resize_cq, struct ibv_cq *cq, int entries)
REFUSED(modify_cq, struct ibv_cq *cq, const struct ibv_moderate_cq *moderation)
REFUSED(destroy_cq, struct ibv_cq *cq)
DEFAULT(int, poll_cq, -unsupported(), struct ibv_cq *cq, int count, struct ibv_wc *wc)
REFUSED(req_notify_cq, struct ibv_cq *cq, int solicited_only)
REFUSED_WITH_NULL(ibv_srq, create_srq, struct ibv_context *context,
	struct ibv_srq_init_attr_ex *attr)
REFUSED(modify_srq, struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask)
REFUSED(query_srq, struct ibv_srq *srq, struct ibv_srq_attr *attr)
REFUSED(destroy_srq, struct ibv_srq *srq)
REFUSED(get_srq_num, struct ibv_srq *srq, uint32_t *number)
REFUSED_POST(post_srq_ops, ibv_srq, ibv_ops_wr)
REFUSED_POST(post_srq_recv, ibv_srq, ibv_recv_wr)
REFUSED_WITH_NULL(ibv_qp, create_qp, struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
REFUSED_WITH_NULL(ibv_qp, open_qp, struct ibv_context *context,
	const struct ibv_qp_open_attr *attr)
REFUSED_WITH_NULL(ibv_qp_ex, qp_to_qp_ex, struct ibv_qp *qp)
REFUSED(modify_qp, struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
REFUSED(query_qp, struct ibv_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init)
REFUSED(destroy_qp, struct ibv_qp *qp)
REFUSED_POST(post_send, ibv_qp, ibv_send_wr)
REFUSED_POST(post_recv, ibv_qp, ibv_recv_wr)
REFUSED_WITH_NULL(ibv_ah, create_ah, struct ibv_pd *pd, const struct ibv_ah_attr *attr)
REFUSED(destroy_ah, struct ibv_ah *ah)
REFUSED(init_ah_from_grh, struct ibv_context *context, uint32_t port_num, const struct ibv_grh *grh,
	struct ibv_global_route *route)
REFUSED(attach_mcast, struct ibv_qp *qp, const union ibv_gid *gid)
REFUSED(detach_mcast, struct ibv_qp *qp, const union ibv_gid *gid)
REFUSED_WITH_NULL(ibv_flow, create_flow, struct ibv_qp *qp, struct ibv_flow_attr *attr)
REFUSED(destroy_flow, struct ibv_flow *flow)
REFUSED_WITH_NULL(ibv_wq, create_wq, struct ibv_context *context, struct ibv_wq_init_attr *attr)
REFUSED(modify_wq, struct ibv_wq *wq, struct ibv_wq_attr *attr)
REFUSED(destroy_wq, struct ibv_wq *wq)
REFUSED_WITH_NULL(ibv_rwq_ind_table, create_indirection, struct ibv_context *context,
	struct ibv_rwq_ind_table_init_attr *attr)
REFUSED(destroy_indirection, struct ibv_rwq_ind_table *table)
/* clang-format on */

/* It has no designators, so that the compiler complains of an operation that is left out. */
const struct vb_ops vb_default_ops = {
	close_context,
	query_device,
	query_port,
	query_gid,
	query_pkey,
	read_clock,
	get_async_event,
	alloc_pd,
	dealloc_pd,
	import_pd,
	unimport_pd,
	alloc_parent_domain,
	alloc_td,
	dealloc_td,
	open_xrcd,
	close_xrcd,
	reg_mr,
	reg_dm_mr,
	alloc_null_mr,
	rereg_mr,
	dereg_mr,
	import_mr,
	unimport_mr,
	advise_mr,
	alloc_mw,
	bind_mw,
	dealloc_mw,
	alloc_dm,
	free_dm,
	import_dm,
	unimport_dm,
	create_channel,
	destroy_channel,
	get_cq_event,
	create_cq,
	resize_cq,
	modify_cq,
	destroy_cq,
	poll_cq,
	req_notify_cq,
	create_srq,
	modify_srq,
	query_srq,
	destroy_srq,
	get_srq_num,
	post_srq_ops,
	post_srq_recv,
	create_qp,
	open_qp,
	qp_to_qp_ex,
	modify_qp,
	query_qp,
	destroy_qp,
	post_send,
	post_recv,
	create_ah,
	destroy_ah,
	init_ah_from_grh,
	attach_mcast,
	detach_mcast,
	create_flow,
	destroy_flow,
	create_wq,
	modify_wq,
	destroy_wq,
	create_indirection,
	destroy_indirection,
};
