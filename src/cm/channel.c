/* Queues rdma_cm events on their channels, and hands them to the program. */
#include "cm/channel.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cm/connection.h"
#include "cm/device.h"
#include "cm/multicast.h"
#include "cm/refusal.h"
#include "verbs/host_hooks.h"

/*
 * The descriptor is a socket that holds one byte while the queue is not empty. Peeking at it waits
 * just as the kernel's device does: it honours O_NONBLOCK, SA_RESTART and cancellation.
 */
struct channel {
	struct vb_list
		retired_node; /* first, so that a leak checker finds the start of the block */
	struct rdma_event_channel public;
	struct vb_file_id file; /* of `public.fd`, which the program may have closed */
	struct vb_descriptor bell;
	struct vb_list events;
	uint64_t life; /* differs each time that the memory is used, and is 0 in between */

	pthread_t destroyer;
	bool was_blocking;
};

/*
 * Programs such as rping destroy a channel while their event thread waits on it, or is on its way
 * back to it. So a channel's memory is never freed, and is used again only after this many others.
 */
enum {
	RETIRED_KEPT = 64
};

static struct vb_list retired = VB_LIST_INIT(retired);
static unsigned retired_count;

static struct channel *channel_of(struct rdma_event_channel *channel)
{
	return vb_container_of(channel, struct channel, public);
}

static struct vb_cm_event *event_at(struct vb_list *node)
{
	return vb_container_of(node, struct vb_cm_event, node);
}

/* -1 if the program has closed it. */
static int own_fd(const struct channel *channel)
{
	return verbena_descriptors.names_file(channel->public.fd, channel->file)
		       ? channel->public.fd
		       : -1;
}

static struct channel *allocate(void)
{
	if (retired_count <= RETIRED_KEPT)
		return malloc(sizeof(struct channel));
	retired_count--;
	return vb_container_of(vb_list_take(&retired), struct channel, retired_node);
}

struct rdma_event_channel *vb_channel_create(void)
{
	static uint64_t lives;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
		return NULL;

	struct vb_descriptor bell = verbena_descriptors.keep(ends[1]);
	struct channel *channel = vb_descriptor_is_set(bell) ? allocate() : NULL;

	if (!channel) {
		close(ends[0]);
		verbena_descriptors.close(&bell);
		return NULL;
	}
	*channel = (struct channel){ .public.fd = ends[0],
				     .file = verbena_descriptors.file_id_of(ends[0]),
				     .bell = bell,
				     .life = ++lives };
	vb_list_init(&channel->events);
	vb_cm_count_users(1);
	return &channel->public;
}

void vb_channel_destroy(struct rdma_event_channel *public)
{
	struct channel *channel = channel_of(public);

	if (!channel->life)
		return;
	channel->life = 0;
	channel->destroyer = pthread_self();
	channel->was_blocking = !(fcntl(public->fd, F_GETFL) & O_NONBLOCK);
	if (own_fd(channel) >= 0)
		close(public->fd);
	verbena_descriptors.close(&channel->bell);
	vb_cm_count_users(-1);
	vb_list_append(&retired, &channel->retired_node);
	retired_count++;
}

static void enqueue(struct channel *channel, struct vb_cm_event *event)
{
	char byte = 0;

	/*
	 * Every event writes to the socket, because on the kernel's device edge-triggered epoll
	 * wakes for each.
	 */
	if (send(verbena_descriptors.number(channel->bell), &byte, 1,
		 MSG_DONTWAIT | MSG_NOSIGNAL) == 1 &&
	    !vb_list_empty(&channel->events))
		recv(own_fd(channel), &byte, 1, MSG_DONTWAIT);
	vb_list_append(&channel->events, &event->node);
	event->account->queued++;
}

static void dequeue(struct channel *channel, struct vb_cm_event *event)
{
	char byte;

	vb_list_remove(&event->node);
	event->account->queued--;
	/* A forked child shares the socket with its parent, whose queue it is. */
	if (vb_list_empty(&channel->events) && event->account->owner == verbena_cm.self())
		recv(own_fd(channel), &byte, 1, MSG_DONTWAIT);
}

struct vb_cm_event *vb_channel_post(struct vb_id *account, enum rdma_cm_event_type type, int status)
{
	struct vb_cm_event *event = account->public.channel ? calloc(1, sizeof(*event)) : NULL;

	if (!event)
		return NULL;
	event->public =
		(struct rdma_cm_event){ .id = &account->public, .event = type, .status = status };
	event->account = account;
	enqueue(channel_of(account->public.channel), event);
	return event;
}

void vb_event_take_private_data(struct vb_cm_event *event, const struct vb_mad *mad, size_t start)
{
	/* Both forms of the parameters begin with these two members. */
	event->public.param.conn.private_data =
		memcpy(event->private_data, mad->bytes + start, VB_MAD_SIZE - start);
	event->public.param.conn.private_data_len = (uint8_t)(VB_MAD_SIZE - start);
}

/* Takes the id's events out of its channel, oldest first. `group` picks one join, if not NULL. */
static void extract(struct vb_id *id, const struct vb_group *group, struct vb_list *taken)
{
	vb_list_init(taken);
	if (!id->queued)
		return;

	struct channel *channel = channel_of(id->public.channel);

	vb_list_for_each(node, &channel->events) {
		struct vb_cm_event *event = event_at(node);

		if (event->account != id || (group && event->group != group))
			continue;
		dequeue(channel, event);
		vb_list_append(taken, node);
		if (!id->queued)
			break;
	}
}

void vb_channel_withdraw_join(struct vb_id *id, const struct vb_group *group)
{
	struct vb_list taken;

	extract(id, group, &taken);
	for (struct vb_list *node; (node = vb_list_take(&taken));) {
		struct vb_cm_event *event = event_at(node);

		if (event->public.listen_id)
			vb_id_destroy(vb_id(event->public.id));
		free(event);
	}
}

void vb_channel_withdraw(struct vb_id *id)
{
	vb_channel_withdraw_join(id, NULL);
}

void vb_channel_move(struct vb_id *id, struct rdma_event_channel *target)
{
	struct vb_list taken;

	extract(id, NULL, &taken);
	id->public.channel = target;
	for (struct vb_list *node; (node = vb_list_take(&taken));) {
		struct vb_cm_event *event = event_at(node);

		enqueue(channel_of(target), event);
		if (event->public.listen_id)
			vb_channel_move(vb_id(event->public.id), target);
	}
}

/* The work that librdmacm does in the program's thread, as it hands over an event. */
static void prepare(struct vb_cm_event *event)
{
	struct vb_id *id = vb_id(event->public.id);

	if (event->group)
		vb_group_attach(id, event);
	else
		vb_connection_prepare_event(id, &event->public);
}

/* With the lock, which it may release. */
static struct vb_cm_event *take(struct channel *channel)
{
	if (vb_list_empty(&channel->events))
		return NULL;

	struct vb_cm_event *event = event_at(channel->events.next);

	dequeue(channel, event);
	event->account->unacknowledged++;
	/*
	 * A synchronous listener's new id is synchronous too. If no descriptor is left for a
	 * channel of its own, it shares the listener's.
	 */
	if (event->public.listen_id && event->account->synchronous) {
		struct rdma_event_channel *own = vb_channel_create();

		if (own)
			vb_channel_move(vb_id(event->public.id), own);
		vb_id(event->public.id)->synchronous = own;
	}
	if (event->public.listen_id)
		verbena_cm.created(event->public.id, VB_TRACKED_CM_ID);
	prepare(event);
	verbena_cm.trace(VB_TRACE_CM_EVENT, "%s, status %d, id %p",
			 rdma_event_str(event->public.event), event->public.status,
			 (void *)event->public.id);
	return event;
}

static void end_sleep(void *unused VB_UNUSED)
{
	verbena_cm.end_sleep();
}

/* With the lock, which it releases meanwhile. An errno value. */
static int await_bell(const struct channel *channel)
{
	int fd = own_fd(channel);
	volatile int err = 0;
	char byte;

	if (verbena_cm.is_attached())
		verbena_cm.begin_sleep(VB_SLEEP_CM_EVENT, 0);
	vb_cm_unlock();
	pthread_cleanup_push(end_sleep, NULL);
	err = recv(fd, &byte, 1, MSG_PEEK) < 0 ? errno : 0;
	pthread_cleanup_pop(true);
	vb_cm_lock();
	return err;
}

/*
 * With the lock, for a channel that has been destroyed. The kernel's device never wakes a thread
 * that was waiting then, and programs count on it.
 */
static int wait_on_destroyed(const struct channel *channel)
{
	if (!channel->life &&
	    (!channel->was_blocking || pthread_equal(channel->destroyer, pthread_self())))
		return vb_cm_unlock_in("rdma_get_cm_event",
				       vb_cm_refuse(EBADF, "the channel has been destroyed"));
	vb_cm_unlock();
	return pause();
}

VB_EXPORT int rdma_get_cm_event(struct rdma_event_channel *public, struct rdma_cm_event **event)
{
	if (verbena_cm.fault(VB_CALL_rdma_get_cm_event))
		return -1;
	if (!public || !event)
		return vb_cm_result(vb_cm_refuse(EINVAL, "an argument is NULL"));
	vb_cm_lock();

	struct channel *channel = channel_of(public);
	const uint64_t life = channel->life;

	for (int err = 0; life && channel->life == life; err = await_bell(channel)) {
		struct vb_cm_event *taken = err ? NULL : take(channel);

		if (taken) {
			*event = &taken->public;
			return vb_cm_unlock_with(0);
		}
		if (err) {
			vb_cm_unlock();
			errno = err;
			return -1;
		}
	}
	return wait_on_destroyed(channel);
}

VB_EXPORT int rdma_ack_cm_event(struct rdma_cm_event *public)
{
	if (!public)
		return vb_cm_result(vb_cm_refuse(EINVAL, "the event is NULL"));

	struct vb_cm_event *event = vb_container_of(public, struct vb_cm_event, public);

	vb_cm_lock();
	event->account->unacknowledged--;
	vb_cm_announce_acknowledgement();
	vb_cm_unlock();
	free(event);
	return 0;
}

VB_EXPORT struct rdma_event_channel *rdma_create_event_channel(void)
{
	if (verbena_cm.fault(VB_CALL_rdma_create_event_channel))
		return NULL;
	vb_cm_lock();

	struct rdma_event_channel *channel = vb_channel_create();

	vb_cm_unlock();
	if (channel)
		verbena_cm.created(channel, VB_TRACKED_CM_CHANNEL);
	return channel;
}

VB_EXPORT void rdma_destroy_event_channel(struct rdma_event_channel *channel)
{
	vb_cm_lock();
	verbena_cm.destroyed(channel);
	vb_id_detach_all_from(channel);
	vb_channel_destroy(channel);
	vb_cm_unlock();
	vb_cm_detach_if_unused();
}

/* Newer than the headers that we may be built against. */
enum {
	EVENT_USER = RDMA_CM_EVENT_TIMEWAIT_EXIT + 3
};

VB_EXPORT int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status,
				  uint64_t argument)
{
	if (verbena_cm.fault(VB_CALL_rdma_write_cm_event))
		return -1;
	if ((int)type != EVENT_USER)
		return vb_cm_result(vb_cm_refuse(EINVAL, "it writes only RDMA_CM_EVENT_USER"));
	vb_cm_lock();

	struct vb_cm_event *event = vb_channel_post(vb_id(id), type, status);

	if (event)
		memcpy(&event->public.param, &argument, sizeof(argument));
	return vb_cm_unlock_with(event ? 0 : ENOMEM);
}

VB_EXPORT const char *rdma_event_str(enum rdma_cm_event_type event)
{
	static const char *const names[] = {
		"RDMA_CM_EVENT_ADDR_RESOLVED",
		"RDMA_CM_EVENT_ADDR_ERROR",
		"RDMA_CM_EVENT_ROUTE_RESOLVED",
		"RDMA_CM_EVENT_ROUTE_ERROR",
		"RDMA_CM_EVENT_CONNECT_REQUEST",
		"RDMA_CM_EVENT_CONNECT_RESPONSE",
		"RDMA_CM_EVENT_CONNECT_ERROR",
		"RDMA_CM_EVENT_UNREACHABLE",
		"RDMA_CM_EVENT_REJECTED",
		"RDMA_CM_EVENT_ESTABLISHED",
		"RDMA_CM_EVENT_DISCONNECTED",
		"RDMA_CM_EVENT_DEVICE_REMOVAL",
		"RDMA_CM_EVENT_MULTICAST_JOIN",
		"RDMA_CM_EVENT_MULTICAST_ERROR",
		"RDMA_CM_EVENT_ADDR_CHANGE",
		"RDMA_CM_EVENT_TIMEWAIT_EXIT",
		"RDMA_CM_EVENT_ADDRINFO_RESOLVED",
		"RDMA_CM_EVENT_ADDRINFO_ERROR",
		"RDMA_CM_EVENT_USER",
	};

	return (size_t)event < VB_COUNT(names) ? names[event] : "UNKNOWN EVENT";
}
