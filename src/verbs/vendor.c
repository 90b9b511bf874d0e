/*
 * rdma-core's private interface to its vendor libraries. Programs link libmlx5 and libefa, which
 * must load; but they never find a device of theirs, so only their constructors call in here.
 */
#include <stdbool.h>

#include "verbs/refusals.h"

VB_EXPORT bool verbs_allow_disassociate_destroy;

VB_IGNORED(__verbs_log);
VB_IGNORED(ibv_dmabuf_heap_destroy);
VB_IGNORED(ibv_dmabuf_heap_free);
VB_IGNORED(verbs_init_cq);
VB_IGNORED(verbs_set_ops);
VB_IGNORED(verbs_uninit_context);

/* Each release that changes the private interface renames this function. */
#define REGISTER_DRIVER(version) VB_IGNORED(verbs_register_driver_##version)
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

VB_REFUSED_WITH_NULL(_verbs_init_and_alloc_context);
VB_REFUSED_WITH_NULL(ibv_dmabuf_heap_alloc);
VB_REFUSED_WITH_NULL(ibv_dmabuf_heap_cc_shared_init);
VB_REFUSED_WITH_NULL(verbs_open_device);

VB_REFUSED_WITH_MINUS_ONE(ibv_read_ibdev_sysfs_file);

VB_REFUSED(__ioctl_final_num_attrs);
VB_REFUSED(execute_ioctl);
VB_REFUSED(ibv_cmd_advise_mr);
VB_REFUSED(ibv_cmd_alloc_dm);
VB_REFUSED(ibv_cmd_alloc_dmah);
VB_REFUSED(ibv_cmd_alloc_mw);
VB_REFUSED(ibv_cmd_alloc_pd);
VB_REFUSED(ibv_cmd_attach_mcast);
VB_REFUSED(ibv_cmd_close_xrcd);
VB_REFUSED(ibv_cmd_create_ah);
VB_REFUSED(ibv_cmd_create_comp_cntr);
VB_REFUSED(ibv_cmd_create_counters);
VB_REFUSED(ibv_cmd_create_cq);
VB_REFUSED(ibv_cmd_create_cq_ex);
VB_REFUSED(ibv_cmd_create_cq_ex2);
VB_REFUSED(ibv_cmd_create_flow);
VB_REFUSED(ibv_cmd_create_flow_action_esp);
VB_REFUSED(ibv_cmd_create_qp);
VB_REFUSED(ibv_cmd_create_qp_ex);
VB_REFUSED(ibv_cmd_create_qp_ex2);
VB_REFUSED(ibv_cmd_create_rwq_ind_table);
VB_REFUSED(ibv_cmd_create_srq);
VB_REFUSED(ibv_cmd_create_srq_ex);
VB_REFUSED(ibv_cmd_create_wq);
VB_REFUSED(ibv_cmd_dealloc_mw);
VB_REFUSED(ibv_cmd_dealloc_pd);
VB_REFUSED(ibv_cmd_dereg_mr);
VB_REFUSED(ibv_cmd_destroy_ah);
VB_REFUSED(ibv_cmd_destroy_comp_cntr);
VB_REFUSED(ibv_cmd_destroy_counters);
VB_REFUSED(ibv_cmd_destroy_cq);
VB_REFUSED(ibv_cmd_destroy_flow);
VB_REFUSED(ibv_cmd_destroy_flow_action);
VB_REFUSED(ibv_cmd_destroy_qp);
VB_REFUSED(ibv_cmd_destroy_rwq_ind_table);
VB_REFUSED(ibv_cmd_destroy_srq);
VB_REFUSED(ibv_cmd_destroy_wq);
VB_REFUSED(ibv_cmd_detach_mcast);
VB_REFUSED(ibv_cmd_export_dmabuf_fd);
VB_REFUSED(ibv_cmd_free_dm);
VB_REFUSED(ibv_cmd_free_dmah);
VB_REFUSED(ibv_cmd_get_context);
VB_REFUSED(ibv_cmd_inc_comp_cntr);
VB_REFUSED(ibv_cmd_inc_err_comp_cntr);
VB_REFUSED(ibv_cmd_modify_cq);
VB_REFUSED(ibv_cmd_modify_flow_action_esp);
VB_REFUSED(ibv_cmd_modify_qp);
VB_REFUSED(ibv_cmd_modify_qp_ex);
VB_REFUSED(ibv_cmd_modify_srq);
VB_REFUSED(ibv_cmd_modify_wq);
VB_REFUSED(ibv_cmd_open_qp);
VB_REFUSED(ibv_cmd_open_xrcd);
VB_REFUSED(ibv_cmd_poll_cq);
VB_REFUSED(ibv_cmd_post_recv);
VB_REFUSED(ibv_cmd_post_send);
VB_REFUSED(ibv_cmd_post_srq_recv);
VB_REFUSED(ibv_cmd_qp_attach_comp_cntr);
VB_REFUSED(ibv_cmd_query_comp_cntr_caps);
VB_REFUSED(ibv_cmd_query_context);
VB_REFUSED(ibv_cmd_query_device_any);
VB_REFUSED(ibv_cmd_query_mr);
VB_REFUSED(ibv_cmd_query_port);
VB_REFUSED(ibv_cmd_query_port_speed);
VB_REFUSED(ibv_cmd_query_qp);
VB_REFUSED(ibv_cmd_query_srq);
VB_REFUSED(ibv_cmd_read_comp_cntr);
VB_REFUSED(ibv_cmd_read_counters);
VB_REFUSED(ibv_cmd_read_err_comp_cntr);
VB_REFUSED(ibv_cmd_reg_dm_mr);
VB_REFUSED(ibv_cmd_reg_dmabuf_mr);
VB_REFUSED(ibv_cmd_reg_mr);
VB_REFUSED(ibv_cmd_reg_mr_ex);
VB_REFUSED(ibv_cmd_req_notify_cq);
VB_REFUSED(ibv_cmd_rereg_mr);
VB_REFUSED(ibv_cmd_resize_cq);
VB_REFUSED(ibv_cmd_set_comp_cntr);
VB_REFUSED(ibv_cmd_set_err_comp_cntr);
