/* The library's entry points: it registers its table of calls with libdat2 under each IA name. */
#include "dat/provider.h"

#include <stdlib.h>
#include <string.h>

#include "dat/ia.h"

static struct vb_provider *providers;

static DAT_RETURN not_implemented(void)
{
	return VB_ERROR(DAT_NOT_IMPLEMENTED, DAT_NO_SUBTYPE);
}

#define PROVIDED(name, type) .name##_func = vb_dat_##name,
#define ABSENT(name) \
	.name##_func = (__typeof__(((DAT_PROVIDER *)0)->name##_func))(void (*)(void))not_implemented

/* libdat2 exports none of the absent calls. */
static const DAT_PROVIDER calls = { ABSENT(csp_create),
				    ABSENT(csp_query),
				    ABSENT(csp_free),
				    ABSENT(ep_common_connect),
				    ABSENT(rmr_create_for_ep),
				    ABSENT(ep_post_send_with_invalidate),
				    ABSENT(ep_post_rdma_read_to_rmr),
				    ABSENT(cno_fd_create),
				    ABSENT(cno_trigger),
				    ABSENT(ia_ha_related),
				    VB_DAT_CALLS(PROVIDED) };

static struct vb_provider *find_provider(const char *name)
{
	struct vb_provider *provider = providers;

	while (provider && strcmp(provider->name, name) != 0)
		provider = provider->next;
	return provider;
}

DAT_RETURN vb_dat_ia_open(DAT_NAME_PTR name, DAT_COUNT async_length, DAT_EVD_HANDLE *async_evd,
			  DAT_IA_HANDLE *handle)
{
	VB_LOCKED;
	const struct vb_provider *provider = find_provider(name);

	if (!provider)
		return VB_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
	return vb_ia_open(provider, async_length, async_evd, handle);
}

static struct vb_provider *add_provider(const char *name)
{
	struct vb_provider *provider = calloc(1, sizeof(*provider));

	if (!provider)
		return NULL;
	snprintf(provider->name, sizeof(provider->name), "%s", name);
	provider->calls = calls;
	provider->calls.device_name = provider->name;
	provider->next = providers;
	providers = provider;
	return provider;
}

VB_EXPORT void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *parameters)
{
	VB_LOCKED;
	struct vb_provider *provider = find_provider(info->ia_name);
	const char *place = parameters ? parameters + strspn(parameters, " \t") : "";

	if (!provider && !(provider = add_provider(info->ia_name)))
		return;
	snprintf(provider->place, sizeof(provider->place), "%.*s", (int)strcspn(place, " \t"),
		 place);
	dat_registry_add_provider(&provider->calls, info);
}

VB_EXPORT void dat_provider_fini(const DAT_PROVIDER_INFO *info)
{
	VB_LOCKED;
	struct vb_provider *provider = find_provider(info->ia_name);

	if (provider)
		dat_registry_remove_provider(&provider->calls, info);
}
