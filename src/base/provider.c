/* The providers that have registered, and how their devices are numbered. */
#include "base/provider.h"

static const struct vb_provider *_Atomic providers[8];

int verbena_register_provider(const struct vb_provider *provider)
{
	for (size_t i = 0; i < VB_COUNT(providers); i++) {
		const struct vb_provider *held = NULL;

		if (atomic_compare_exchange_strong(&providers[i], &held, provider))
			return 0;
		if (held == provider)
			return EEXIST;
	}
	return ENOSPC;
}

const struct vb_provider *vb_provider_at(size_t index)
{
	return index < VB_COUNT(providers) ? providers[index] : NULL;
}

int vb_device_number(const struct vb_device *device)
{
	const struct vb_provider *provider;
	int first = 0;

	for (size_t i = 0; (provider = vb_provider_at(i)); i++) {
		struct vb_device *devices;
		int count = provider->list_devices(&devices);

		if (count >= 0 && provider == device->provider)
			return first + (int)(device - devices);
		first += VB_MAX(count, 0);
	}
	return -1;
}
