#include "fault/events.h"

#include "fabric/settings.h"
#include "provider/device/condition.h"

/* Returns what it has done to the device, or NULL for nothing. */
static const char *apply_event(const struct vb_fault *fault, unsigned device, bool is_past)
{
	switch (fault->rule.kind) {
	case VB_FAULT_PORT_DOWN:
		return vb_condition_set_port(device, false, !is_past) ? "its port is down" : NULL;
	case VB_FAULT_PORT_UP:
		return vb_condition_set_port(device, true, !is_past) ? "its port is up" : NULL;
	case VB_FAULT_GID_CHANGE:
		vb_condition_move_gids(device, !is_past);
		return "its GID table has changed";
	case VB_FAULT_CQ_OVERRUN:
		return !is_past && vb_condition_overrun(device, fault->qpn) ? "a CQ has overrun"
									    : NULL;
	default:
		return !is_past && vb_condition_kill(device) ? "it has had a fatal error" : NULL;
	}
}

void vb_fault_event_happen(struct vb_fault *fault, bool is_past)
{
	for (unsigned device = 0; device < vb_settings()->devices; device++) {
		const char *deed = fault->device == VB_ANY || fault->device == (int)device
					   ? apply_event(fault, device, is_past)
					   : NULL;

		if (deed && !is_past)
			vb_fault_announce(fault, "verbena%u: %s", device, deed);
	}
}
