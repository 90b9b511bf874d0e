/* The list of IA names under which libdat2 has loaded this library. */
#include "dat/provider.h"

#include <stdlib.h>
#include <string.h>

static struct vb_provider *providers;

struct vb_provider *vb_provider_named(const char *name)
{
	struct vb_provider *provider = providers;

	while (provider && strcmp(provider->name, name) != 0)
		provider = provider->next;
	return provider;
}

struct vb_provider *vb_provider_add(const char *name, const DAT_PROVIDER *calls)
{
	struct vb_provider *provider = calloc(1, sizeof(*provider));

	if (!provider)
		return NULL;
	snprintf(provider->name, sizeof(provider->name), "%s", name);
	provider->calls = *calls;
	provider->calls.device_name = provider->name;
	provider->next = providers;
	providers = provider;
	return provider;
}
