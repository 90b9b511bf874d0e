/* The software device as a provider: its table of operations, and its registration. */
#include "provider/software.h"

#include "base/lifecycle.h"
#include "provider/control/ah.h"
#include "provider/control/cq.h"
#include "provider/control/dm.h"
#include "provider/control/flow.h"
#include "provider/control/mr.h"
#include "provider/control/multicast.h"
#include "provider/control/mw.h"
#include "provider/control/pd.h"
#include "provider/control/qp.h"
#include "provider/control/rss.h"
#include "provider/control/srq.h"
#include "provider/control/wq.h"
#include "provider/control/xrc.h"
#include "provider/data/builders.h"
#include "provider/device/device.h"
#include "provider/device/features.h"
#include "provider/device/limits.h"
#include "provider/events.h"
#include "provider/insight.h"

const struct vb_ops vb_software_ops = {
	.close_context = vb_close_context,
	.query_device = vb_query_device,
	.query_port = vb_query_port,
	.query_gid = vb_query_gid,
	.query_pkey = vb_query_pkey,
	.read_clock = vb_read_clock,
	.get_async_event = vb_get_async_event,
	.alloc_pd = vb_alloc_pd,
	.dealloc_pd = vb_dealloc_pd,
	.import_pd = vb_import_pd,
	.unimport_pd = vb_unimport_pd,
	.alloc_parent_domain = vb_alloc_parent_domain,
	.alloc_td = vb_alloc_td,
	.dealloc_td = vb_dealloc_td,
	.open_xrcd = vb_open_xrcd,
	.close_xrcd = vb_close_xrcd,
	.reg_mr = vb_reg_mr,
	.reg_dm_mr = vb_reg_dm_mr,
	.alloc_null_mr = vb_alloc_null_mr,
	.rereg_mr = vb_rereg_mr,
	.dereg_mr = vb_dereg_mr,
	.import_mr = vb_import_mr,
	.unimport_mr = vb_unimport_mr,
	.advise_mr = vb_advise_mr,
	.alloc_mw = vb_alloc_mw,
	.bind_mw = vb_bind_mw,
	.dealloc_mw = vb_dealloc_mw,
	.alloc_dm = vb_alloc_dm,
	.free_dm = vb_free_dm,
	.import_dm = vb_import_dm,
	.unimport_dm = vb_unimport_dm,
	.create_channel = vb_create_channel,
	.destroy_channel = vb_destroy_channel,
	.get_cq_event = vb_get_cq_event,
	.create_cq = vb_create_cq,
	.resize_cq = vb_resize_cq,
	.modify_cq = vb_modify_cq,
	.destroy_cq = vb_destroy_cq,
	.poll_cq = vb_poll_cq,
	.req_notify_cq = vb_req_notify_cq,
	.create_srq = vb_create_srq,
	.modify_srq = vb_modify_srq,
	.query_srq = vb_query_srq,
	.destroy_srq = vb_destroy_srq,
	.get_srq_num = vb_get_srq_num,
	.post_srq_ops = vb_post_srq_ops,
	.post_srq_recv = vb_post_srq_recv,
	.create_qp = vb_create_qp,
	.open_qp = vb_open_qp,
	.qp_to_qp_ex = vb_qp_to_qp_ex,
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
	.create_flow = vb_create_flow,
	.destroy_flow = vb_destroy_flow,
	.create_wq = vb_create_wq,
	.modify_wq = vb_modify_wq,
	.destroy_wq = vb_destroy_wq,
	.create_indirection = vb_create_indirection,
	.destroy_indirection = vb_destroy_indirection,
};

static struct vb_context *with_profile(struct vb_context *context)
{
	if (context)
		context->ops = vb_features_apply(context->ops);
	return context;
}

static struct vb_context *open_context(struct vb_device *device)
{
	return with_profile(vb_open_context(device));
}

static struct vb_context *import_context(int cmd_fd, struct vb_device **device)
{
	struct vb_device *devices;

	/* An importer need not have listed them, which is when the profile is read. */
	if (vb_list_devices(&devices) < 0)
		return NULL;
	return vb_has(VB_FEATURE_IMPORT) ? with_profile(vb_import_context(cmd_fd, device))
					 : vb_null(EOPNOTSUPP);
}

const struct vb_provider vb_software_provider = {
	.list_devices = vb_list_devices,
	.open_context = open_context,
	.import_context = import_context,
	.insight = &vb_software_insight,
};

/* Nothing calls into this file, so the build names vb_software_provider to keep it linked in. */
VB_EARLY_CONSTRUCTOR static void register_provider(void)
{
	verbena_register_provider(&vb_software_provider);
}
