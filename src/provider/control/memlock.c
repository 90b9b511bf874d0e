/* Keeps this process's count of pinned bytes. */
#include "provider/control/memlock.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/explain.h"
#include "base/portability.h"
#include "provider/device/limits.h"

enum {
	CQ_ENTRY_BYTES = 64,
	SEND_ENTRY_BYTES = 64,
};

static _Atomic int64_t region_bytes, queue_bytes;
static _Atomic vb_pid counted_for;

static _Atomic int64_t *count_of(const struct vb_memlock *charge)
{
	return charge->is_queue ? &queue_bytes : &region_bytes;
}

static bool is_above(int64_t bytes, rlim_t limit)
{
	return bytes > 0 && (rlim_t)bytes > limit;
}

static int check(const struct vb_memlock *charge)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    !is_above(region_bytes + queue_bytes, limit.rlim_cur))
		return 0;

	int err = vb_has(VB_FEATURE_IPC_LOCK) || verbena_is_capable(CAP_IPC_LOCK)
			  ? 0
			  : vb_unportable_here(ENOMEM,
					       "pinning %" PRIu64
					       " more bytes for this %s would pass "
					       "RLIMIT_MEMLOCK, %ju bytes: raise it with ulimit -l",
					       charge->bytes, charge->is_queue ? "queue" : "region",
					       (uintmax_t)limit.rlim_cur);

	/* The profile's `memlock` binds any user, but only for regions. */
	if (!err && vb_has(VB_FEATURE_MEMLOCK) && !charge->is_queue &&
	    is_above(region_bytes, limit.rlim_cur))
		return vb_refuse(ENOMEM, "%" PRIu64 " more bytes would pass RLIMIT_MEMLOCK",
				 charge->bytes);
	return err;
}

static int take(struct vb_memlock *charge, uint64_t bytes, bool is_queue)
{
	*charge = (struct vb_memlock){ .is_queue = is_queue };
	if (!verbena_portability_matters() && !vb_has(VB_FEATURE_MEMLOCK))
		return 0;
	/* A forked child starts from nothing. */
	if (atomic_exchange(&counted_for, vb_self) != vb_self)
		region_bytes = queue_bytes = 0;
	/* No range that can be mapped is as long as the cap, which keeps the sum in range. */
	charge->bytes = vb_round_up(VB_MIN(bytes, UINT64_C(1) << 57), (uint64_t)getpagesize());
	*count_of(charge) += (int64_t)charge->bytes;

	int err = check(charge);

	if (err) {
		*count_of(charge) -= (int64_t)charge->bytes;
		charge->bytes = 0;
	}
	return err;
}

int vb_memlock_region(struct vb_memlock *charge, uintptr_t address, size_t length)
{
	return take(charge, address % (uintptr_t)getpagesize() + length, false);
}

int vb_memlock_cq(struct vb_memlock *charge, uint32_t entries)
{
	return take(charge, (uint64_t)vb_power_of_two(entries + 1) * CQ_ENTRY_BYTES, true);
}

int vb_memlock_work_queues(struct vb_memlock *charge, const struct ibv_qp_cap *cap)
{
	return take(charge,
		    (uint64_t)cap->max_send_wr * SEND_ENTRY_BYTES +
			    (uint64_t)cap->max_recv_wr * cap->max_recv_sge * sizeof(struct ibv_sge),
		    true);
}

void vb_memlock_return(struct vb_memlock *charge, const struct vb_proxy *proxy)
{
	if (!vb_proxy_is_inherited(proxy))
		*count_of(charge) -= (int64_t)charge->bytes;
	charge->bytes = 0;
}
