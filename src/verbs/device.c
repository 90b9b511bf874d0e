/* Listing, opening, importing and closing devices. */
#include <stdlib.h>

#include "devtools/layer.h"
#include "fault/layer.h"
#include "provider/software.h"
#include "verbs/verbs.h"

static struct vb_device *device_of(struct ibv_device *device)
{
	return vb_container_of(device, struct vb_device, verbs);
}

VB_EXPORT struct ibv_device **ibv_get_device_list(int *num_devices)
{
	VB_NO_CANCELLATION;
	struct vb_device *devices = NULL;
	int count = vb_fault_call(VB_CALL_ibv_get_device_list, NULL)
			    ? -1
			    : vb_software_provider.list_devices(&devices);
	struct ibv_device **list =
		count < 0 ? NULL : calloc((size_t)count + 1, sizeof(struct ibv_device *));

	if (num_devices)
		*num_devices = list ? count : 0;
	for (int i = 0; list && i < count; i++)
		list[i] = &devices[i].verbs;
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

/* The kernel has no index for it, and UCX would ask RDMA netlink about any that we gave. */
VB_EXPORT int ibv_get_device_index(struct ibv_device *device VB_UNUSED)
{
	return -1;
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

	const struct vb_ops *below = vb_fault_layer(opened, vb_devtools_layer(opened->ops));

	opened->ops = vb_check_layer(opened, below);
	if (!opened->ops) {
		opened->ops = below;
		below->close_context(context);
		return vb_null(ENOMEM);
	}
	fill_tables(&opened->verbs, opened->ops);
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

	struct vb_device *device = NULL;
	struct vb_context *context = vb_software_provider.import_context(cmd_fd, &device);

	return finish_opening(context, device);
}

VB_EXPORT int ibv_close_device(struct ibv_context *context)
{
	VB_NO_CANCELLATION;
	int err = vb_admit(VB_CALL_ibv_close_device, context, context);

	if (!err)
		vb_ops(context)->close_context(context);
	return vb_minus_one_on_error(err);
}
