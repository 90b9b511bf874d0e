/* The calls that a rule can fail. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>

enum vb_call_class {
	VB_CALL_CONTROLS, /* needs a working device */
	VB_CALL_RELEASES,
	VB_CALL_MOVES_DATA, /* or waits for it: how often it is made depends on timing */
};

/* Its name, the error that it gives unless a rule chooses one, and its class. */
#define VB_EACH_CALL(X)                                \
	X(ibv_get_device_list, ENOMEM, CONTROLS)       \
	X(ibv_open_device, ENOMEM, CONTROLS)           \
	X(ibv_import_device, ENOMEM, CONTROLS)         \
	X(ibv_query_device, EIO, CONTROLS)             \
	X(ibv_query_port, EIO, CONTROLS)               \
	X(ibv_query_gid, EIO, CONTROLS)                \
	X(ibv_query_gid_table, EIO, CONTROLS)          \
	X(ibv_query_pkey, EIO, CONTROLS)               \
	X(ibv_query_rt_values_ex, EIO, CONTROLS)       \
	X(ibv_alloc_pd, ENOMEM, CONTROLS)              \
	X(ibv_import_pd, ENOMEM, CONTROLS)             \
	X(ibv_alloc_td, ENOMEM, CONTROLS)              \
	X(ibv_alloc_parent_domain, ENOMEM, CONTROLS)   \
	X(ibv_open_xrcd, ENOMEM, CONTROLS)             \
	X(ibv_alloc_dm, ENOMEM, CONTROLS)              \
	X(ibv_import_dm, ENOMEM, CONTROLS)             \
	X(ibv_reg_mr, ENOMEM, CONTROLS)                \
	X(ibv_reg_dm_mr, ENOMEM, CONTROLS)             \
	X(ibv_alloc_null_mr, ENOMEM, CONTROLS)         \
	X(ibv_rereg_mr, ENOMEM, CONTROLS)              \
	X(ibv_import_mr, ENOMEM, CONTROLS)             \
	X(ibv_advise_mr, ENOMEM, CONTROLS)             \
	X(ibv_alloc_mw, ENOMEM, CONTROLS)              \
	X(ibv_create_comp_channel, EMFILE, CONTROLS)   \
	X(ibv_create_cq, ENOMEM, CONTROLS)             \
	X(ibv_resize_cq, ENOMEM, CONTROLS)             \
	X(ibv_create_srq, ENOMEM, CONTROLS)            \
	X(ibv_modify_srq, EINVAL, CONTROLS)            \
	X(ibv_query_srq, EIO, CONTROLS)                \
	X(ibv_get_srq_num, EIO, CONTROLS)              \
	X(ibv_create_wq, ENOMEM, CONTROLS)             \
	X(ibv_modify_wq, EINVAL, CONTROLS)             \
	X(ibv_create_rwq_ind_table, ENOMEM, CONTROLS)  \
	X(ibv_create_qp, ENOMEM, CONTROLS)             \
	X(ibv_open_qp, ENOMEM, CONTROLS)               \
	X(ibv_modify_qp, EINVAL, CONTROLS)             \
	X(ibv_query_qp, EIO, CONTROLS)                 \
	X(ibv_create_ah, ENOMEM, CONTROLS)             \
	X(ibv_init_ah_from_wc, EIO, CONTROLS)          \
	X(ibv_attach_mcast, ENOMEM, CONTROLS)          \
	X(ibv_create_flow, ENOMEM, CONTROLS)           \
	X(rdma_get_devices, ENOMEM, CONTROLS)          \
	X(rdma_getaddrinfo, ENOMEM, CONTROLS)          \
	X(rdma_create_event_channel, EMFILE, CONTROLS) \
	X(rdma_create_id, ENOMEM, CONTROLS)            \
	X(rdma_create_ep, ENOMEM, CONTROLS)            \
	X(rdma_set_option, EINVAL, CONTROLS)           \
	X(rdma_migrate_id, ENOMEM, CONTROLS)           \
	X(rdma_bind_addr, EADDRINUSE, CONTROLS)        \
	X(rdma_listen, EADDRINUSE, CONTROLS)           \
	X(rdma_resolve_addrinfo, ENOMEM, CONTROLS)     \
	X(rdma_query_addrinfo, ENOMEM, CONTROLS)       \
	X(rdma_resolve_addr, ENODEV, CONTROLS)         \
	X(rdma_resolve_route, ENOMEM, CONTROLS)        \
	X(rdma_create_srq, ENOMEM, CONTROLS)           \
	X(rdma_create_qp, ENOMEM, CONTROLS)            \
	X(rdma_init_qp_attr, EINVAL, CONTROLS)         \
	X(rdma_set_local_ece, EINVAL, CONTROLS)        \
	X(rdma_get_remote_ece, EINVAL, CONTROLS)       \
	X(rdma_connect, ENOMEM, CONTROLS)              \
	X(rdma_get_request, ENOMEM, CONTROLS)          \
	X(rdma_accept, ENOMEM, CONTROLS)               \
	X(rdma_reject, EINVAL, CONTROLS)               \
	X(rdma_establish, EINVAL, CONTROLS)            \
	X(rdma_notify, EINVAL, CONTROLS)               \
	X(rdma_join_multicast, ENOMEM, CONTROLS)       \
	X(rdma_write_cm_event, ENOMEM, CONTROLS)       \
	X(rdma_get_cm_event, ENOMEM, CONTROLS)         \
	X(ibv_post_recv, ENOMEM, MOVES_DATA)           \
	X(ibv_post_srq_recv, ENOMEM, MOVES_DATA)       \
	X(ibv_post_srq_ops, ENOMEM, MOVES_DATA)        \
	X(ibv_post_wq_recv, ENOMEM, MOVES_DATA)        \
	X(ibv_post_send, ENOMEM, MOVES_DATA)           \
	X(ibv_wr_complete, ENOMEM, MOVES_DATA)         \
	X(ibv_bind_mw, ENOMEM, MOVES_DATA)             \
	X(ibv_memcpy_to_dm, EFAULT, MOVES_DATA)        \
	X(ibv_memcpy_from_dm, EFAULT, MOVES_DATA)      \
	X(ibv_req_notify_cq, EIO, MOVES_DATA)          \
	X(ibv_get_cq_event, EIO, MOVES_DATA)           \
	X(ibv_poll_cq, EIO, MOVES_DATA)                \
	X(ibv_start_poll, EIO, MOVES_DATA)             \
	X(ibv_next_poll, EIO, MOVES_DATA)              \
	X(ibv_get_async_event, EIO, MOVES_DATA)        \
	X(rdma_leave_multicast, EINVAL, RELEASES)      \
	X(rdma_disconnect, EINVAL, RELEASES)           \
	X(rdma_destroy_id, EINVAL, RELEASES)           \
	X(ibv_destroy_flow, EIO, RELEASES)             \
	X(ibv_detach_mcast, EINVAL, RELEASES)          \
	X(ibv_destroy_ah, EIO, RELEASES)               \
	X(ibv_destroy_qp, EBUSY, RELEASES)             \
	X(ibv_destroy_rwq_ind_table, EBUSY, RELEASES)  \
	X(ibv_destroy_wq, EBUSY, RELEASES)             \
	X(ibv_destroy_srq, EBUSY, RELEASES)            \
	X(ibv_destroy_cq, EBUSY, RELEASES)             \
	X(ibv_destroy_comp_channel, EBUSY, RELEASES)   \
	X(ibv_dealloc_mw, EIO, RELEASES)               \
	X(ibv_dereg_mr, EBUSY, RELEASES)               \
	X(ibv_free_dm, EBUSY, RELEASES)                \
	X(ibv_close_xrcd, EBUSY, RELEASES)             \
	X(ibv_dealloc_td, EBUSY, RELEASES)             \
	X(ibv_dealloc_pd, EBUSY, RELEASES)             \
	X(ibv_close_device, EIO, RELEASES)

#define VB_CALL_CONSTANT(name, err, class) VB_CALL_##name,

enum vb_call {
	VB_EACH_CALL(VB_CALL_CONSTANT) VB_CALLS
};

extern const struct vb_call_facts {
	const char *name;
	int usual_error;
	enum vb_call_class class;
} vb_calls[VB_CALLS];

/* The error with which this call is to fail, which is also left in errno; or 0. */
int vb_fault_call(enum vb_call call, struct ibv_context *context_or_null);
int vb_fault_open(struct ibv_device *device);
