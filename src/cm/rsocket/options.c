/* Socket options and descriptor flags. */
#include <fcntl.h>
#include <netinet/tcp.h>
#include <stdarg.h>
#include <string.h>

#include "cm/rsocket/socket.h"

enum {
	MIN_BUFFER = 4096,
	MAX_BUFFER = 64 << 20,
	MAX_INLINE = 256,
};

enum type {
	FLAG,
	NUMBER,	    /* is brought within its bounds */
	QUEUE_SIZE, /* a number that is fixed once there is a queue pair */
	TIME,
	LINGER,
};

#define FIELD(member) \
	offsetof(struct vb_rs_options, member), sizeof(((struct vb_rs_options *)0)->member)

static const struct option {
	int level, name;
	size_t offset, size;
	enum type type;
	int least, most;
} options[] = {
	{ SOL_SOCKET, SO_REUSEADDR, FIELD(reuse_address), FLAG, 0, 0 },
	{ SOL_SOCKET, SO_KEEPALIVE, FIELD(keep_alive), FLAG, 0, 0 },
	{ SOL_SOCKET, SO_OOBINLINE, FIELD(inline_urgent), FLAG, 0, 0 },
	{ SOL_SOCKET, SO_SNDBUF, FIELD(sizes.send_buffer), NUMBER, MIN_BUFFER, MAX_BUFFER },
	{ SOL_SOCKET, SO_RCVBUF, FIELD(sizes.receive_buffer), NUMBER, MIN_BUFFER, MAX_BUFFER },
	{ SOL_SOCKET, SO_LINGER, FIELD(linger), LINGER, 0, 0 },
	{ SOL_SOCKET, SO_SNDTIMEO, FIELD(send_timeout), TIME, 0, 0 },
	{ SOL_SOCKET, SO_RCVTIMEO, FIELD(receive_timeout), TIME, 0, 0 },
	{ IPPROTO_TCP, TCP_NODELAY, FIELD(no_delay), FLAG, 0, 0 },
	{ IPPROTO_TCP, TCP_MAXSEG, FIELD(max_segment), NUMBER, 256, 4096 },
	{ IPPROTO_IPV6, IPV6_V6ONLY, FIELD(only_ipv6), FLAG, 0, 0 },
	{ SOL_RDMA, RDMA_SQSIZE, FIELD(sizes.send_depth), QUEUE_SIZE, VB_RS_MIN_DEPTH,
	  VB_RS_MAX_DEPTH },
	{ SOL_RDMA, RDMA_RQSIZE, FIELD(sizes.receive_depth), QUEUE_SIZE, VB_RS_MIN_DEPTH,
	  VB_RS_MAX_DEPTH },
	{ SOL_RDMA, RDMA_INLINE, FIELD(sizes.max_inline), QUEUE_SIZE, 0, MAX_INLINE },
	{ SOL_RDMA, RDMA_IOMAPSIZE, FIELD(max_mappings), NUMBER, 0, VB_RS_MAX_MAPPINGS },
};

union value {
	int number;
	struct timeval time;
	struct linger linger;
};

static const struct option *find_option(int level, int name)
{
	for (size_t i = 0; i < VB_COUNT(options); i++)
		if (options[i].level == level && options[i].name == name)
			return &options[i];
	return NULL;
}

static int normalize(const struct option *option, union value *value)
{
	switch (option->type) {
	case FLAG:
		value->number = value->number != 0;
		return 0;
	case TIME:
		return value->time.tv_sec < 0 || value->time.tv_usec < 0 ||
				       value->time.tv_usec > 999999
			       ? EDOM
			       : 0;
	case LINGER:
		return value->linger.l_linger < 0 ? EINVAL : 0;
	default:
		value->number = VB_MIN(VB_MAX(value->number, option->least), option->most);
		return 0;
	}
}

static int set_id_option(struct vb_rsocket *socket, int name, int value)
{
	return rdma_set_option(socket->id, RDMA_OPTION_ID, name, &value, sizeof(value)) ? errno : 0;
}

static int set_option(struct vb_rsocket *socket, int level, int name, const void *data,
		      socklen_t length)
{
	const struct option *option = find_option(level, name);
	bool has_stream = socket->state >= VB_RS_CONNECTING;
	union value value = { 0 };

	if (!option)
		return ENOPROTOOPT;
	if (!data)
		return EFAULT;
	if (length < option->size || (option->type == QUEUE_SIZE && has_stream))
		return EINVAL;
	memcpy(&value, data, option->size);

	int error = normalize(option, &value);
	if (error)
		return error;
	/* As with TCP, these are accepted when it is too late for them to matter. */
	if (level == SOL_SOCKET && (name == SO_SNDBUF || name == SO_RCVBUF) && has_stream)
		return 0;
	if (level == SOL_SOCKET && name == SO_REUSEADDR && !rdma_get_src_port(socket->id))
		error = set_id_option(socket, RDMA_OPTION_ID_REUSEADDR, value.number);
	if (level == IPPROTO_IPV6)
		error = set_id_option(socket, RDMA_OPTION_ID_AFONLY, value.number);
	if (!error)
		memcpy((char *)&socket->options + option->offset, &value, option->size);
	return error;
}

VB_EXPORT int rsetsockopt(int fd, int level, int name, const void *data, socklen_t length)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);

	return socket ? vb_rs_leave(socket, set_option(socket, level, name, data, length)) : -1;
}

static int get_status(struct vb_rsocket *socket, int name, int *status)
{
	switch (name) {
	case SO_ERROR:
		vb_rs_progress_fully(socket);
		*status = vb_rs_take_error(socket);
		return 0;
	case SO_TYPE:
		*status = SOCK_STREAM;
		return 0;
	case SO_DOMAIN:
		*status = socket->family;
		return 0;
	case SO_ACCEPTCONN:
		*status = socket->state == VB_RS_LISTENING;
		return 0;
	default:
		return ENOPROTOOPT;
	}
}

VB_EXPORT int rgetsockopt(int fd, int level, int name, void *data, socklen_t *length)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);
	if (!socket)
		return -1;
	if (!data || !length)
		return vb_rs_leave(socket, EFAULT);

	const struct option *option = find_option(level, name);
	int status = 0;

	if (!option && (level != SOL_SOCKET || get_status(socket, name, &status)))
		return vb_rs_leave(socket, ENOPROTOOPT);
	*length = VB_MIN(*length, option ? option->size : sizeof(status));
	memcpy(data, option ? (char *)&socket->options + option->offset : (char *)&status, *length);
	return vb_rs_leave(socket, 0);
}

VB_EXPORT int rfcntl(int fd, int command, ...)
{
	struct vb_rsocket *socket = vb_rs_enter(fd);
	if (!socket)
		return -1;

	va_list arguments;
	int result = 0;

	va_start(arguments, command);
	if (command == F_GETFL)
		result = O_RDWR | (socket->nonblocking ? O_NONBLOCK : 0);
	else if (command == F_SETFL)
		socket->nonblocking = va_arg(arguments, int) & O_NONBLOCK;
	else if (command == F_GETFD)
		result = fcntl(fd, F_GETFD);
	else if (command == F_SETFD)
		result = fcntl(fd, F_SETFD, va_arg(arguments, int));
	else
		result = vb_rs_fail(EINVAL);
	va_end(arguments);
	return vb_rs_leave(socket, result < 0 ? errno : 0) ? -1 : result;
}
