/* Adds up a process's traffic counters. */
#include "fabric/traffic.h"

const char *const vb_traffic_names[VB_TRAFFIC_KINDS] = {
	[VB_TRAFFIC_SEND] = "send",
	[VB_TRAFFIC_WRITE] = "write",
	[VB_TRAFFIC_READ] = "read",
	[VB_TRAFFIC_ATOMIC] = "atomic",
};

const char *const vb_drop_names[VB_DROPS] = {
	[VB_DROP_MALFORMED] = "malformed",
	[VB_DROP_BAD_ICRC] = "bad_icrc",
	[VB_DROP_MISADDRESSED] = "misaddressed",
	[VB_DROP_DUPLICATE] = "duplicate",
	[VB_DROP_OUT_OF_SEQUENCE] = "out_of_sequence",
	[VB_DROP_REFUSED] = "refused",
};

struct vb_traffic_total vb_traffic_of(vb_pid id, enum vb_traffic_kind kind)
{
	struct vb_traffic_total total = { 0 };
	uint32_t count = atomic_load(&vb_fabric->guard_count);

	for (struct vb_guard *guard = vb_fabric->guards; count--; guard++) {
		if (atomic_load(&guard->owner) != id)
			continue;
		total.requests += atomic_load(&guard->traffic[kind].requests);
		total.bytes += atomic_load(&guard->traffic[kind].bytes);
	}
	return total;
}
