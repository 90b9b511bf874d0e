#include "provider/software.h"

#include "provider/ah.h"
#include "provider/cq.h"
#include "provider/device.h"
#include "provider/events.h"
#include "provider/mr.h"
#include "provider/multicast.h"
#include "provider/pd.h"
#include "provider/qp.h"
#include "provider/srq.h"

const struct vb_ops vb_software_ops = {
	.close_context = vb_close_context,
	.query_device = vb_query_device,
	.query_port = vb_query_port,
	.query_gid = vb_query_gid,
	.query_pkey = vb_query_pkey,
	.get_async_event = vb_get_async_event,
	.alloc_pd = vb_alloc_pd,
	.dealloc_pd = vb_dealloc_pd,
	.reg_mr = vb_reg_mr,
	.dereg_mr = vb_dereg_mr,
	.create_channel = vb_create_channel,
	.destroy_channel = vb_destroy_channel,
	.get_cq_event = vb_get_cq_event,
	.create_cq = vb_create_cq,
	.resize_cq = vb_resize_cq,
	.destroy_cq = vb_destroy_cq,
	.poll_cq = vb_poll_cq,
	.req_notify_cq = vb_req_notify_cq,
	.create_srq = vb_create_srq,
	.modify_srq = vb_modify_srq,
	.query_srq = vb_query_srq,
	.destroy_srq = vb_destroy_srq,
	.post_srq_recv = vb_post_srq_recv,
	.create_qp = vb_create_qp,
	.modify_qp = vb_modify_qp,
	.query_qp = vb_query_qp,
	.destroy_qp = vb_destroy_qp,
	.post_send = vb_post_send,
	.post_recv = vb_post_recv,
	.create_ah = vb_create_ah,
	.destroy_ah = vb_destroy_ah,
	.init_ah_from_grh = vb_init_ah_from_grh,
	.attach_mcast = vb_attach_mcast,
	.detach_mcast = vb_detach_mcast,
};

const struct vb_provider vb_software_provider = {
	.list_devices = vb_list_devices,
	.open_context = vb_open_context,
};
