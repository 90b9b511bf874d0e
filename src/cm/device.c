/* Opens the devices for the connection manager, and gives each id the one that it needs. */
#include "cm/device.h"

#include <stdlib.h>

#include "cm/exchange.h"
#include "cm/protocol.h"
#include "cm/refusal.h"
#include "fabric/settings.h"

/* Once the program has seen them they stay open: it may use them after its last id has gone. */
static struct ibv_context *contexts[VB_MAX_DEVICES + 1];
static int context_count;
static bool holds_membership;
static int users;

/* What goes with each of `contexts`. */
static struct device {
	struct ibv_pd *default_pd;
	struct ibv_device_attr attr;
	bool is_open; /* a dead context keeps its place until a new one has been opened */
	bool is_seen;
} devices[VB_MAX_DEVICES];

static int open_device(int index, struct ibv_device *device)
{
	struct ibv_context *context = ibv_open_device(device);

	if (!context)
		return errno;

	int err = ibv_query_device(context, &devices[index].attr);

	if (err) {
		ibv_close_device(context);
		return err;
	}
	verbena_cm.lend_context(context);
	contexts[index] = context;
	devices[index].is_open = true;
	return 0;
}

static bool are_all_open(void)
{
	for (int i = 0; i < context_count; i++) {
		if (!devices[i].is_open)
			return false;
	}
	return context_count;
}

static int open_devices(void)
{
	struct ibv_device **list = ibv_get_device_list(&context_count);

	if (!list)
		return errno;

	int err = context_count ? 0 : ENODEV;

	for (int i = 0; !err && i < context_count; i++)
		err = devices[i].is_open ? 0 : open_device(i, list[i]);
	ibv_free_device_list(list);
	return err;
}

/* NULL and errno if it cannot be made. */
static struct ibv_pd *default_pd_of(int index)
{
	if (!devices[index].default_pd)
		devices[index].default_pd = ibv_alloc_pd(contexts[index]);
	return devices[index].default_pd;
}

/* A dead context stays open, for the program to destroy its objects. New ids get a new one. */
static void forget_dead_devices(void)
{
	for (int i = 0; i < context_count; i++) {
		if (!devices[i].is_open || !verbena_cm.is_dead(contexts[i]))
			continue;
		vb_id_remove_all_from(contexts[i]);
		devices[i].default_pd = NULL;
		devices[i].is_open = devices[i].is_seen = false;
	}
}

static int attach(void);

static void on_death(struct vb_timer *timer VB_UNUSED)
{
	vb_cm_lock();
	/* At once: an id that has no device yet will take the new one. */
	verbena_cm.spare_from_faults(true);
	if (holds_membership)
		attach();
	verbena_cm.spare_from_faults(false);
	vb_cm_unlock();
}

static struct vb_timer death_timer = { .fire = on_death };

static int attach(void)
{
	forget_dead_devices();

	int err = are_all_open() ? 0 : open_devices();

	/* Nearly every id uses the first device, and this is where a failure can be reported. */
	if (!err && !default_pd_of(0))
		err = errno;
	if (err || verbena_cm.is_attached())
		return err;
	vb_exchange_forget_peers();
	verbena_cm.on_device_death(&death_timer);
	return verbena_cm.attach(contexts, vb_protocol_receive);
}

/*
 * Joining the fabric waits for a thread that is leaving it. That one waits for the service thread,
 * which may be waiting for our lock. So we let go of the lock while we join.
 */
int vb_cm_attach(void)
{
	if (holds_membership && verbena_cm.is_attached())
		return attach();
	vb_cm_unlock();
	verbena_cm.hold_membership();

	int err = verbena_cm.attach_process() ? 0 : errno;

	vb_cm_lock();
	if (holds_membership)
		verbena_cm.release_membership();
	holds_membership = true;
	return err ? err : attach();
}

void vb_cm_count_users(int change)
{
	users += change;
}

static void close_devices(void)
{
	verbena_cm.spare_from_faults(true);
	for (int i = context_count; i--;) {
		struct ibv_pd **pd = &devices[i].default_pd;

		if (*pd && verbena_cm.pd_is_unused(*pd) && !ibv_dealloc_pd(*pd))
			*pd = NULL;
		if (devices[i].is_open && !*pd && !devices[i].is_seen) {
			ibv_close_device(contexts[i]);
			devices[i].is_open = false;
		}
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

	verbena_cm.use_source(&id->peer, id->own.address);

	int index = verbena_cm.device_index(&id->peer);
	struct ibv_context *context = contexts[index];

	devices[index].is_seen = true;
	id->public.verbs = context;
	id->public.port_num = verbena_cm.port_number(&id->peer);
	verbena_cm.spare_from_faults(true);
	if (!id->public.pd)
		id->public.pd = default_pd_of(index);
	ibv_query_gid(context, id->public.port_num, verbena_cm.gid_index(&id->peer),
		      &address->sgid);
	ibv_query_pkey(context, id->public.port_num, 0, &address->pkey);
	verbena_cm.spare_from_faults(false);
	memcpy(&address->dgid, id->peer.gid, sizeof(address->dgid));
}

const struct ibv_device_attr *vb_id_device_attr(const struct vb_id *id)
{
	return &devices[verbena_cm.device_index(&id->peer)].attr;
}

VB_EXPORT struct ibv_context **rdma_get_devices(int *num_devices)
{
	vb_cm_lock();

	int err = verbena_cm.fault(VB_CALL_rdma_get_devices) ? errno : vb_cm_attach();
	struct ibv_context **list = err ? NULL : malloc(sizeof(contexts));

	if (list) {
		memcpy(list, contexts, sizeof(contexts));
		for (int i = 0; i < context_count; i++)
			devices[i].is_seen = true;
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
