/* The operations that stand in for those of a feature that is off. */
#include "provider/device/features.h"

#include <pthread.h>

#include "base/explain.h"
#include "provider/device/limits.h"
#include "provider/device/profile.h"

static const struct vb_ops *device;
static struct vb_ops reduced;

static void hide_memory_features(struct ibv_device_attr_ex *attr)
{
	attr->orig_attr.max_mr_size = vb_limits.region_bytes;
	if (!vb_has(VB_FEATURE_WINDOWS)) {
		attr->orig_attr.max_mw = 0;
		attr->orig_attr.device_cap_flags &=
			~(unsigned)(IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
				    IBV_DEVICE_MEM_MGT_EXTENSIONS);
	}
	if (!vb_has(VB_FEATURE_DEVICE_MEMORY))
		attr->max_dm_size = 0;
	if (!vb_has(VB_FEATURE_ON_DEMAND))
		attr->odp_caps = (struct ibv_odp_caps){ 0 };
	if (!vb_has(VB_FEATURE_ON_DEMAND) || !vb_has(VB_FEATURE_XRC))
		attr->xrc_odp_caps = 0;
}

static void query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	struct ibv_device_attr *basic = &attr->orig_attr;

	device->query_device(context, attr);
	hide_memory_features(attr);
	if (!vb_has(VB_FEATURE_ATOMICS))
		basic->atomic_cap = IBV_ATOMIC_NONE;
	if (!vb_has(VB_FEATURE_SRQ))
		basic->max_srq = basic->max_srq_wr = basic->max_srq_sge = 0;
	if (!vb_has(VB_FEATURE_XRC))
		basic->device_cap_flags &= ~(unsigned)IBV_DEVICE_XRC;
	if (!vb_has(VB_FEATURE_MULTICAST))
		basic->max_mcast_grp = basic->max_mcast_qp_attach =
			basic->max_total_mcast_qp_attach = 0;
	if (!vb_has(VB_FEATURE_TAGS))
		attr->tm_caps = (struct ibv_tm_caps){ 0 };
	if (!vb_has(VB_FEATURE_TIMESTAMPS))
		attr->completion_timestamp_mask = attr->hca_core_clock = 0;
	if (!vb_has(VB_FEATURE_RAW_PACKET)) {
		basic->device_cap_flags &=
			~(unsigned)(IBV_DEVICE_RAW_IP_CSUM | IBV_DEVICE_MANAGED_FLOW_STEERING);
		attr->tso_caps = (struct ibv_tso_caps){ 0 };
		attr->rss_caps = (struct ibv_rss_caps){ 0 };
		attr->max_wq_type_rq = attr->raw_packet_caps = 0;
	}
	attr->device_cap_flags_ex = basic->device_cap_flags;
}

static bool lacks(enum vb_feature feature, bool wanted)
{
	return wanted && !vb_has(feature) &&
	       vb_refuse(true, "the profile has %s = off", vb_profile_feature_name(feature));
}

static int check_region(size_t length, unsigned access)
{
	if (access & IBV_ACCESS_ON_DEMAND)
		return lacks(VB_FEATURE_ON_DEMAND, true) ? EOPNOTSUPP : 0;
	return vb_exceeds("length", length, "the device's max_mr_size", vb_limits.region_bytes)
		       ? EINVAL
		       : 0;
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			     unsigned access)
{
	int err = check_region(length, access);

	return err ? vb_null(err) : device->reg_mr(pd, address, length, iova, access);
}

static int rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
		    unsigned access)
{
	bool moves = flags & IBV_REREG_MR_CHANGE_TRANSLATION;
	int err = lacks(VB_FEATURE_REREG, true) ? EOPNOTSUPP
						: check_region(moves ? length : 0, access);

	return err ? err : device->rereg_mr(mr, flags, pd, address, length, access);
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	enum ibv_qp_type type = attr->qp_type;
	uint64_t atomics = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD |
			   IBV_QP_EX_WITH_ATOMIC_WRITE;
	uint64_t windows =
		IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV | IBV_QP_EX_WITH_SEND_WITH_INV;

	if (lacks(VB_FEATURE_UC, type == IBV_QPT_UC) ||
	    lacks(VB_FEATURE_RAW_PACKET, type == IBV_QPT_RAW_PACKET) ||
	    lacks(VB_FEATURE_XRC, type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV) ||
	    lacks(VB_FEATURE_BUILDERS, attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) ||
	    lacks(VB_FEATURE_ATOMICS, attr->send_ops_flags & atomics) ||
	    lacks(VB_FEATURE_WINDOWS, attr->send_ops_flags & windows))
		return vb_null(EOPNOTSUPP);
	return device->create_qp(context, attr);
}

static struct ibv_srq *create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	if (lacks(VB_FEATURE_SRQ, true) || lacks(VB_FEATURE_TAGS, attr->srq_type == IBV_SRQT_TM))
		return vb_null(EOPNOTSUPP);
	return device->create_srq(context, attr);
}

static struct ibv_cq_ex *create_cq(struct ibv_context *context,
				   const struct ibv_cq_init_attr_ex *attr)
{
	if (lacks(VB_FEATURE_TIMESTAMPS,
		  attr->wc_flags & (IBV_WC_EX_WITH_COMPLETION_TIMESTAMP |
				    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK)) ||
	    lacks(VB_FEATURE_TAGS, attr->wc_flags & IBV_WC_EX_WITH_TM_INFO))
		return vb_null(EOPNOTSUPP);
	return device->create_cq(context, attr);
}

/* A callback that is all there, or not at all. */
#define OPTIONAL(type, name, feature, refusal, parameters, arguments)             \
	static type name parameters                                               \
	{                                                                         \
		return lacks(feature, true) ? (refusal) : device->name arguments; \
	}
#define OPTIONAL_OBJECT(type, name, feature, parameters, arguments) \
	OPTIONAL(struct type *, name, feature, vb_null(EOPNOTSUPP), parameters, arguments)

/* clang-format off */
OPTIONAL_OBJECT(ibv_mw, alloc_mw, VB_FEATURE_WINDOWS,
		(struct ibv_pd *pd, enum ibv_mw_type type), (pd, type))
OPTIONAL_OBJECT(ibv_dm, alloc_dm, VB_FEATURE_DEVICE_MEMORY,
		(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr), (context, attr))
OPTIONAL_OBJECT(ibv_xrcd, open_xrcd, VB_FEATURE_XRC,
		(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr), (context, attr))
OPTIONAL_OBJECT(ibv_wq, create_wq, VB_FEATURE_RAW_PACKET,
		(struct ibv_context *context, struct ibv_wq_init_attr *attr), (context, attr))
OPTIONAL_OBJECT(ibv_td, alloc_td, VB_FEATURE_DOMAINS, (struct ibv_context *context), (context))
OPTIONAL_OBJECT(ibv_pd, alloc_parent_domain, VB_FEATURE_DOMAINS,
		(struct ibv_context *context, const struct ibv_parent_domain_init_attr *attr),
		(context, attr))
OPTIONAL_OBJECT(ibv_mr, alloc_null_mr, VB_FEATURE_NULL_MR, (struct ibv_pd *pd), (pd))
OPTIONAL(int, resize_cq, VB_FEATURE_RESIZE_CQ, EOPNOTSUPP,
	 (struct ibv_cq *cq, int entries), (cq, entries))
OPTIONAL(int, attach_mcast, VB_FEATURE_MULTICAST, EOPNOTSUPP,
	 (struct ibv_qp *qp, const union ibv_gid *gid), (qp, gid))
/* clang-format on */

static void reduce(void)
{
	reduced = *device;
	reduced.query_device = query_device;
	reduced.reg_mr = reg_mr;
	reduced.rereg_mr = rereg_mr;
	reduced.create_qp = create_qp;
	reduced.create_srq = create_srq;
	reduced.create_cq = create_cq;
	reduced.alloc_mw = alloc_mw;
	reduced.alloc_dm = alloc_dm;
	reduced.open_xrcd = open_xrcd;
	reduced.create_wq = create_wq;
	reduced.alloc_td = alloc_td;
	reduced.alloc_parent_domain = alloc_parent_domain;
	reduced.alloc_null_mr = alloc_null_mr;
	reduced.resize_cq = resize_cq;
	reduced.attach_mcast = attach_mcast;
}

const struct vb_ops *vb_features_apply(const struct vb_ops *full)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (vb_limits.features == vb_default_limits.features &&
	    vb_limits.region_bytes == vb_default_limits.region_bytes)
		return full;
	device = full;
	pthread_once(&once, reduce);
	return &reduced;
}
