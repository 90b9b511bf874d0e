/* Prefetching the pages of on-demand regions. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/explain.h"
#include "provider/control/mr.h"
#include "provider/control/pd.h"
#include "transport/access.h"

static int fault_in(uintptr_t address, size_t length, enum ibv_advise_mr_advice advice)
{
	uintptr_t start = address & ~((uintptr_t)getpagesize() - 1);
	int how = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE ? MADV_POPULATE_WRITE
								: MADV_POPULATE_READ;

	if (!syscall(SYS_madvise, start, address + length - start, how))
		return 0;
	/* A kernel too old to populate leaves the pages to be faulted in on first use. */
	return errno == EINVAL && syscall(SYS_madvise, 0, 0, how)
		       ? 0
		       : vb_refuse(EFAULT, "the range is not all mapped");
}

static int prefetch(const struct vb_accessor *who, const struct ibv_sge *range,
		    enum ibv_advise_mr_advice advice, bool report_faults)
{
	const struct vb_key_record *record = vb_key_find(who->guard, who->arena, range->lkey);

	if (!record || !(record->access & VB_ACCESS_LOCAL))
		return vb_refuse(ENOENT, "lkey %#x names no MR", range->lkey);
	if (!(record->access & IBV_ACCESS_ON_DEMAND))
		return vb_refuse(EINVAL, "the MR of lkey %#x is not on demand", range->lkey);
	if (record->pd != who->pd || (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE &&
				      !(record->access & IBV_ACCESS_LOCAL_WRITE)))
		return vb_refuse(EPERM, "the MR of lkey %#x is in another PD, or lacks LOCAL_WRITE",
				 range->lkey);
	if (!vb_key_covers(record, range->addr, range->length))
		return vb_refuse(EFAULT, "the MR of lkey %#x does not cover the range",
				 range->lkey);

	const struct vb_region *region = vb_arena_at(who->arena, record->memory);

	/* The device sees whatever the CPU has mapped, which is all that NO_FAULT asks for. */
	if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT || region->owner != vb_self)
		return 0;

	int err = fault_in(region->address + (range->addr - record->iova), range->length, advice);

	return report_faults ? err : 0;
}

int vb_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		 struct ibv_sge *ranges, uint32_t count)
{
	const struct vb_accessor who = { .guard = vb_guard_get(),
					 .arena = vb_arena_of(pd->context),
					 .pd = vb_soft_pd(pd)->proxy.handle.number };
	int err = who.guard ? 0 : ENOMEM;

	if ((unsigned)advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return vb_refuse(EOPNOTSUPP, "there is no advice %d", advice);
	if (!count || (flags & ~(uint32_t)IBV_ADVISE_MR_FLAG_FLUSH))
		return vb_refuse(EINVAL, "it takes at least one range, and no flag but FLUSH");
	for (uint32_t i = 0; !err && i < count; i++) {
		err = prefetch(&who, &ranges[i], advice, flags & IBV_ADVISE_MR_FLAG_FLUSH);
		vb_guard_drop_all(who.guard);
	}
	return err;
}
