#include "cm/id.h"

#include <stdlib.h>

#include "cm/channel.h"
#include "cm/connection.h"
#include "cm/device.h"
#include "cm/exchange.h"
#include "cm/listener.h"
#include "cm/multicast.h"
#include "cm/refusal.h"

static pthread_mutex_t cm_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t acknowledged = PTHREAD_COND_INITIALIZER;
static _Thread_local int cancel_state;
static struct vb_list ids = VB_LIST_INIT(ids);

void vb_cm_lock(void)
{
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&cm_mutex);
}

void vb_cm_unlock(void)
{
	pthread_mutex_unlock(&cm_mutex);
	pthread_setcancelstate(cancel_state, NULL);
}

void vb_cm_await_acknowledgement(void)
{
	pthread_cond_wait(&acknowledged, &cm_mutex);
}

void vb_cm_announce_acknowledgement(void)
{
	pthread_cond_broadcast(&acknowledged);
}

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
	return vb_cm_unlock_with(created ? 0 : err ? err : errno);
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
		if (!verbena_cm.is_checking()) {
			vb_cm_await_acknowledgement();
		} else if (pthread_cond_timedwait(&acknowledged, &cm_mutex, &deadline) &&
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
	return vb_cm_unlock_with(0);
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

	struct rdma_event_channel *target = channel ? channel : vb_channel_create();

	if (!target)
		return -1;
	if (id->synchronous)
		acknowledge_kept_event(public);
	vb_cm_lock();

	struct rdma_event_channel *old = public->channel;

	vb_channel_move(id, target);
	if (id->synchronous)
		vb_channel_destroy(old);
	id->synchronous = !channel;
	while (id->unacknowledged)
		vb_cm_await_acknowledgement();
	return vb_cm_unlock_with(0);
}

static int set_port_flag(struct vb_id *id, uint32_t flag, const void *value, size_t size)
{
	int wanted;

	if (size != sizeof(wanted))
		return vb_cm_refuse(EINVAL, "the option is an int");
	memcpy(&wanted, value, sizeof(wanted));
	if (id->state != VB_ID_IDLE &&
	    (id->state != VB_ID_BOUND || (flag == VB_PORT_REUSABLE && !wanted)))
		return vb_id_refuse_state(id);
	id->own.flags = wanted ? id->own.flags | flag : id->own.flags & ~flag;
	if (id->port)
		vb_port_set_flags(id->port, id->own.flags);
	return 0;
}

static int set_option(struct vb_id *id, int name, const void *value, size_t size)
{
	const uint8_t longest_timeout = 31;

	switch (name) {
	case RDMA_OPTION_ID_TOS:
		if (size != sizeof(uint8_t))
			return vb_cm_refuse(EINVAL, "the option is a uint8_t");
		id->traffic_class = *(const uint8_t *)value;
		return 0;
	case RDMA_OPTION_ID_REUSEADDR:
		return set_port_flag(id, VB_PORT_REUSABLE, value, size);
	case RDMA_OPTION_ID_AFONLY:
		return set_port_flag(id, VB_PORT_IPV6_ONLY, value, size);
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		if (size != sizeof(uint8_t) || vb_id_is_datagram(id) ||
		    *(const uint8_t *)value > longest_timeout)
			return vb_cm_refuse(EINVAL,
					    "the option is a uint8_t up to 31, for connected ids");
		id->chosen_ack_timeout = *(const uint8_t *)value + 1;
		return 0;
	default:
		return vb_cm_refuse(ENOSYS, "there is no option %d", name);
	}
}

VB_EXPORT int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval,
			      size_t optlen)
{
	if (verbena_cm.fault(VB_CALL_rdma_set_option))
		return -1;
	/* The one option at the other level sets a subnet manager's path, and RoCE has none. */
	if (level != RDMA_OPTION_ID)
		return vb_cm_result(vb_cm_refuse(
			level == RDMA_OPTION_IB && optname == RDMA_OPTION_IB_PATH ? EINVAL : ENOSYS,
			"the only level is RDMA_OPTION_ID"));
	if (!optval)
		return vb_cm_result(vb_cm_refuse(EINVAL, "optval is NULL"));
	vb_cm_lock();
	return vb_cm_unlock_with(set_option(vb_id(id), optname, optval, optlen));
}

/* No kernel will tell a peer on another host that we have gone. */
__attribute__((destructor)) static void hang_up_at_exit(void)
{
	if (pthread_mutex_trylock(&cm_mutex))
		return;
	vb_list_for_each(node, &ids) {
		struct vb_id *id = vb_container_of(node, struct vb_id, node);

		if (id->owner == verbena_cm.self() && !id->peer.process)
			vb_connection_abandon(id);
	}
	pthread_mutex_unlock(&cm_mutex);
}

static void forget_parent(void)
{
	vb_exchange_forget_all();
	vb_listener_forget_all();
	pthread_cond_init(&acknowledged, NULL);
	vb_cm_unlock();
}

/* Installed after libibverbs' handlers, so this lock is taken before any of theirs. */
__attribute__((constructor)) static void handle_forks(void)
{
	pthread_atfork(vb_cm_lock, vb_cm_unlock, forget_parent);
}
