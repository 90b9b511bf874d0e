/* Protection domains and memory regions. */
#include "verbs/verbs.h"

VB_EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = vb_ops(context)->alloc_pd(context);

	if (pd)
		pd->context = context;
	return pd;
}

VB_EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return vb_report(vb_ops(pd->context)->dealloc_pd(pd));
}

static struct ibv_mr *finish_mr(struct ibv_mr *mr, struct ibv_pd *pd, void *address, size_t length)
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
	/* The optional flags are hints, which a device may ignore. */
	access &= ~(unsigned)IBV_ACCESS_OPTIONAL_RANGE;
	return finish_mr(vb_ops(pd->context)->reg_mr(pd, addr, length, iova, access), pd, addr,
			 length);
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
	return vb_report(vb_ops(mr->context)->dereg_mr(mr));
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
