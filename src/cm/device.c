#include "cm/device.h"

#include <stdlib.h>

#include "cm/exchange.h"
#include "cm/protocol.h"
#include "cm/refusal.h"
#include "fabric/settings.h"

/* Once the program has seen them they stay open: it may use them after its last id has gone. */
static struct ibv_context *contexts[VB_MAX_DEVICES + 1];
static int context_count;
static struct ibv_pd *default_pd;
static struct ibv_device_attr device_attr;
static bool contexts_are_seen, holds_membership;
static int users;

static int open_devices(void)
{
	int count = 0;
	struct ibv_device **list = ibv_get_device_list(&count);

	if (!list)
		return errno;
	for (struct ibv_context *context;
	     context_count < count && (context = ibv_open_device(list[context_count]));) {
		verbena_cm.lend_context(context);
		contexts[context_count++] = context;
	}

	int err = context_count < count ? errno : count ? 0 : ENODEV;

	ibv_free_device_list(list);
	if (!err)
		err = ibv_query_device(contexts[0], &device_attr);
	if (!err && !(default_pd = ibv_alloc_pd(contexts[0])))
		err = errno;
	return err;
}

/* The dead contexts stay open, for the program to destroy its objects. New ids get new ones. */
static void forget_dead_device(void)
{
	if (!context_count || !verbena_cm.is_dead(contexts[0]))
		return;
	vb_id_remove_all_from(contexts[0]);
	context_count = 0;
	contexts_are_seen = false;
	default_pd = NULL;
}

static void on_death(struct vb_timer *timer VB_UNUSED)
{
	vb_cm_lock();
	/* At once: an id that has no device yet will take the new one. */
	verbena_cm.spare_from_faults(true);
	if (holds_membership)
		vb_cm_attach();
	verbena_cm.spare_from_faults(false);
	vb_cm_unlock();
}

static struct vb_timer death_timer = { .fire = on_death };

int vb_cm_attach(void)
{
	union ibv_gid gid;

	if (!holds_membership)
		verbena_cm.hold_membership();
	holds_membership = true;
	forget_dead_device();

	int err = default_pd ? 0 : open_devices();

	if (err || verbena_cm.is_attached())
		return err;
	vb_exchange_forget_peers();
	verbena_cm.on_device_death(&death_timer);
	if (ibv_query_gid(contexts[0], VB_CM_PORT, verbena_cm.gid_index(0), &gid))
		err = errno;
	if (!err)
		err = verbena_cm.attach(gid.raw, vb_protocol_receive);
	return err;
}

void vb_cm_count_users(int change)
{
	users += change;
}

static void close_devices(void)
{
	verbena_cm.spare_from_faults(true);
	if (default_pd && verbena_cm.pd_is_unused(default_pd) && !ibv_dealloc_pd(default_pd))
		default_pd = NULL;
	while (!default_pd && !contexts_are_seen && context_count) {
		ibv_close_device(contexts[--context_count]);
		contexts[context_count] = NULL;
	}
	verbena_cm.spare_from_faults(false);
}

void vb_cm_detach_if_unused(void)
{
	int saved_errno = errno;

	vb_cm_lock();

	bool detaches = holds_membership && !users;

	if (detaches) {
		close_devices();
		holds_membership = false;
	}
	vb_cm_unlock();
	/* It waits for the service thread, which may be waiting for the lock. */
	if (detaches)
		verbena_cm.release_membership();
	errno = saved_errno;
}

void vb_id_use_device(struct vb_id *id)
{
	struct rdma_ib_addr *address = &id->public.route.addr.addr.ibaddr;

	contexts_are_seen = true;
	id->public.verbs = contexts[0];
	id->public.port_num = VB_CM_PORT;
	if (!id->public.pd)
		id->public.pd = default_pd;
	verbena_cm.spare_from_faults(true);
	ibv_query_gid(contexts[0], VB_CM_PORT, verbena_cm.gid_index(id->peer.sgid_index),
		      &address->sgid);
	ibv_query_pkey(contexts[0], VB_CM_PORT, 0, &address->pkey);
	verbena_cm.spare_from_faults(false);
	memcpy(&address->dgid, id->peer.gid, sizeof(address->dgid));
}

const struct ibv_device_attr *vb_cm_device_attr(void)
{
	return &device_attr;
}

VB_EXPORT struct ibv_context **rdma_get_devices(int *num_devices)
{
	vb_cm_lock();

	int err = verbena_cm.fault(VB_CALL_rdma_get_devices) ? errno : vb_cm_attach();
	struct ibv_context **list = err ? NULL : malloc(sizeof(contexts));

	if (list) {
		memcpy(list, contexts, sizeof(contexts));
		contexts_are_seen = true;
		vb_cm_count_users(1);
	}
	if (num_devices)
		*num_devices = list ? context_count : 0;
	vb_cm_unlock_with(err);
	if (!list)
		vb_cm_detach_if_unused();
	return list;
}

VB_EXPORT void rdma_free_devices(struct ibv_context **list)
{
	if (!list)
		return;
	free(list);
	vb_cm_lock();
	vb_cm_count_users(-1);
	vb_cm_unlock();
	vb_cm_detach_if_unused();
}
