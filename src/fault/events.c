/* Has the providers make a rule's event happen to the devices that it names. */
#include "fault/events.h"

#include "base/provider.h"

static const struct effect {
	enum vb_device_event event;
	bool lasts; /* a process that starts afterwards finds the device changed */
	const char *description;
} effects[VB_FAULT_KINDS] = {
	[VB_FAULT_PORT_DOWN] = { VB_DEVICE_PORT_DOWN, true, "its port is down" },
	[VB_FAULT_PORT_UP] = { VB_DEVICE_PORT_UP, true, "its port is up" },
	[VB_FAULT_GID_CHANGE] = { VB_DEVICE_GID_CHANGE, true, "its GID table has changed" },
	[VB_FAULT_CQ_OVERRUN] = { VB_DEVICE_CQ_OVERRUN, false, "a CQ has overrun" },
	[VB_FAULT_DEVICE_FATAL] = { VB_DEVICE_FATAL, false, "it has had a fatal error" },
};

static void apply_event(struct vb_fault *fault, struct vb_device *device, bool is_past)
{
	const struct vb_insight *insight = device->provider->insight;
	const struct effect *effect = &effects[fault->rule.kind];

	if (!insight || !insight->cause_event || (is_past && !effect->lasts))
		return;
	if (insight->cause_event(device, effect->event, fault->qpn, !is_past) && !is_past)
		vb_fault_announce(fault, "%s: %s", device->verbs.name, effect->description);
}

void vb_fault_event_happen(struct vb_fault *fault, bool is_past)
{
	const struct vb_provider *provider;
	int number = 0;

	for (size_t i = 0; (provider = vb_provider_at(i)); i++) {
		struct vb_device *devices;
		int count = provider->list_devices(&devices);

		for (int index = 0; index < count; index++, number++) {
			if (fault->device == VB_ANY || fault->device == number)
				apply_event(fault, &devices[index], is_past);
		}
	}
}
