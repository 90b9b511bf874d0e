/* The default limits, and what follows from a process's own. */
#include "provider/device/limits.h"

#include "transport/operation.h"

struct vb_limits vb_limits;
struct vb_model vb_model;

/* The id is from the locally administered range, so that no program takes us for a real card. */
const struct vb_model vb_default_model = { .name = "verbena", .vendor_id = 0x025642, .ports = 1 };

const struct vb_limits vb_default_limits = {
	.objects = {
		[VB_KIND_PD] = 1 << 16,
		[VB_KIND_MR] = 1 << 18,
		[VB_KIND_CQ] = 1 << 16,
		[VB_KIND_QP] = 1 << 16,
		[VB_KIND_SRQ] = 1 << 16,
		[VB_KIND_AH] = 1 << 20,
		[VB_KIND_MEMBERSHIP] = 1 << 12,
		[VB_KIND_MW] = 1 << 18,
		[VB_KIND_DM] = 1 << 12,
		[VB_KIND_XRCD] = 1 << 12,
		[VB_KIND_FLOW] = 1 << 12,
		[VB_KIND_INDIRECTION] = 1 << 12,
	},
	.queue_depth = 1 << 15,
	.sges = VB_MAX_SGE,
	.srq_depth = 1 << 15,
	.srq_sges = VB_MAX_SGE,
	.inline_bytes = 512,
	.cq_entries = (1 << 20) - 1,
	.reads_in_flight = 16,
	.comp_vectors = 4,
	.device_memory = 256 << 10,
	.tags = 1 << 14,
	.mtu = IBV_MTU_4096,
	.region_bytes = UINT64_MAX,
	.features = (1U << VB_FEATURE_MEMLOCK) - 1,
};

enum ibv_mtu vb_active_mtu(const struct vb_port_key *port)
{
	return VB_MIN((enum ibv_mtu)port->active_mtu, vb_limits.mtu);
}

bool vb_has_opcode(unsigned opcode)
{
	const struct vb_operation *operation = &vb_operations[opcode];

	if (operation->action == VB_ACTION_ATOMIC || operation->action == VB_ACTION_ATOMIC_WRITE)
		return vb_has(VB_FEATURE_ATOMICS);
	return !(operation->is_local || operation->invalidates) || vb_has(VB_FEATURE_WINDOWS);
}
