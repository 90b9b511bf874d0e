/* Refuses what is above the profile's limits, before the device hears of it. */
#include "real/limits.h"

#include <pthread.h>

#include "base/explain.h"
#include "provider/device/profile.h"
#include "real/context.h"

static const struct {
	enum vb_kind kind;
	const char *key;
} counted[VB_LIMITED_KINDS] = {
	[VB_LIMITED_PD] = { VB_KIND_PD, "max_pd" },    [VB_LIMITED_MR] = { VB_KIND_MR, "max_mr" },
	[VB_LIMITED_CQ] = { VB_KIND_CQ, "max_cq" },    [VB_LIMITED_QP] = { VB_KIND_QP, "max_qp" },
	[VB_LIMITED_SRQ] = { VB_KIND_SRQ, "max_srq" }, [VB_LIMITED_AH] = { VB_KIND_AH, "max_ah" },
};

static struct vb_profile profile;
static struct vb_error load_error;

/* What the profile leaves at the software device's default is the real device's to decide. */
#define LIMIT(member) \
	(profile.limits.member == vb_default_limits.member ? UINT64_MAX : profile.limits.member)

static void load(void)
{
	vb_profile_load(vb_settings(), &profile, &load_error);
}

bool vb_real_limits_load(struct vb_error *error)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	if (load_error.code)
		*error = load_error;
	return !load_error.code;
}

static void lower(int *value, uint64_t limit)
{
	if (*value > 0 && (uint64_t)*value > limit)
		*value = (int)limit;
}

void vb_real_limits_lower(struct ibv_device_attr *attr)
{
	lower(&attr->max_pd, LIMIT(objects[VB_KIND_PD]));
	lower(&attr->max_mr, LIMIT(objects[VB_KIND_MR]));
	lower(&attr->max_cq, LIMIT(objects[VB_KIND_CQ]));
	lower(&attr->max_qp, LIMIT(objects[VB_KIND_QP]));
	lower(&attr->max_srq, LIMIT(objects[VB_KIND_SRQ]));
	lower(&attr->max_ah, LIMIT(objects[VB_KIND_AH]));
	lower(&attr->max_qp_wr, LIMIT(queue_depth));
	lower(&attr->max_srq_wr, LIMIT(srq_depth));
	lower(&attr->max_sge, LIMIT(sges));
	lower(&attr->max_sge_rd, LIMIT(sges));
	lower(&attr->max_srq_sge, LIMIT(srq_sges));
	lower(&attr->max_cqe, LIMIT(cq_entries));
	lower(&attr->max_qp_rd_atom, LIMIT(reads_in_flight));
	lower(&attr->max_qp_init_rd_atom, LIMIT(reads_in_flight));
	attr->max_mr_size = VB_MIN(attr->max_mr_size, LIMIT(region_bytes));
}

static const struct vb_ops *below(struct ibv_context *context)
{
	return vb_below(context, VB_LAYER_LIMITS);
}

/* An object that was made behind our back is destroyed without having been counted. */
static void give_back(struct ibv_context *context, enum vb_limited_kind kind)
{
	atomic_uint *count = &vb_real_context_find(context)->counts[kind];
	unsigned seen = *count;

	while (seen && !atomic_compare_exchange_weak(count, &seen, seen - 1))
		continue;
}

static bool take(struct ibv_context *context, enum vb_limited_kind kind)
{
	uint64_t limit = LIMIT(objects[counted[kind].kind]);

	if (vb_real_context_find(context)->counts[kind]++ < limit)
		return true;
	give_back(context, kind);
	errno = vb_refuse(ENOMEM, "the context has reached the profile's %s, %" PRIu64,
			  counted[kind].key, limit);
	return false;
}

static void *keep(struct ibv_context *context, enum vb_limited_kind kind, void *object)
{
	if (!object)
		give_back(context, kind);
	return object;
}

#define COUNTED(context, kind, call) (take(context, kind) ? keep(context, kind, call) : NULL)

#define DESTROYER(op, type, kind)                              \
	static int op(struct type *object)                     \
	{                                                      \
		struct ibv_context *context = object->context; \
		int err = below(context)->op(object);          \
                                                               \
		if (!err)                                      \
			give_back(context, kind);              \
		return err;                                    \
	}

DESTROYER(dealloc_pd, ibv_pd, VB_LIMITED_PD)
DESTROYER(dereg_mr, ibv_mr, VB_LIMITED_MR)
DESTROYER(destroy_cq, ibv_cq, VB_LIMITED_CQ)
DESTROYER(destroy_qp, ibv_qp, VB_LIMITED_QP)
DESTROYER(destroy_srq, ibv_srq, VB_LIMITED_SRQ)
DESTROYER(destroy_ah, ibv_ah, VB_LIMITED_AH)

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
	return COUNTED(context, VB_LIMITED_PD, below(context)->alloc_pd(context));
}

static struct ibv_ah *create_ah(struct ibv_pd *pd, const struct ibv_ah_attr *attr)
{
	return COUNTED(pd->context, VB_LIMITED_AH, below(pd->context)->create_ah(pd, attr));
}

static bool is_too_long(size_t length)
{
	return vb_exceeds("length", length, "the profile's max_mr_size", LIMIT(region_bytes));
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			     unsigned access)
{
	if (is_too_long(length))
		return vb_null(EINVAL);
	return COUNTED(pd->context, VB_LIMITED_MR,
		       below(pd->context)->reg_mr(pd, address, length, iova, access));
}

static int rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
		    unsigned access)
{
	return (flags & IBV_REREG_MR_CHANGE_TRANSLATION) && is_too_long(length)
		       ? EINVAL
		       : below(mr->context)->rereg_mr(mr, flags, pd, address, length, access);
}

static bool has_too_many_entries(uint32_t entries)
{
	return vb_exceeds("cqe", entries, "the profile's max_cqe", LIMIT(cq_entries));
}

static struct ibv_cq_ex *create_cq(struct ibv_context *context,
				   const struct ibv_cq_init_attr_ex *attr)
{
	if (has_too_many_entries(attr->cqe))
		return vb_null(EINVAL);
	return COUNTED(context, VB_LIMITED_CQ, below(context)->create_cq(context, attr));
}

static int resize_cq(struct ibv_cq *cq, int entries)
{
	return has_too_many_entries((uint32_t)entries) ? (errno = EINVAL)
						       : below(cq->context)->resize_cq(cq, entries);
}

static bool is_too_large(uint32_t depth, uint32_t sges)
{
	return vb_exceeds("a queue's depth of", depth, "the profile's max_qp_wr",
			  LIMIT(queue_depth)) ||
	       vb_exceeds("an SGE count of", sges, "the profile's max_sge", LIMIT(sges));
}

static struct ibv_srq *create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr)
{
	if (vb_exceeds("max_wr", attr->attr.max_wr, "the profile's max_srq_wr", LIMIT(srq_depth)) ||
	    vb_exceeds("max_sge", attr->attr.max_sge, "the profile's max_srq_sge", LIMIT(srq_sges)))
		return vb_null(EINVAL);
	return COUNTED(context, VB_LIMITED_SRQ, below(context)->create_srq(context, attr));
}

static struct ibv_qp *create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
{
	const struct ibv_qp_cap *cap = &attr->cap;

	if (is_too_large(cap->max_send_wr, cap->max_send_sge) ||
	    (!attr->srq && is_too_large(cap->max_recv_wr, cap->max_recv_sge)) ||
	    vb_exceeds("max_inline_data", cap->max_inline_data, "the profile's",
		       LIMIT(inline_bytes)))
		return vb_null(EINVAL);
	return COUNTED(context, VB_LIMITED_QP, below(context)->create_qp(context, attr));
}

static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	static const char limit[] = "the profile's max_qp_rd_atom";

	if (((mask & IBV_QP_MAX_QP_RD_ATOMIC) &&
	     vb_exceeds("max_rd_atomic", attr->max_rd_atomic, limit, LIMIT(reads_in_flight))) ||
	    ((mask & IBV_QP_MAX_DEST_RD_ATOMIC) &&
	     vb_exceeds("max_dest_rd_atomic", attr->max_dest_rd_atomic, limit,
			LIMIT(reads_in_flight))))
		return errno = EINVAL;
	return below(qp->context)->modify_qp(qp, attr, mask);
}

int vb_real_limits_attach(struct ibv_context *context, struct vb_ops *ops)
{
	if (!*vb_settings()->profile)
		return 0;
	for (enum vb_limited_kind kind = 0; kind < VB_LIMITED_KINDS; kind++)
		vb_real_context_find(context)->counts[kind] = 0;
	ops->alloc_pd = alloc_pd;
	ops->dealloc_pd = dealloc_pd;
	ops->reg_mr = reg_mr;
	ops->rereg_mr = rereg_mr;
	ops->dereg_mr = dereg_mr;
	ops->create_cq = create_cq;
	ops->resize_cq = resize_cq;
	ops->destroy_cq = destroy_cq;
	ops->create_srq = create_srq;
	ops->destroy_srq = destroy_srq;
	ops->create_qp = create_qp;
	ops->modify_qp = modify_qp;
	ops->destroy_qp = destroy_qp;
	ops->create_ah = create_ah;
	ops->destroy_ah = destroy_ah;
	return 0;
}
