/*
 * rdma-core's private interface to its vendor libraries. Programs link libmlx5 and libefa, which
 * must load; but they never find a device of theirs, so only their constructors call in here.
 */
#include <stdbool.h>
#include <stdint.h>

#include "verbs/refusals.h"

/*
 * The dynamic loader accepts a symbol that has no version for any IBVERBS_PRIVATE_N. GNU ld does
 * not, and it finds this library through LD_LIBRARY_PATH when a program links a vendor's. So each
 * name is also defined in every node, as a version that is not the default. Its target is a twin,
 * because ld would drop the plain symbol if both had one address.
 */
#define IN_NODES(nodes, name, twin)                                      \
	__asm__(".irp node, " nodes "\n"                                 \
		".globl \"" #name "@IBVERBS_PRIVATE_\\node\"\n"          \
		".set \"" #name "@IBVERBS_PRIVATE_\\node\", " #twin "\n" \
		".endr")
#define IN_EVERY_NODE(name, twin) IN_NODES(VB_PRIVATE_NODES, name, twin)
#define TWIN __attribute__((used)) static

TWIN void ignore(void)
{
}

TWIN int refuse(void)
{
	errno = EOPNOTSUPP;
	return EOPNOTSUPP;
}

TWIN void *refuse_with_null(void)
{
	errno = EOPNOTSUPP;
	return NULL;
}

TWIN int refuse_with_minus_one(void)
{
	errno = EOPNOTSUPP;
	return -1;
}

#define IGNORED(name)     \
	VB_IGNORED(name); \
	IN_EVERY_NODE(name, ignore)
#define REFUSED(name)     \
	VB_REFUSED(name); \
	IN_EVERY_NODE(name, refuse)
#define REFUSED_WITH_NULL(name)     \
	VB_REFUSED_WITH_NULL(name); \
	IN_EVERY_NODE(name, refuse_with_null)
#define REFUSED_WITH_MINUS_ONE(name)     \
	VB_REFUSED_WITH_MINUS_ONE(name); \
	IN_EVERY_NODE(name, refuse_with_minus_one)

VB_EXPORT bool verbs_allow_disassociate_destroy;
TWIN bool allow_disassociate_destroy;
IN_EVERY_NODE(verbs_allow_disassociate_destroy, allow_disassociate_destroy);

/* This one works, because ibv_devinfo and pyverbs call it. */
struct ibv_context;
int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index, int *type);

TWIN int query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index, int *type)
{
	return ibv_query_gid_type(context, port_num, index, type);
}
IN_EVERY_NODE(ibv_query_gid_type, query_gid_type);

IGNORED(__verbs_log);
IGNORED(ibv_dmabuf_heap_destroy);
IGNORED(ibv_dmabuf_heap_free);
IGNORED(verbs_init_cq);
IGNORED(verbs_set_ops);
IGNORED(verbs_uninit_context);

/* Each release that changes the private interface renames this function. */
#define REGISTER_DRIVER(version)                     \
	VB_IGNORED(verbs_register_driver_##version); \
	IN_NODES(#version, verbs_register_driver_##version, ignore)
#define REGISTER_TEN_DRIVERS(tens) \
	REGISTER_DRIVER(tens##0);  \
	REGISTER_DRIVER(tens##1);  \
	REGISTER_DRIVER(tens##2);  \
	REGISTER_DRIVER(tens##3);  \
	REGISTER_DRIVER(tens##4);  \
	REGISTER_DRIVER(tens##5);  \
	REGISTER_DRIVER(tens##6);  \
	REGISTER_DRIVER(tens##7);  \
	REGISTER_DRIVER(tens##8);  \
	REGISTER_DRIVER(tens##9)

REGISTER_TEN_DRIVERS(2);
REGISTER_TEN_DRIVERS(3);
REGISTER_TEN_DRIVERS(4);
REGISTER_TEN_DRIVERS(5);
REGISTER_TEN_DRIVERS(6);
REGISTER_TEN_DRIVERS(7);
REGISTER_TEN_DRIVERS(8);
REGISTER_TEN_DRIVERS(9);

REFUSED_WITH_NULL(_verbs_init_and_alloc_context);
REFUSED_WITH_NULL(ibv_dmabuf_heap_alloc);
REFUSED_WITH_NULL(ibv_dmabuf_heap_cc_shared_init);
REFUSED_WITH_NULL(verbs_open_device);

REFUSED_WITH_MINUS_ONE(ibv_read_ibdev_sysfs_file);

REFUSED(__ioctl_final_num_attrs);
REFUSED(execute_ioctl);
REFUSED(ibv_cmd_advise_mr);
REFUSED(ibv_cmd_alloc_dm);
REFUSED(ibv_cmd_alloc_dmah);
REFUSED(ibv_cmd_alloc_mw);
REFUSED(ibv_cmd_alloc_pd);
REFUSED(ibv_cmd_attach_mcast);
REFUSED(ibv_cmd_close_xrcd);
REFUSED(ibv_cmd_create_ah);
REFUSED(ibv_cmd_create_comp_cntr);
REFUSED(ibv_cmd_create_counters);
REFUSED(ibv_cmd_create_cq);
REFUSED(ibv_cmd_create_cq_ex);
REFUSED(ibv_cmd_create_cq_ex2);
REFUSED(ibv_cmd_create_flow);
REFUSED(ibv_cmd_create_flow_action_esp);
REFUSED(ibv_cmd_create_qp);
REFUSED(ibv_cmd_create_qp_ex);
REFUSED(ibv_cmd_create_qp_ex2);
REFUSED(ibv_cmd_create_rwq_ind_table);
REFUSED(ibv_cmd_create_srq);
REFUSED(ibv_cmd_create_srq_ex);
REFUSED(ibv_cmd_create_wq);
REFUSED(ibv_cmd_dealloc_mw);
REFUSED(ibv_cmd_dealloc_pd);
REFUSED(ibv_cmd_dereg_mr);
REFUSED(ibv_cmd_destroy_ah);
REFUSED(ibv_cmd_destroy_comp_cntr);
REFUSED(ibv_cmd_destroy_counters);
REFUSED(ibv_cmd_destroy_cq);
REFUSED(ibv_cmd_destroy_flow);
REFUSED(ibv_cmd_destroy_flow_action);
REFUSED(ibv_cmd_destroy_qp);
REFUSED(ibv_cmd_destroy_rwq_ind_table);
REFUSED(ibv_cmd_destroy_srq);
REFUSED(ibv_cmd_destroy_wq);
REFUSED(ibv_cmd_detach_mcast);
REFUSED(ibv_cmd_export_dmabuf_fd);
REFUSED(ibv_cmd_free_dm);
REFUSED(ibv_cmd_free_dmah);
REFUSED(ibv_cmd_get_context);
REFUSED(ibv_cmd_inc_comp_cntr);
REFUSED(ibv_cmd_inc_err_comp_cntr);
REFUSED(ibv_cmd_modify_cq);
REFUSED(ibv_cmd_modify_flow_action_esp);
REFUSED(ibv_cmd_modify_qp);
REFUSED(ibv_cmd_modify_qp_ex);
REFUSED(ibv_cmd_modify_srq);
REFUSED(ibv_cmd_modify_wq);
REFUSED(ibv_cmd_open_qp);
REFUSED(ibv_cmd_open_xrcd);
REFUSED(ibv_cmd_poll_cq);
REFUSED(ibv_cmd_post_recv);
REFUSED(ibv_cmd_post_send);
REFUSED(ibv_cmd_post_srq_recv);
REFUSED(ibv_cmd_qp_attach_comp_cntr);
REFUSED(ibv_cmd_query_comp_cntr_caps);
REFUSED(ibv_cmd_query_context);
REFUSED(ibv_cmd_query_device_any);
REFUSED(ibv_cmd_query_mr);
REFUSED(ibv_cmd_query_port);
REFUSED(ibv_cmd_query_port_speed);
REFUSED(ibv_cmd_query_qp);
REFUSED(ibv_cmd_query_srq);
REFUSED(ibv_cmd_read_comp_cntr);
REFUSED(ibv_cmd_read_counters);
REFUSED(ibv_cmd_read_err_comp_cntr);
REFUSED(ibv_cmd_reg_dm_mr);
REFUSED(ibv_cmd_reg_dmabuf_mr);
REFUSED(ibv_cmd_reg_mr);
REFUSED(ibv_cmd_reg_mr_ex);
REFUSED(ibv_cmd_req_notify_cq);
REFUSED(ibv_cmd_rereg_mr);
REFUSED(ibv_cmd_resize_cq);
REFUSED(ibv_cmd_set_comp_cntr);
REFUSED(ibv_cmd_set_err_comp_cntr);
