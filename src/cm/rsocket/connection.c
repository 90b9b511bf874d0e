/* Binding and connecting a socket, and reading the addresses of its two ends. */
#include <string.h>

#include "base/address.h"
#include "cm/rsocket/socket.h"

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
	if (rdma_resolve_addr(socket->id, NULL, (struct sockaddr *)address,
			      VB_RS_RESOLVE_TIMEOUT_MS))
		return errno;
	socket->state = VB_RS_CONNECTING;
	socket->connect_unreported = true;
	error = vb_rs_watch(socket, socket->channel->fd);
	if (error)
		vb_rs_end(socket, error);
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
