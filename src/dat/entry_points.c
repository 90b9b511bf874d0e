/* The library's entry points: it registers its table of calls with libdat2 under each IA name. */
#include <string.h>

#include "dat/lock.h"
#include "dat/provider.h"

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

VB_EXPORT void dat_provider_init(const DAT_PROVIDER_INFO *info, const char *parameters)
{
	VB_LOCKED;
	struct vb_provider *provider = vb_provider_named(info->ia_name);
	const char *place = parameters ? parameters + strspn(parameters, " \t") : "";

	if (!provider && !(provider = vb_provider_add(info->ia_name, &calls)))
		return;
	snprintf(provider->place, sizeof(provider->place), "%.*s", (int)strcspn(place, " \t"),
		 place);
	dat_registry_add_provider(&provider->calls, info);
}

VB_EXPORT void dat_provider_fini(const DAT_PROVIDER_INFO *info)
{
	VB_LOCKED;
	struct vb_provider *provider = vb_provider_named(info->ia_name);

	if (provider)
		dat_registry_remove_provider(&provider->calls, info);
}
