/* Listing, opening, importing and closing devices. */
#include <stdlib.h>

#include "base/layer.h"
#include "devtools/layer.h"
#include "fault/layer.h"
#include "hostile/layer.h"
#include "trace/layer.h"
#include "verbs/verbs.h"

static vb_layer_attach *const layers[VB_LAYERS] = {
	[VB_LAYER_CHECK] = vb_check_attach,	  [VB_LAYER_TRACE] = vb_trace_attach,
	[VB_LAYER_FAULT] = vb_fault_attach,	  [VB_LAYER_HOSTILE] = vb_hostile_attach,
	[VB_LAYER_DEVTOOLS] = vb_devtools_attach,
};

static struct vb_device *device_of(struct ibv_device *device)
{
	return vb_container_of(device, struct vb_device, verbs);
}

/* Adds a provider's devices to a list that ends in NULL. On failure it frees the list. */
static struct ibv_device **append_devices(struct ibv_device **list, int *count,
					  const struct vb_provider *provider)
{
	struct vb_device *devices = NULL;
	int added = provider->list_devices(&devices);
	struct ibv_device **longer =
		added < 0 ? NULL
			  : (struct ibv_device **)reallocarray((void *)list,
							       (size_t)*count + (size_t)added + 1,
							       sizeof(struct ibv_device *));

	if (!longer) {
		free((void *)list);
		return NULL;
	}
	for (int i = 0; i < added; i++)
		longer[(*count)++] = &devices[i].verbs;
	longer[*count] = NULL;
	return longer;
}

VB_EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	VB_NO_CANCELLATION;
	struct ibv_device **list = vb_fault_call(VB_CALL_ibv_get_device_list, NULL)
					   ? NULL
					   : calloc(1, sizeof(struct ibv_device *));
	int count = 0;

	for (size_t i = 0; list && vb_provider_at(i); i++)
		list = append_devices(list, &count, vb_provider_at(i));
	if (num_devices)
		*num_devices = list ? count : 0;
	return list;
}

VB_EXPORT void ibv_free_device_list(struct ibv_device **list)
{
	free(list);
}

VB_EXPORT const char *ibv_get_device_name(struct ibv_device *device)
{
	return device->name;
}

VB_EXPORT __be64 ibv_get_device_guid(struct ibv_device *device)
{
	return device_of(device)->guid;
}

/* UCX asks RDMA netlink about this index, and netlink knows only the first provider's devices. */
VB_EXPORT int ibv_get_device_index(struct ibv_device *device)
{
	const struct vb_device *ours = device_of(device);

	return ours->provider == vb_provider_at(0) ? vb_device_number(ours) : -1;
}

static void fill_tables(struct verbs_context *verbs, const struct vb_ops *ops)
{
	verbs->sz = sizeof(*verbs);
	vb_install_query_verbs(verbs);
	vb_install_domain_verbs(verbs);
	vb_install_memory_verbs(verbs, ops);
	vb_install_cq_verbs(verbs, ops);
	vb_install_srq_verbs(verbs, ops);
	vb_install_qp_verbs(verbs, ops);
	vb_install_ethernet_verbs(verbs);
}

static struct ibv_context *finish_opening(struct vb_context *opened, struct vb_device *device)
{
	if (!opened)
		return NULL;

	struct ibv_context *context = &opened->verbs.context;

	context->device = &device->verbs;
	context->abi_compat = __VERBS_ABI_IS_EXTENDED;
	pthread_mutex_init(&context->mutex, NULL);

	int err = vb_chain_build(opened, device, layers);

	if (err)
		return vb_null(err);
	fill_tables(&opened->verbs, vb_ops(context));
	return context;
}

VB_EXPORT struct ibv_context *ibv_open_device(struct ibv_device *verbs)
{
	VB_NO_CANCELLATION;

	if (!verbs)
		return vb_null(EINVAL);
	if (vb_fault_open(verbs))
		return NULL;

	struct vb_device *device = device_of(verbs);

	return finish_opening(device->provider->open_context(device), device);
}

VB_EXPORT struct ibv_context *ibv_import_device(int cmd_fd)
{
	VB_NO_CANCELLATION;

	if (vb_fault_call(VB_CALL_ibv_import_device, NULL))
		return NULL;

	const struct vb_provider *provider;
	int err = EOPNOTSUPP;

	/* Only a provider can tell whether the descriptor is one of its own. */
	for (size_t i = 0; (provider = vb_provider_at(i)); i++) {
		if (!provider->import_context)
			continue;

		struct vb_device *device = NULL;
		struct vb_context *context = provider->import_context(cmd_fd, &device);

		if (context)
			return finish_opening(context, device);
		if (err == EOPNOTSUPP)
			err = errno;
	}
	return vb_null(err);
}

VB_EXPORT int ibv_close_device(struct ibv_context *context)
{
	VB_NO_CANCELLATION;
	int err = vb_admit(VB_CALL_ibv_close_device, context, context);

	if (!err)
		vb_chain_close(context);
	return vb_minus_one_on_error(err);
}
