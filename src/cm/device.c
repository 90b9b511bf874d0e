#include "cm/device.h"

#include <stdlib.h>

#include "cm/protocol.h"
#include "fabric/settings.h"

/* They stay open until the process ends: programs keep objects on them after their last id. */
static struct ibv_context *contexts[VB_MAX_DEVICES + 1];
static int context_count;
static struct ibv_pd *default_pd;
static struct ibv_device_attr device_attr;
static vb_pid attached;

static int open_devices(void)
{
	int count = 0;
	struct ibv_device **list = ibv_get_device_list(&count);

	if (!list)
		return errno;
	while (context_count < count &&
	       (contexts[context_count] = ibv_open_device(list[context_count])))
		context_count++;

	int err = context_count < count ? errno : count ? 0 : ENODEV;

	ibv_free_device_list(list);
	if (!err)
		err = ibv_query_device(contexts[0], &device_attr);
	if (!err && !(default_pd = ibv_alloc_pd(contexts[0])))
		err = errno;
	return err;
}

int vb_cm_attach(void)
{
	union ibv_gid gid;

	if (attached && attached == verbena_cm.self())
		return 0;

	int err = default_pd ? 0 : open_devices();

	if (!err && ibv_query_gid(contexts[0], VB_CM_PORT, 0, &gid))
		err = errno;
	if (!err)
		err = verbena_cm.attach(gid.raw, vb_protocol_receive);
	if (!err)
		attached = verbena_cm.self();
	return err;
}

void vb_id_use_device(struct vb_id *id)
{
	struct rdma_ib_addr *address = &id->public.route.addr.addr.ibaddr;

	id->public.verbs = contexts[0];
	id->public.port_num = VB_CM_PORT;
	if (!id->public.pd)
		id->public.pd = default_pd;
	ibv_query_gid(contexts[0], VB_CM_PORT, id->peer.sgid_index, &address->sgid);
	ibv_query_pkey(contexts[0], VB_CM_PORT, 0, &address->pkey);
	memcpy(&address->dgid, id->peer.gid, sizeof(address->dgid));
}

const struct ibv_device_attr *vb_cm_device_attr(void)
{
	return &device_attr;
}

VB_EXPORT struct ibv_context **rdma_get_devices(int *num_devices)
{
	vb_cm_lock();

	int err = vb_cm_attach();
	struct ibv_context **list = err ? NULL : malloc(sizeof(contexts));

	if (list)
		memcpy(list, contexts, sizeof(contexts));
	if (num_devices)
		*num_devices = list ? context_count : 0;
	vb_cm_unlock_with(err);
	return list;
}

VB_EXPORT void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}
