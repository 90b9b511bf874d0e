/* Loses, delays or corrupts a CM message, as its path and the fault rules decide. */
#include "link/message_faults.h"

#include "base/clock.h"
#include "base/faults.h"

/* Where the private data that a program is shown starts, or 0 if it is shown none. */
static size_t private_data_of(const struct vb_mad *mad)
{
	switch (vb_mad_get(mad, VB_MAD_KIND)) {
	case VB_MAD_REQ:
		return VB_REQ_IP_HEADER + sizeof(struct vb_ip_header);
	case VB_MAD_SIDR_REQ:
		return VB_SIDR_REQ_IP_HEADER + sizeof(struct vb_ip_header);
	case VB_MAD_REP:
		return VB_REP_PRIVATE;
	case VB_MAD_REJ:
		return VB_REJ_PRIVATE;
	case VB_MAD_SIDR_REP:
		return VB_SIDR_REP_PRIVATE;
	default:
		return 0;
	}
}

uint64_t vb_message_suffer(struct vb_mad *mad, const struct vb_cm_peer *peer,
			   const struct vb_way *way)
{
	size_t start = private_data_of(mad);
	/*
	 * A message does not say how much of that is in use, so only the first byte is sure to be.
	 */
	const struct vb_fault_target target = {
		.device = (int)vb_device_of(vb_management_port(peer))->key.index,
		.opcode = VB_FAULT_OPCODE_CM,
		.peer = peer->gid,
		.payload = start != 0,
		.loss_per_million = way->conditions.loss_per_million
	};
	struct vb_fault_decision decision = { 0 };

	if (way->conditions.is_cut)
		return VB_NEVER;
	if (!vb_faults_are_on())
		return 0;
	if (vb_fault_hooks->loses_packet(&target))
		return VB_NEVER;
	vb_fault_hooks->decide(&target, &decision);
	if (decision.corruption) {
		mad->bytes[start] ^= 1U << decision.flipped_bit;
		vb_fault_hooks->announce_corruption(&target, &decision);
	}
	return way->conditions.latency + decision.delay + decision.lateness;
}
