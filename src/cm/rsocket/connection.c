/* Making and ending a connection. */
#include <string.h>

#include "base/address.h"
#include "cm/rsocket/socket.h"

enum {
	RESOLVE_TIMEOUT_MS = 2000,
	MOST_RETRIES = 7,
};

static int check_address(const struct vb_rsocket *socket, const struct sockaddr *address,
			 socklen_t length)
{
	if (!address)
		return EFAULT;
	if (length < sizeof(address->sa_family))
		return EINVAL;
	if (address->sa_family != socket->family)
		return EAFNOSUPPORT;
	return length < vb_sockaddr_size(socket->family) ? EINVAL : 0;
}

/* An address that is not set yet reads as the wildcard of `family`. */
int vb_rs_copy_address(const struct sockaddr *from, int family, struct sockaddr *to,
		       socklen_t *length)
{
	struct sockaddr_storage address = { .ss_family = family };

	if (!to || !length)
		return EFAULT;
	if (from->sa_family)
		memcpy(&address, from, vb_sockaddr_size(from->sa_family));

	socklen_t whole = vb_sockaddr_size(address.ss_family);
	memcpy(to, &address, VB_MIN(*length, whole));
	*length = whole;
	return 0;
}

static int open_stream(struct vb_rsocket *socket)
{
	int error = vb_rs_stream_open(&socket->stream, socket->id, &socket->options.sizes);

	if (!error)
		error = vb_rs_watch(socket, socket->stream.channel->fd);
	if (error)
		vb_rs_stream_close(&socket->stream);
	return error;
}

static int greet(struct vb_rsocket *socket,
		 int (*send)(struct rdma_cm_id *, struct rdma_conn_param *))
{
	struct vb_rs_hello hello = vb_rs_stream_hello(&socket->stream);
	struct rdma_conn_param param = { .private_data = &hello,
					 .private_data_len = sizeof(hello),
					 .retry_count = MOST_RETRIES,
					 .rnr_retry_count = MOST_RETRIES };

	return send(socket->id, &param) ? errno : 0;
}

int vb_rs_answer(struct vb_rsocket *socket, const struct rdma_conn_param *request)
{
	if (!vb_rs_stream_meet(&socket->stream, request))
		return EPROTO;

	int error = vb_rs_watch(socket, socket->channel->fd);
	if (!error)
		error = open_stream(socket);
	socket->state = VB_RS_ACCEPTING;
	return error ? error : greet(socket, rdma_accept);
}

static void end(struct vb_rsocket *socket, int error)
{
	if (socket->state >= VB_RS_ENDED)
		return;

	bool connected = vb_rs_was_connected(socket);

	rdma_disconnect(socket->id);
	socket->stream.broken = true;
	if (connected)
		vb_rs_stream_poll(&socket->stream);
	socket->state = connected ? VB_RS_ENDED : VB_RS_FAILED;
	socket->error = socket->stream.lost_data ? ECONNRESET : error;
}

static int establish(struct vb_rsocket *socket, const struct rdma_conn_param *reply)
{
	if (socket->state == VB_RS_CONNECTING && !vb_rs_stream_meet(&socket->stream, reply))
		return ECONNREFUSED;
	socket->state = VB_RS_CONNECTED;
	return 0;
}

static int handle_event(struct vb_rsocket *socket, const struct rdma_cm_event *event)
{
	bool connecting = socket->state == VB_RS_CONNECTING;
	int error;

	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		return rdma_resolve_route(socket->id, RESOLVE_TIMEOUT_MS) ? errno : 0;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		error = open_stream(socket);
		return error ? error : greet(socket, rdma_connect);
	case RDMA_CM_EVENT_ESTABLISHED:
		return establish(socket, &event->param.conn);
	case RDMA_CM_EVENT_DISCONNECTED:
		end(socket, connecting ? ECONNRESET : 0);
		return 0;
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
		return EHOSTUNREACH;
	case RDMA_CM_EVENT_UNREACHABLE:
		return ETIMEDOUT;
	case RDMA_CM_EVENT_REJECTED:
		return connecting ? ECONNREFUSED : ECONNRESET;
	case RDMA_CM_EVENT_CONNECT_ERROR:
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		return ECONNABORTED;
	default:
		return 0;
	}
}

void vb_rs_progress(struct vb_rsocket *socket)
{
	struct vb_rs_stream *stream = &socket->stream;

	if (socket->state != VB_RS_ACCEPTING && socket->state != VB_RS_CONNECTED)
		return;

	bool changed = vb_rs_stream_poll(stream);

	if (stream->heard_peer)
		socket->state = VB_RS_CONNECTED;
	if (socket->state == VB_RS_CONNECTED && socket->buffers_unannounced)
		vb_rs_announce_buffers(socket);
	if (socket->state == VB_RS_CONNECTED && socket->shut_write && !stream->sent_end)
		vb_rs_stream_end(stream);
	if (stream->broken)
		end(socket, 0);
	if (changed || stream->broken)
		vb_rs_wake(socket);
}

void vb_rs_progress_fully(struct vb_rsocket *socket)
{
	struct rdma_cm_event *event;

	while (socket->state >= VB_RS_CONNECTING &&
	       rdma_get_cm_event(socket->channel, &event) == 0) {
		int error = socket->state < VB_RS_ENDED ? handle_event(socket, event) : 0;

		rdma_ack_cm_event(event);
		if (error)
			end(socket, error);
		vb_rs_wake(socket);
	}
	vb_rs_progress(socket);
}

VB_EXPORT int rbind(int fd, const struct sockaddr *address, socklen_t length)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);
	if (!socket)
		return -1;

	int error = socket->state == VB_RS_IDLE ? check_address(socket, address, length) : EINVAL;
	if (!error && rdma_bind_addr(socket->id, (struct sockaddr *)address))
		error = errno;
	return vb_rs_leave(socket, error);
}

static int start_connecting(struct vb_rsocket *socket, const struct sockaddr *address,
			    socklen_t length)
{
	int error = check_address(socket, address, length);

	if (error)
		return error;
	if (rdma_resolve_addr(socket->id, NULL, (struct sockaddr *)address, RESOLVE_TIMEOUT_MS))
		return errno;
	socket->state = VB_RS_CONNECTING;
	socket->connect_unreported = true;
	error = vb_rs_watch(socket, socket->channel->fd);
	if (error)
		end(socket, error);
	return 0;
}

static int connect_socket(struct vb_rsocket *socket, const struct sockaddr *address,
			  socklen_t length)
{
	bool first = socket->state == VB_RS_IDLE;
	int error = first ? start_connecting(socket, address, length) : 0;

	if (error)
		return error;
	if (!socket->connect_unreported && socket->state != VB_RS_FAILED)
		return EISCONN;

	uint64_t deadline = vb_rs_deadline(socket, 0, &socket->options.send_timeout);
	if (socket->state == VB_RS_CONNECTING)
		error = vb_rs_wait(socket, POLLOUT, deadline);
	if (first && (error == EAGAIN || socket->nonblocking))
		return EINPROGRESS;
	if (error)
		return error == EAGAIN ? EALREADY : error;
	socket->connect_unreported = false;
	if (socket->state != VB_RS_FAILED)
		return 0;
	return socket->error ? vb_rs_take_error(socket) : ECONNABORTED;
}

VB_EXPORT int rconnect(int fd, const struct sockaddr *address, socklen_t length)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);

	return socket ? vb_rs_leave(socket, connect_socket(socket, address, length)) : -1;
}

VB_EXPORT int rshutdown(int fd, int how)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);
	if (!socket)
		return -1;
	if (how != SHUT_RD && how != SHUT_WR && how != SHUT_RDWR)
		return vb_rs_leave(socket, EINVAL);
	if (!vb_rs_was_connected(socket))
		return vb_rs_leave(socket, ENOTCONN);

	socket->shut_read |= how != SHUT_WR;
	socket->shut_write |= how != SHUT_RD;
	vb_rs_progress_fully(socket);
	vb_rs_wake(socket);
	/* No later call may come to send the end of the stream. */
	if (socket->state == VB_RS_ACCEPTING && socket->shut_write)
		vb_rs_wait(socket, VB_RS_FLUSHED,
			   vb_rs_deadline(socket, 0, &socket->options.send_timeout));
	return vb_rs_leave(socket, 0);
}

VB_EXPORT int rgetsockname(int fd, struct sockaddr *address, socklen_t *length)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);
	if (!socket)
		return -1;

	const struct sockaddr *local = rdma_get_local_addr(socket->id);
	return vb_rs_leave(socket, vb_rs_copy_address(local, socket->family, address, length));
}

VB_EXPORT int rgetpeername(int fd, struct sockaddr *address, socklen_t *length)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);
	if (!socket)
		return -1;
	vb_rs_progress_fully(socket);
	if (!vb_rs_was_connected(socket))
		return vb_rs_leave(socket, ENOTCONN);

	const struct sockaddr *peer = rdma_get_peer_addr(socket->id);
	return vb_rs_leave(socket, vb_rs_copy_address(peer, socket->family, address, length));
}
