/* Memory regions, windows and device memory. */
#include "verbs/verbs.h"

/* The optional flags are hints, which a device may ignore. We know of only one. */
static unsigned without_hints(unsigned access)
{
	return access & (~(unsigned)IBV_ACCESS_OPTIONAL_RANGE | IBV_ACCESS_RELAXED_ORDERING);
}

struct ibv_mr *vb_finish_mr(struct ibv_mr *mr, struct ibv_pd *pd, void *address, size_t length)
{
	if (mr) {
		mr->context = pd->context;
		mr->pd = pd;
		mr->addr = address;
		mr->length = length;
	}
	return mr;
}

VB_EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length,
					  uint64_t iova, unsigned int access)
{
	VB_NO_CANCELLATION;

	return vb_finish_mr(
		vb_ops(pd->context)->reg_mr(pd, addr, length, iova, without_hints(access)), pd,
		addr, length);
}

VB_EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length,
					 uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned)access);
}

VB_EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

VB_EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	VB_NO_CANCELLATION;

	return vb_set_errno(vb_ops(mr->context)->dereg_mr(mr));
}

static bool is_valid_change(const struct ibv_mr *mr, int flags, const struct ibv_pd *pd,
			    const void *address, size_t length, int access)
{
	/* A region with no address is imported, null, implicit or in device memory. */
	return mr->addr && flags && !(flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) &&
	       (!(flags & IBV_REREG_MR_CHANGE_TRANSLATION) || (address && length)) &&
	       (!(flags & IBV_REREG_MR_CHANGE_PD) || (pd && pd->context == mr->context)) &&
	       ((flags & IBV_REREG_MR_CHANGE_ACCESS) || !access);
}

VB_EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr,
			   size_t length, int access)
{
	VB_NO_CANCELLATION;

	if (!is_valid_change(mr, flags, pd, addr, length, access)) {
		vb_check_refuse("ibv_rereg_mr", EINVAL,
				"flags and arguments disagree, or the MR has no address");
		return IBV_REREG_MR_ERR_INPUT;
	}
	if (vb_set_errno(vb_ops(mr->context)
				 ->rereg_mr(mr, flags, pd, addr, length,
					    without_hints((unsigned)access))))
		return IBV_REREG_MR_ERR_CMD;
	if (flags & IBV_REREG_MR_CHANGE_PD)
		mr->pd = pd;
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
		mr->addr = addr;
		mr->length = length;
	}
	return 0;
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	VB_NO_CANCELLATION;

	return vb_finish_mr(vb_ops(pd->context)->alloc_null_mr(pd), pd, NULL, SIZE_MAX);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	VB_NO_CANCELLATION;
	struct ibv_mw *mw =
		type == IBV_MW_TYPE_1 || type == IBV_MW_TYPE_2
			? vb_ops(pd->context)->alloc_mw(pd, type)
			: vb_check_refuse_null("ibv_alloc_mw", EINVAL, "type must be 1 or 2");

	if (mw) {
		mw->context = pd->context;
		mw->pd = pd;
		mw->type = type;
	}
	return mw;
}

struct ibv_dm *vb_finish_dm(struct ibv_dm *dm, struct ibv_context *context)
{
	if (dm)
		dm->context = context;
	return dm;
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	VB_NO_CANCELLATION;

	return attr->comp_mask
		       ? vb_check_refuse_null("ibv_alloc_dm", EOPNOTSUPP, "comp_mask must be 0")
		       : vb_finish_dm(vb_ops(context)->alloc_dm(context, attr), context);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset,
				size_t length, unsigned access)
{
	VB_NO_CANCELLATION;

	if (dm->context != pd->context)
		return vb_check_refuse_null("ibv_reg_dm_mr", EINVAL,
					    "the DM and the PD belong to different contexts");
	return vb_finish_mr(
		vb_ops(pd->context)->reg_dm_mr(pd, dm, offset, length, without_hints(access)), pd,
		NULL, length);
}

void vb_install_memory_verbs(struct verbs_context *verbs, const struct vb_ops *ops)
{
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.bind_mw = ops->bind_mw;
	verbs->context.ops.dealloc_mw = ops->dealloc_mw;
	verbs->alloc_null_mr = alloc_null_mr;
	verbs->advise_mr = ops->advise_mr;
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = ops->free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
}

/* A fork never disturbs registered memory, so there is nothing to prepare. */
VB_EXPORT int ibv_fork_init(void)
{
	return 0;
}

VB_EXPORT enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

VB_EXPORT int ibv_dontfork_range(void *base VB_UNUSED, size_t size VB_UNUSED)
{
	return 0;
}

VB_EXPORT int ibv_dofork_range(void *base VB_UNUSED, size_t size VB_UNUSED)
{
	return 0;
}
