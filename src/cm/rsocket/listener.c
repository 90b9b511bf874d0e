/*
 * Listening and accepting. A listener has a thread that answers requests, so that a client's
 * rconnect() need not wait for raccept().
 */
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/thread.h"
#include "cm/rsocket/socket.h"
#include "devtools/valgrind.h"

/*
 * TCP makes a client beyond the backlog try again. We can only reject it, so the backlog is never
 * small.
 */
enum {
	MIN_BACKLOG = 128
};

static void enqueue(struct vb_rs_listener *listener, struct vb_rsocket *socket)
{
	if (listener->first)
		listener->last->next_accepted = socket;
	else
		listener->first = socket;
	listener->last = socket;
	listener->count++;
}

static struct vb_rsocket *dequeue(struct vb_rs_listener *listener)
{
	struct vb_rsocket *socket = listener->first;

	listener->first = socket->next_accepted;
	listener->count--;
	return socket;
}

static void admit(struct vb_rsocket *server, struct rdma_cm_id *id,
		  const struct rdma_conn_param *request)
{
	struct vb_rs_listener *listener = &server->listener;
	struct vb_rsocket *socket =
		listener->count < listener->backlog ? vb_rs_create(server->family) : NULL;

	if (!socket) {
		rdma_reject(id, NULL, 0);
		rdma_destroy_id(id);
		return;
	}
	socket->id = id;
	socket->options = server->options;
	if (rdma_migrate_id(id, socket->channel) || vb_rs_accept(socket, request)) {
		rdma_reject(id, NULL, 0);
		vb_rs_release(socket);
		return;
	}
	enqueue(listener, socket);
	vb_rs_wake(server);
}

static void take_request(struct vb_rsocket *server)
{
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(server->channel, &event))
		return;
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
		rdma_ack_cm_event(event);
		return;
	}

	/* An id moves to another channel only after its event is acknowledged, and so freed. */
	struct vb_rs_hello hello = { 0 };
	struct rdma_conn_param request = { .private_data = &hello,
					   .private_data_len = sizeof(hello) };
	struct rdma_cm_id *id = event->id;

	if (event->param.conn.private_data_len >= sizeof(hello))
		memcpy(&hello, event->param.conn.private_data, sizeof(hello));
	rdma_ack_cm_event(event);
	vb_rs_lock(server);
	admit(server, id, &request);
	vb_rs_unlock(server);
}

static void *serve(void *argument)
{
	struct vb_rsocket *server = argument;
	struct pollfd fds[] = { { .fd = verbena_descriptors.number(server->listener.stop),
				  .events = POLLIN },
				{ .fd = server->channel->fd, .events = POLLIN } };

	vb_valgrind_note_thread();
	while (!fds[0].revents)
		if (poll(fds, VB_COUNT(fds), -1) > 0 && fds[1].revents)
			take_request(server);
	return NULL;
}

static int start_listening(struct vb_rsocket *server)
{
	struct vb_rs_listener *listener = &server->listener;

	listener->stop = verbena_descriptors.keep(eventfd(0, EFD_CLOEXEC));
	if (!vb_descriptor_is_set(listener->stop))
		return errno;

	int error = rdma_listen(server->id, listener->backlog)
			    ? errno
			    : vb_thread_start(&listener->thread, serve, server);
	if (error)
		verbena_descriptors.close(&listener->stop);
	else
		server->state = VB_RS_LISTENING;
	return error;
}

void vb_rs_stop_listening(struct vb_rsocket *server)
{
	struct vb_rs_listener *listener = &server->listener;

	eventfd_write(verbena_descriptors.number(listener->stop), 1);
	pthread_join(listener->thread, NULL);
	verbena_descriptors.close(&listener->stop);
	vb_rs_lock(server);
	while (listener->first)
		vb_rs_release(dequeue(listener));
	vb_rs_unlock(server);
}

VB_EXPORT int rlisten(int fd, int backlog)
{
	struct vb_rsocket *server = vb_rs_enter(fd);
	if (!server)
		return -1;
	if (server->state > VB_RS_LISTENING || server->closed)
		return vb_rs_leave(server, EINVAL);

	server->listener.backlog = VB_MAX(backlog, MIN_BACKLOG);
	return vb_rs_leave(server, server->state == VB_RS_IDLE ? start_listening(server) : 0);
}

VB_EXPORT int raccept(int fd, struct sockaddr *address, socklen_t *length)
{
	struct vb_rsocket *server = vb_rs_enter(fd);
	if (!server)
		return -1;

	uint64_t deadline = vb_rs_deadline(server, 0, &server->options.receive_timeout);
	int error = server->state == VB_RS_LISTENING ? 0 : EINVAL;

	while (!error && !server->listener.first)
		error = vb_rs_wait(server, POLLIN, deadline);
	if (!error && address)
		error = vb_rs_copy_address(rdma_get_peer_addr(server->listener.first->id),
					   server->family, address, length);
	if (error)
		return vb_rs_leave(server, error);

	struct vb_rsocket *socket = dequeue(&server->listener);
	int accepted = socket->fd;

	error = vb_rs_publish(socket);
	if (error)
		vb_rs_release(socket);
	return vb_rs_leave(server, error) ? -1 : accepted;
}
