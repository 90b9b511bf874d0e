/* Every form of send and receive. */
#include <limits.h>
#include <sys/uio.h>

#include "cm/rsocket/socket.h"

enum {
	/* MSG_WAITALL means nothing to a send, but programs pass the same flags to both. */
	COMMON_FLAGS = MSG_DONTWAIT | MSG_WAITALL | MSG_NOSIGNAL,
	SEND_FLAGS = COMMON_FLAGS | MSG_MORE | MSG_EOR,
	RECEIVE_FLAGS = COMMON_FLAGS | MSG_PEEK | MSG_CMSG_CLOEXEC,
};

/* A place in the user's buffers. */
struct cursor {
	const struct iovec *part;
	size_t offset, done, total;
};

static int start(struct cursor *cursor, const struct iovec *parts, size_t count)
{
	*cursor = (struct cursor){ .part = parts };
	if (count > IOV_MAX)
		return EINVAL;
	for (size_t i = 0; i < count; i++) {
		if (!parts || (parts[i].iov_len && !parts[i].iov_base))
			return EFAULT;
		if (parts[i].iov_len > SSIZE_MAX - cursor->total)
			return EINVAL;
		cursor->total += parts[i].iov_len;
	}
	return 0;
}

/* The next bytes that lie together. There must be some left. */
static struct iovec piece(struct cursor *cursor)
{
	for (; cursor->offset == cursor->part->iov_len; cursor->part++)
		cursor->offset = 0;
	return (struct iovec){ (char *)cursor->part->iov_base + cursor->offset,
			       cursor->part->iov_len - cursor->offset };
}

static void advance(struct cursor *cursor, size_t length)
{
	cursor->offset += length;
	cursor->done += length;
}

int vb_rs_send_error(struct vb_rsocket *socket)
{
	if (socket->error)
		return vb_rs_take_error(socket);
	if (socket->shut_write)
		return EPIPE;
	if (socket->state == VB_RS_ENDED)
		return ECONNRESET;
	return socket->state == VB_RS_CONNECTING || vb_rs_was_connected(socket) ? 0 : ENOTCONN;
}

static int send_all(struct vb_rsocket *socket, struct cursor *cursor, int flags)
{
	uint64_t deadline = vb_rs_deadline(socket, flags, &socket->options.send_timeout);
	int error = vb_rs_send_error(socket);

	while (!error && cursor->done < cursor->total) {
		struct iovec next = piece(cursor);
		size_t sent =
			vb_rs_may_post(socket)
				? vb_rs_stream_send(&socket->stream, next.iov_base, next.iov_len)
				: 0;

		advance(cursor, sent);
		if (!sent)
			error = vb_rs_wait(socket, POLLOUT, deadline);
		if (!sent && !error)
			error = vb_rs_send_error(socket);
	}
	return error;
}

static void take_unread(struct vb_rs_stream *stream, struct cursor *cursor, bool peek)
{
	size_t taken = 0;

	while (cursor->done < cursor->total && taken < vb_rs_stream_unread(stream)) {
		struct iovec next = piece(cursor);
		size_t length = vb_rs_stream_peek(stream, taken, next.iov_base, next.iov_len);

		advance(cursor, length);
		taken += length;
	}
	if (taken && !peek)
		vb_rs_stream_consume(stream, taken);
}

static int receive_some(struct vb_rsocket *socket, struct cursor *cursor, int flags)
{
	uint64_t deadline = vb_rs_deadline(socket, flags, &socket->options.receive_timeout);
	bool wants_all = (flags & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL;
	int error = 0;

	while (!error) {
		if (socket->state != VB_RS_CONNECTING && !vb_rs_was_connected(socket))
			return socket->error ? vb_rs_take_error(socket) : ENOTCONN;
		take_unread(&socket->stream, cursor, flags & MSG_PEEK);
		if (cursor->done == cursor->total || (cursor->done && !wants_all))
			return 0;
		if (socket->stream.received_end || socket->shut_read)
			return 0;
		if (socket->state == VB_RS_ENDED)
			return cursor->done ? 0 : vb_rs_take_error(socket);
		error = vb_rs_wait(socket, POLLIN, deadline);
	}
	return error;
}

static ssize_t transfer(int fd, const struct iovec *parts, size_t count, int flags, bool sending)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);
	if (!socket)
		return -1;
	if (flags & ~(sending ? SEND_FLAGS : RECEIVE_FLAGS))
		return vb_rs_leave(socket, EOPNOTSUPP);

	struct cursor cursor;
	int error = start(&cursor, parts, count);

	vb_rs_progress(socket);
	if (!error)
		error = (sending ? send_all : receive_some)(socket, &cursor, flags);
	return vb_rs_leave(socket, cursor.done ? 0 : error) ? -1 : (ssize_t)cursor.done;
}

VB_EXPORT ssize_t rsend(int fd, const void *data, size_t length, int flags)
{
	return transfer(fd, &(struct iovec){ (void *)data, length }, 1, flags, true);
}

VB_EXPORT ssize_t rsendto(int fd, const void *data, size_t length, int flags,
			  const struct sockaddr *address, socklen_t address_length)
{
	return address || address_length ? vb_rs_fail(EISCONN) : rsend(fd, data, length, flags);
}

VB_EXPORT ssize_t rsendmsg(int fd, const struct msghdr *message, int flags)
{
	if (!message)
		return vb_rs_fail(EFAULT);
	if (message->msg_control && message->msg_controllen)
		return vb_rs_fail(EOPNOTSUPP);
	return transfer(fd, message->msg_iov, message->msg_iovlen, flags, true);
}

VB_EXPORT ssize_t rwrite(int fd, const void *data, size_t length)
{
	return rsend(fd, data, length, 0);
}

VB_EXPORT ssize_t rwritev(int fd, const struct iovec *parts, int count)
{
	return transfer(fd, parts, count, 0, true);
}

VB_EXPORT ssize_t rrecv(int fd, void *data, size_t length, int flags)
{
	return transfer(fd, &(struct iovec){ data, length }, 1, flags, false);
}

VB_EXPORT ssize_t rrecvfrom(int fd, void *data, size_t length, int flags, struct sockaddr *address,
			    socklen_t *address_length)
{
	if (address && !address_length)
		return vb_rs_fail(EFAULT);

	ssize_t received = rrecv(fd, data, length, flags);
	if (received >= 0 && address && rgetpeername(fd, address, address_length))
		*address_length = 0;
	return received;
}

VB_EXPORT ssize_t rrecvmsg(int fd, struct msghdr *message, int flags)
{
	if (!message)
		return vb_rs_fail(EFAULT);

	ssize_t received = transfer(fd, message->msg_iov, message->msg_iovlen, flags, false);
	if (received >= 0) {
		message->msg_namelen = 0;
		message->msg_controllen = 0;
		message->msg_flags = 0;
	}
	return received;
}

VB_EXPORT ssize_t rread(int fd, void *data, size_t length)
{
	return rrecv(fd, data, length, 0);
}

VB_EXPORT ssize_t rreadv(int fd, const struct iovec *parts, int count)
{
	return transfer(fd, parts, count, 0, false);
}
