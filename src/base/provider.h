/*
 * The interface between the generic half of each verb and the device behind it. The generic half
 * checks what holds for any device and fills the public fields; the provider allocates each object,
 * with the public structure inside it, and frees it.
 *
 * Members of an attribute structure that its comp_mask leaves out reach the provider as zero.
 * Callbacks that return int give 0 or an errno value. Those that return a pointer give NULL and set
 * errno. A provider may leave any of them out: base/default_ops.c has what happens then. Verbs
 * that have no callback here are not supported.
 */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <time.h>

#include "base/compiler.h"
#include "base/foreign.h"
#include "base/hash.h"
#include "base/insight.h"
#include "base/spin.h"

struct vb_ops {
	void (*close_context)(struct ibv_context *context);
	void (*query_device)(struct ibv_context *context, struct ibv_device_attr_ex *attr);
	int (*query_port)(struct ibv_context *context, uint32_t port, struct ibv_port_attr *attr);
	int (*query_gid)(struct ibv_context *context, uint32_t port, uint32_t index,
			 struct ibv_gid_entry *entry);
	int (*query_pkey)(struct ibv_context *context, uint32_t port, int index, __be16 *pkey);
	/* Zero if the device has no clock. */
	struct timespec (*read_clock)(struct ibv_context *context);
	int (*get_async_event)(struct ibv_context *context, struct ibv_async_event *event);

	struct ibv_pd *(*alloc_pd)(struct ibv_context *context);
	int (*dealloc_pd)(struct ibv_pd *pd);
	struct ibv_pd *(*import_pd)(struct ibv_context *context, uint32_t handle);
	void (*unimport_pd)(struct ibv_pd *pd);
	struct ibv_pd *(*alloc_parent_domain)(struct ibv_context *context,
					      const struct ibv_parent_domain_init_attr *attr);
	struct ibv_td *(*alloc_td)(struct ibv_context *context);
	int (*dealloc_td)(struct ibv_td *td);
	struct ibv_xrcd *(*open_xrcd)(struct ibv_context *context,
				      const struct ibv_xrcd_init_attr *attr);
	int (*close_xrcd)(struct ibv_xrcd *xrcd);

	struct ibv_mr *(*reg_mr)(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
				 unsigned access);
	struct ibv_mr *(*reg_dm_mr)(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				    size_t length, unsigned access);
	struct ibv_mr *(*alloc_null_mr)(struct ibv_pd *pd);
	/* On failure the region is as it was. */
	int (*rereg_mr)(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address,
			size_t length, unsigned access);
	int (*dereg_mr)(struct ibv_mr *mr);
	/* Sets the handle, the keys and the length. */
	struct ibv_mr *(*import_mr)(struct ibv_pd *pd, uint32_t handle);
	void (*unimport_mr)(struct ibv_mr *mr);
	int (*advise_mr)(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
			 struct ibv_sge *ranges, uint32_t count);

	struct ibv_mw *(*alloc_mw)(struct ibv_pd *pd, enum ibv_mw_type type);
	int (*bind_mw)(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
	int (*dealloc_mw)(struct ibv_mw *mw);

	struct ibv_dm *(*alloc_dm)(struct ibv_context *context,
				   const struct ibv_alloc_dm_attr *attr);
	int (*free_dm)(struct ibv_dm *dm);
	struct ibv_dm *(*import_dm)(struct ibv_context *context, uint32_t handle);
	void (*unimport_dm)(struct ibv_dm *dm);

	struct ibv_comp_channel *(*create_channel)(struct ibv_context *context);
	void (*destroy_channel)(struct ibv_comp_channel *channel);
	int (*get_cq_event)(struct ibv_comp_channel *channel, struct ibv_cq **cq);

	/*
	 * If the CQ has `start_poll`, then the layers read a completion's opcode, byte_len, qp_num
	 * and src_qp, whatever `wc_flags` asks for.
	 */
	struct ibv_cq_ex *(*create_cq)(struct ibv_context *context,
				       const struct ibv_cq_init_attr_ex *attr);
	int (*resize_cq)(struct ibv_cq *cq, int entries);
	int (*modify_cq)(struct ibv_cq *cq, const struct ibv_moderate_cq *moderation);
	int (*destroy_cq)(struct ibv_cq *cq);
	int (*poll_cq)(struct ibv_cq *cq, int count, struct ibv_wc *wc);
	int (*req_notify_cq)(struct ibv_cq *cq, int solicited_only);

	struct ibv_srq *(*create_srq)(struct ibv_context *context,
				      struct ibv_srq_init_attr_ex *attr);
	int (*modify_srq)(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask);
	int (*query_srq)(struct ibv_srq *srq, struct ibv_srq_attr *attr);
	int (*destroy_srq)(struct ibv_srq *srq);
	int (*get_srq_num)(struct ibv_srq *srq, uint32_t *number);
	int (*post_srq_ops)(struct ibv_srq *srq, struct ibv_ops_wr *op, struct ibv_ops_wr **bad_op);
	int (*post_srq_recv)(struct ibv_srq *srq, struct ibv_recv_wr *wr,
			     struct ibv_recv_wr **bad_wr);

	struct ibv_qp *(*create_qp)(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
	struct ibv_qp *(*open_qp)(struct ibv_context *context, const struct ibv_qp_open_attr *attr);
	struct ibv_qp_ex *(*qp_to_qp_ex)(struct ibv_qp *qp);
	int (*modify_qp)(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
	int (*query_qp)(struct ibv_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init);
	int (*destroy_qp)(struct ibv_qp *qp);
	int (*post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
	int (*post_recv)(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

	struct ibv_ah *(*create_ah)(struct ibv_pd *pd, const struct ibv_ah_attr *attr);
	int (*destroy_ah)(struct ibv_ah *ah);
	int (*init_ah_from_grh)(struct ibv_context *context, uint32_t port_num,
				const struct ibv_grh *grh, struct ibv_global_route *route);
	int (*attach_mcast)(struct ibv_qp *qp, const union ibv_gid *gid);
	int (*detach_mcast)(struct ibv_qp *qp, const union ibv_gid *gid);

	struct ibv_flow *(*create_flow)(struct ibv_qp *qp, struct ibv_flow_attr *attr);
	int (*destroy_flow)(struct ibv_flow *flow);
	struct ibv_wq *(*create_wq)(struct ibv_context *context, struct ibv_wq_init_attr *attr);
	int (*modify_wq)(struct ibv_wq *wq, struct ibv_wq_attr *attr);
	int (*destroy_wq)(struct ibv_wq *wq);
	struct ibv_rwq_ind_table *(*create_indirection)(struct ibv_context *context,
							struct ibv_rwq_ind_table_init_attr *attr);
	int (*destroy_indirection)(struct ibv_rwq_ind_table *table);
};

/* The calls that programs make through an object, and not through its context. */
struct vb_object_ops {
	void (*wr_atomic_cmp_swp)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
				  uint64_t compare, uint64_t swap);
	void (*wr_atomic_fetch_add)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
				    uint64_t add);
	void (*wr_atomic_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
				const void *bytes);
	void (*wr_rdma_read)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address);
	void (*wr_rdma_write)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address);
	void (*wr_rdma_write_imm)(struct ibv_qp_ex *qp, uint32_t rkey, uint64_t address,
				  __be32 data);
	void (*wr_send)(struct ibv_qp_ex *qp);
	void (*wr_send_imm)(struct ibv_qp_ex *qp, __be32 data);
	void (*wr_send_inv)(struct ibv_qp_ex *qp, uint32_t rkey);
	void (*wr_send_tso)(struct ibv_qp_ex *qp, void *header, uint16_t size, uint16_t mss);
	void (*wr_set_sge)(struct ibv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length);
	void (*wr_set_sge_list)(struct ibv_qp_ex *qp, size_t count, const struct ibv_sge *sges);
	void (*wr_set_inline_data)(struct ibv_qp_ex *qp, void *address, size_t length);
	void (*wr_set_inline_data_list)(struct ibv_qp_ex *qp, size_t count,
					const struct ibv_data_buf *buffers);
	int (*wr_complete)(struct ibv_qp_ex *qp);
	void (*wr_abort)(struct ibv_qp_ex *qp);

	int (*start_poll)(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr);
	int (*next_poll)(struct ibv_cq_ex *cq);

	int (*post_recv)(struct ibv_wq *wq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);

	int (*memcpy_to_dm)(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length);
	int (*memcpy_from_dm)(void *to, struct ibv_dm *dm, uint64_t offset, size_t length);
};

/*
 * In the order in which a call meets them. The checks come first, because they must refuse a
 * destroyed object before anything uses it, and they note who called them. The trace comes
 * next, so that it shows the faults that the program sees.
 */
enum vb_layer_place {
	VB_LAYER_CHECK,
	VB_LAYER_TRACE,
	VB_LAYER_FAULT,
	VB_LAYER_HOSTILE,
	VB_LAYER_HOLDING, /* this and the next are only for real devices */
	VB_LAYER_LIMITS,
	VB_LAYER_DEVTOOLS,
	VB_LAYERS
};

/* What is below one layer of one context. */
struct vb_chain_link {
	struct vb_ops below;
	/* A provider may give each object different functions, but most give all the same. */
	struct vb_object_ops usual;
	atomic_bool has_unusual_objects;
	struct vb_spinlock lock;
	struct vb_hash_table unusual_objects;
};

/* Belongs to base/layer.h. Providers leave it alone. */
struct vb_chain {
	struct vb_ops top;
	struct vb_chain_link links[VB_LAYERS];
	const struct vb_insight *insight;
	int device_number;
};

struct vb_context {
	const struct vb_ops *ops; /* the provider's own */
	struct vb_chain chain;
	struct verbs_context verbs;
};

struct vb_device {
	struct ibv_device verbs;
	/* Vendor libraries read this word to ask whether the device is theirs. */
	const void *vendor_ops;
	const struct vb_provider *provider;
	__be64 guid;
};

struct vb_provider {
	/*
	 * Sets `*devices` to an array that lasts as long as the process. -1 and errno on failure.
	 */
	int (*list_devices)(struct vb_device **devices);
	/* Sets `ops`, `cmd_fd`, `async_fd` and `num_comp_vectors`. */
	struct vb_context *(*open_context)(struct vb_device *device);
	/* The same for a context that is open elsewhere. On success it owns `cmd_fd`. Optional. */
	struct vb_context *(*import_context)(int cmd_fd, struct vb_device **device);
	const struct vb_insight *insight; /* optional */
};

/*
 * From now on the provider's devices are listed, after those of the providers before it. It must
 * last as long as the process. Returns 0, EEXIST or ENOSPC.
 */
VB_EXPORT int verbena_register_provider(const struct vb_provider *provider);

/* In the order of registration. NULL after the last. */
const struct vb_provider *vb_provider_at(size_t index);

/* Its place in the list of all devices, which is how a fault rule names it. -1 if unknown. */
int vb_device_number(const struct vb_device *device);

static inline struct vb_context *vb_context_of(struct ibv_context *context)
{
	return vb_foreign ? vb_foreign->context_of(context)
			  : vb_container_of(context, struct vb_context, verbs.context);
}

/* The top of the context's chain of layers. */
static inline const struct vb_ops *vb_ops(struct ibv_context *context)
{
	return &vb_context_of(context)->chain.top;
}

/* For `return vb_null(EINVAL)`. */
static inline void *vb_null(int err)
{
	errno = err;
	return NULL;
}
