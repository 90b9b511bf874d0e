/* Opening and closing an interface adapter. */
#include "dat/ia.h"

#include <fcntl.h>

#include "base/clock.h"
#include "dat/dispatch.h"
#include "dat/evd.h"
#include "dat/link.h"
#include "dat/provider.h"
#include "dat/worker.h"

static void destroy_children(struct vb_ia *ia)
{
	/* Each type comes before those that it uses. */
	static const DAT_HANDLE_TYPE order[] = {
		DAT_HANDLE_TYPE_CR,  DAT_HANDLE_TYPE_RSP, DAT_HANDLE_TYPE_PSP, DAT_HANDLE_TYPE_EP,
		DAT_HANDLE_TYPE_SRQ, DAT_HANDLE_TYPE_RMR, DAT_HANDLE_TYPE_LMR, DAT_HANDLE_TYPE_PZ,
		DAT_HANDLE_TYPE_EVD, DAT_HANDLE_TYPE_CNO,
	};

	ia->async_evd = NULL;
	for (size_t i = 0; i < VB_COUNT(order); i++) {
		for (struct vb_list *node; (node = vb_list_take(&ia->objects[order[i]]));)
			vb_object_destroy(vb_container_of(node, struct vb_object, node));
	}
}

static void release_ia(struct vb_object *object)
{
	struct vb_ia *ia = (struct vb_ia *)object;

	destroy_children(ia);
	vb_links_close(ia, NULL);
	vb_worker_stop(ia);
	if (ia->idle_cq)
		ibv_destroy_cq(ia->idle_cq);
	if (ia->completions)
		ibv_destroy_comp_channel(ia->completions);
	if (ia->verbs)
		ibv_close_device(ia->verbs);
	if (ia->cm)
		rdma_destroy_event_channel(ia->cm);
}

static bool set_nonblocking(int fd)
{
	return !fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
}

static DAT_RETURN open_device(struct vb_ia *ia, const char *place)
{
	ia->cm = rdma_create_event_channel();

	struct rdma_cm_id *id = ia->cm ? vb_address_bind(ia->cm, place) : NULL;

	if (!id)
		return VB_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNREACHABLE);
	vb_address_copy(&ia->address, rdma_get_local_addr(id));
	vb_address_set_port(&ia->address, 0);
	ia->address_chosen = *place;
	ia->port = id->port_num;
	ia->cm_verbs = id->verbs;
	rdma_destroy_id(id);

	bool opened = (ia->verbs = ibv_open_device(ia->cm_verbs->device)) &&
		      !ibv_query_device(ia->verbs, &ia->device) &&
		      !ibv_query_port(ia->verbs, ia->port, &ia->port_attr) &&
		      (ia->completions = ibv_create_comp_channel(ia->verbs)) &&
		      (ia->idle_cq = ibv_create_cq(ia->verbs, 1, NULL, NULL, 0)) &&
		      set_nonblocking(ia->cm->fd) && set_nonblocking(ia->verbs->async_fd) &&
		      set_nonblocking(ia->completions->fd);

	return opened ? DAT_SUCCESS : vb_failure(errno);
}

DAT_RETURN vb_dat_ia_open(DAT_NAME_PTR name, DAT_COUNT async_length, DAT_EVD_HANDLE *async_evd,
			  DAT_IA_HANDLE *handle)
{
	VB_LOCKED;
	const struct vb_provider *provider = vb_provider_named(name);

	if (!provider)
		return VB_ERROR(DAT_PROVIDER_NOT_FOUND, DAT_NAME_NOT_REGISTERED);
	if (async_length < 0)
		return VB_BAD_ARGUMENT(2);
	if (!async_evd || !handle)
		return async_evd ? VB_BAD_ARGUMENT(4) : VB_BAD_ARGUMENT(3);
	/* An EVD belongs to one IA, so there is none to reuse. */
	if (*async_evd && *async_evd != DAT_EVD_ASYNC_EXISTS)
		return VB_BAD_HANDLE(_EVD_ASYNC);

	struct vb_ia *ia = vb_object_create(NULL, DAT_HANDLE_TYPE_IA, sizeof(*ia), release_ia);

	if (!ia)
		return VB_NO_MEMORY;
	vb_object_set_provider(&ia->object, &provider->calls);
	ia->object.ia = ia;
	ia->name = provider->name;
	ia->dispatch = vb_dispatch;
	ia->next_deadline = VB_NEVER;
	vb_list_init(&ia->links);
	for (size_t i = 0; i < VB_COUNT(ia->objects); i++)
		vb_list_init(&ia->objects[i]);

	DAT_RETURN result = open_device(ia, provider->place);

	if (!result)
		result = vb_evd_create(ia, VB_MAX(async_length, 1), DAT_EVD_ASYNC_FLAG,
				       &ia->async_evd);
	if (result)
		return vb_object_abandon(&ia->object, result);
	*async_evd = vb_handle_of(vb_hold(ia->async_evd));
	*handle = ia->object.handle;
	return DAT_SUCCESS;
}

/* Requests and the asynchronous EVD were not made by the consumer. */
static bool is_in_use(const struct vb_ia *ia)
{
	for (size_t type = 0; type < VB_COUNT(ia->objects); type++) {
		vb_list_for_each(node, &ia->objects[type]) {
			if (type != DAT_HANDLE_TYPE_CR && node != &ia->async_evd->object.node)
				return true;
		}
	}
	return false;
}

DAT_RETURN vb_dat_ia_close(DAT_IA_HANDLE handle, DAT_CLOSE_FLAGS flags)
{
	VB_LOCKED;
	struct vb_ia *ia = vb_find(handle, DAT_HANDLE_TYPE_IA);

	if (!ia)
		return VB_BAD_HANDLE(_IA);
	if (flags != DAT_CLOSE_ABRUPT_FLAG && flags != DAT_CLOSE_GRACEFUL_FLAG)
		return VB_BAD_ARGUMENT(2);
	if (flags == DAT_CLOSE_GRACEFUL_FLAG && is_in_use(ia))
		return VB_BAD_STATE(IA_IN_USE);
	vb_object_destroy(&ia->object);
	return DAT_SUCCESS;
}
