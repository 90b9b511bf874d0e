/* Creates and destroys rdma_cm ids. */
#include "cm/id.h"

#include <stdlib.h>

#include "base/lifecycle.h"
#include "cm/channel.h"
#include "cm/connection.h"
#include "cm/device.h"
#include "cm/exchange.h"
#include "cm/listener.h"
#include "cm/multicast.h"
#include "cm/refusal.h"

static struct vb_list ids = VB_LIST_INIT(ids);

struct vb_id *vb_id_create(struct rdma_event_channel *channel, void *context,
			   enum rdma_port_space space)
{
	struct vb_id *id = calloc(1, sizeof(*id));

	if (!id)
		return NULL;
	id->synchronous = !channel;
	id->public.channel = channel ? channel : vb_channel_create();
	if (!id->public.channel) {
		free(id);
		return NULL;
	}
	id->owner = verbena_cm.self();
	id->own.space = id->remote.space = (uint16_t)space;
	id->public.context = context;
	id->public.ps = space;
	id->public.qp_type =
		space == RDMA_PS_UDP || space == RDMA_PS_IPOIB ? IBV_QPT_UD : IBV_QPT_RC;
	vb_list_init(&id->groups);
	vb_list_append(&ids, &id->node);
	vb_cm_count_users(1);
	return id;
}

VB_EXPORT int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id,
			     void *context, enum rdma_port_space ps)
{
	if (verbena_cm.fault(VB_CALL_rdma_create_id))
		return -1;
	if (ps != RDMA_PS_TCP && ps != RDMA_PS_UDP && ps != RDMA_PS_IB && ps != RDMA_PS_IPOIB)
		return vb_cm_result(vb_cm_refuse(EINVAL, "there is no port space %#x", ps));
	vb_cm_lock();

	int err = vb_cm_attach();
	struct vb_id *created = err ? NULL : vb_id_create(channel, context, ps);

	if (created) {
		*id = &created->public;
		verbena_cm.created(*id, VB_TRACKED_CM_ID);
	}

	int result = vb_cm_unlock_with(created ? 0 : err ? err : errno);

	if (result)
		vb_cm_detach_if_unused();
	return result;
}

bool vb_id_shares_qp(const struct vb_id *id)
{
	vb_list_for_each(node, &ids) {
		const struct vb_id *other = vb_container_of(node, struct vb_id, node);

		if (other != id && other->state >= VB_ID_REQ_SENT &&
		    other->state < VB_ID_TIMEWAIT && other->public.verbs == id->public.verbs &&
		    other->terms.own_qpn == id->terms.own_qpn)
			return true;
	}
	return false;
}

static void end(struct vb_id *id)
{
	/* A forked child only frees its copy. */
	if (id->owner == verbena_cm.self())
		vb_connection_abandon(id);
	vb_exchange_forget(id);
	vb_listener_stop(id);
	if (id->port)
		verbena_cm.port_release(id->port);
	id->port = NULL;
	id->state = VB_ID_CLOSED;
	vb_channel_withdraw(id);
}

void vb_id_detach_all_from(const struct rdma_event_channel *channel)
{
	/* Ending a listener frees younger ids, so the next one is read afterwards. */
	for (struct vb_list *node = ids.next; node != &ids; node = node->next) {
		struct vb_id *id = vb_container_of(node, struct vb_id, node);

		if (id->public.channel == channel) {
			end(id);
			id->public.channel = NULL;
		}
	}
}

void vb_id_remove_all_from(const struct ibv_context *context)
{
	for (struct vb_list *node = ids.next; node != &ids; node = node->next) {
		struct vb_id *id = vb_container_of(node, struct vb_id, node);

		if (id->public.verbs == context && id->owner == verbena_cm.self()) {
			end(id);
			vb_channel_post(id, RDMA_CM_EVENT_DEVICE_REMOVAL, 0);
		}
	}
}

/* False if --check has given up waiting. */
static bool await_acknowledgements(struct vb_id *id)
{
	const struct timespec deadline = { .tv_sec = time(NULL) + VB_ACKNOWLEDGEMENT_SECONDS + 1 };

	while (id->unacknowledged && id->owner == verbena_cm.self()) {
		if (!vb_cm_await_acknowledgement(verbena_cm.is_checking() ? &deadline : NULL) &&
		    id->unacknowledged) {
			verbena_cm.unacknowledged(&id->public, id->unacknowledged);
			return false;
		}
	}
	return true;
}

void vb_id_destroy(struct vb_id *id)
{
	end(id);
	vb_list_remove(&id->node);
	vb_cm_count_users(-1);
	verbena_cm.destroyed(&id->public);
	/* The program's events still point to it. */
	if (!await_acknowledgements(id))
		return;
	vb_groups_forget(id);
	if (id->synchronous && id->public.channel)
		vb_channel_destroy(id->public.channel);
	rdma_freeaddrinfo(id->addrinfo);
	free(id->endpoint_qp);
	free(id);
}

static void acknowledge_kept_event(struct rdma_cm_id *id)
{
	if (id->event)
		rdma_ack_cm_event(id->event);
	id->event = NULL;
}

VB_EXPORT int rdma_destroy_id(struct rdma_cm_id *id)
{
	if (verbena_cm.fault(VB_CALL_rdma_destroy_id))
		return -1;
	acknowledge_kept_event(id);
	vb_cm_lock();
	vb_id_destroy(vb_id(id));
	vb_cm_unlock();
	vb_cm_detach_if_unused();
	return 0;
}

int vb_id_conclude_in(const char *call, struct vb_id *id, int err)
{
	struct rdma_cm_id *public = &id->public;
	bool waits = id->synchronous && !err;

	vb_cm_unlock();
	if (!waits)
		return vb_cm_result_of(call, err);
	acknowledge_kept_event(public);
	if (rdma_get_cm_event(public->channel, &public->event))
		return -1;

	const struct rdma_cm_event *event = public->event;

	err = event->event == RDMA_CM_EVENT_DEVICE_REMOVAL ? ENODEV
	      : event->event == RDMA_CM_EVENT_REJECTED	   ? ECONNREFUSED
							   : abs(event->status);
	if (err)
		verbena_cm.note_reason("its event is %s, with status %d",
				       rdma_event_str(event->event), event->status);
	return vb_cm_result_of(call, err);
}

VB_EXPORT int rdma_migrate_id(struct rdma_cm_id *public, struct rdma_event_channel *channel)
{
	struct vb_id *id = vb_id(public);

	if (verbena_cm.fault(VB_CALL_rdma_migrate_id))
		return -1;
	if (id->synchronous && !channel)
		return vb_cm_result(vb_cm_refuse(EINVAL, "the id is synchronous already"));
	if (id->synchronous)
		acknowledge_kept_event(public);
	vb_cm_lock();

	struct rdma_event_channel *old = public->channel;
	struct rdma_event_channel *target = channel ? channel : vb_channel_create();

	if (!target)
		return vb_cm_unlock_with(errno);
	vb_channel_move(id, target);
	if (id->synchronous)
		vb_channel_destroy(old);
	id->synchronous = !channel;
	while (id->unacknowledged)
		vb_cm_await_acknowledgement(NULL);
	return vb_cm_unlock_with(0);
}

/* No kernel will tell a peer on another host that we have gone. */
static void hang_up_at_exit(void)
{
	if (!vb_cm_try_lock())
		return;
	vb_list_for_each(node, &ids) {
		struct vb_id *id = vb_container_of(node, struct vb_id, node);

		if (id->owner == verbena_cm.self() && !id->peer.process)
			vb_connection_abandon(id);
	}
	vb_cm_unlock();
}

static void forget_parent(void)
{
	vb_exchange_forget_all();
	vb_listener_forget_all();
	vb_cm_unlock_in_child();
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_CM, &(struct vb_lifecycle_hooks){ vb_cm_lock, vb_cm_unlock,
									forget_parent, NULL });
	vb_exit_register(VB_ROOM_CM, hang_up_at_exit);
}
