/*
 * RDMA netlink. The program gets a real netlink socket of a protocol that has no kernel behind it,
 * so bind(), poll() and the like need nothing of us. The kernel refuses each request that is sent
 * on it, and we then answer by sending the socket messages from itself.
 */

/* Fortified headers would define some of these functions themselves. */
#undef _FORTIFY_SOURCE

#include "provider/sysfs/netlink.h"

#include <linux/netlink.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "base/cancellation.h"
#include "shim/intercept.h"

/* libc's names are reserved, and a macro cannot bracket a parameter list.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
 * NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

enum {
	/* Marks our sockets, as the value of an option that means nothing to netlink. */
	MARK = 0x5642,
	MAX_BACKLOGS = 64
};

/* The part of a reply for which the socket had no room. Each receive sends more of it. */
struct backlog {
	int fd;
	ino_t socket;
	uint32_t port;
	struct vb_netlink_reply reply;
	size_t sent;
};

/* Whoever takes a backlog out of its slot owns it, so there is no lock for fork() to copy. */
static struct slot {
	_Atomic ino_t socket; /* 0 if the slot is free */
	struct backlog *_Atomic backlog;
} slots[MAX_BACKLOGS];

static atomic_bool has_sockets;
static atomic_uint backlog_count;

VB_REAL_CALL(int, socket, (int family, int type, int protocol), (family, type, protocol),
	     SYS_socket, family, type, protocol)

VB_EXPORT int socket(int family, int type, int protocol)
{
	if (family != AF_NETLINK || protocol != NETLINK_RDMA)
		return real_socket(family, type, protocol);

	int fd = real_socket(family, type, NETLINK_USERSOCK);

	has_sockets = true;
	if (fd >= 0)
		setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &(int){ MARK }, sizeof(int));
	return fd;
}

static bool has_option(int fd, int option, int wanted)
{
	int value;

	return !getsockopt(fd, SOL_SOCKET, option, &value, &(socklen_t){ sizeof(value) }) &&
	       value == wanted;
}

static bool is_ours(int fd)
{
	return has_option(fd, SO_RCVLOWAT, MARK) && has_option(fd, SO_DOMAIN, AF_NETLINK);
}

static ino_t socket_at(int fd)
{
	struct stat status;

	return fstat(fd, &status) || !S_ISSOCK(status.st_mode) ? 0 : status.st_ino;
}

/* A connected socket takes messages only from its peer, so no other process can answer for us. */
static void connect_to(int fd, uint32_t port)
{
	const struct sockaddr_nl peer = { .nl_family = AF_NETLINK, .nl_pid = port };

	syscall(SYS_connect, fd, &peer, sizeof(peer));
}

/* Each message is a datagram of its own, which any buffer can hold. True if all have gone. */
static bool send_more(struct backlog *backlog)
{
	connect_to(backlog->fd, backlog->port);
	while (backlog->sent < backlog->reply.size) {
		const struct nlmsghdr *message = (void *)(backlog->reply.bytes + backlog->sent);

		if (syscall(SYS_sendto, backlog->fd, message, (size_t)message->nlmsg_len,
			    MSG_DONTWAIT, NULL, 0) < 0)
			break;
		backlog->sent += message->nlmsg_len;
	}
	connect_to(backlog->fd, 0);
	return backlog->sent == backlog->reply.size;
}

static void drop(struct slot *slot, struct backlog *backlog)
{
	free(backlog->reply.bytes);
	free(backlog);
	backlog_count--;
	slot->socket = 0;
}

/*
 * Sends more of the socket's backlog. With `tidies`, also drops those of sockets that are closed.
 */
static bool serve_backlogs(int fd, bool tidies)
{
	ino_t socket = socket_at(fd);
	bool remains = false;

	for (struct slot *slot = slots; backlog_count && slot < slots + MAX_BACKLOGS; slot++) {
		struct backlog *backlog = tidies || slot->socket == socket
						  ? atomic_exchange(&slot->backlog, NULL)
						  : NULL;

		if (!backlog)
			continue;
		if (backlog->socket == socket)
			backlog->fd = fd;
		if (socket_at(backlog->fd) != backlog->socket || send_more(backlog)) {
			drop(slot, backlog);
		} else {
			remains |= backlog->socket == socket;
			slot->backlog = backlog;
		}
	}
	return remains;
}

static bool keep(const struct backlog *backlog)
{
	struct backlog *copy = malloc(sizeof(*copy));

	for (struct slot *slot = slots; copy && slot < slots + MAX_BACKLOGS; slot++) {
		if (atomic_compare_exchange_strong(&slot->socket, &(ino_t){ 0 }, backlog->socket)) {
			*copy = *backlog;
			backlog_count++;
			slot->backlog = copy;
			return true;
		}
	}
	free(copy);
	return false;
}

/* Returns 0 or an errno value. */
static int answer(int fd, const void *requests, size_t size)
{
	VB_NO_CANCELLATION;
	struct backlog backlog = { .fd = fd, .socket = socket_at(fd) };
	struct sockaddr_nl own = { 0 };

	/* Linux too runs one dump at a time on a socket. */
	if (serve_backlogs(fd, true))
		return EBUSY;
	if (getsockname(fd, (struct sockaddr *)&own, &(socklen_t){ sizeof(own) }))
		return errno;
	backlog.port = own.nl_pid;
	if (!verbena_netlink_answer(requests, size, backlog.port, &backlog.reply))
		return ENOBUFS;

	bool is_sent = send_more(&backlog);

	if (!is_sent && keep(&backlog))
		return 0;
	free(backlog.reply.bytes);
	return is_sent ? 0 : ENOBUFS;
}

VB_COLD static ssize_t after_refusal(int fd, const struct iovec *parts, size_t count)
{
	size_t size = 0;

	if (!is_ours(fd))
		return vb_fail_call(ECONNREFUSED);
	for (size_t i = 0; i < count; i++)
		size += parts[i].iov_len;

	char *requests = malloc(size + 1), *end = requests;

	for (size_t i = 0; requests && i < count; i++) {
		if (parts[i].iov_len)
			end = mempcpy(end, parts[i].iov_base, parts[i].iov_len);
	}

	int err = requests ? answer(fd, requests, size) : ENOBUFS;

	free(requests);
	return err ? vb_fail_call(err) : (ssize_t)size;
}

#define SEND(name, parameters, arguments, parts, count, ...)              \
	VB_REAL_CALL(ssize_t, name, parameters, arguments, __VA_ARGS__)   \
	VB_EXPORT ssize_t name parameters                                 \
	{                                                                 \
		ssize_t result = real_##name arguments;                   \
                                                                          \
		return result < 0 && has_sockets && errno == ECONNREFUSED \
			       ? after_refusal(fd, parts, count)          \
			       : result;                                  \
	}

#define ONE_PART (&(struct iovec){ (void *)bytes, size })

SEND(send, (int fd, const void *bytes, size_t size, int flags), (fd, bytes, size, flags), ONE_PART,
     1, SYS_sendto, fd, bytes, size, flags, NULL, 0)
SEND(sendto,
     (int fd, const void *bytes, size_t size, int flags, __CONST_SOCKADDR_ARG to, socklen_t length),
     (fd, bytes, size, flags, to, length), ONE_PART, 1, SYS_sendto, fd, bytes, size, flags,
     to.__sockaddr__, length)
SEND(sendmsg, (int fd, const struct msghdr *message, int flags), (fd, message, flags),
     message->msg_iov, message->msg_iovlen, SYS_sendmsg, fd, message, flags)

/* Programs believe only what comes from the kernel, whose port is 0. */
static void after_receiving(int fd, void *sender, socklen_t room, const socklen_t *length)
{
	struct sockaddr_nl *address = sender;
	int before = errno;

	if (address && room >= sizeof(*address) && *length == sizeof(*address) &&
	    address->nl_family == AF_NETLINK && is_ours(fd))
		address->nl_pid = 0;
	if (backlog_count)
		serve_backlogs(fd, false);
	errno = before;
}

#define RECEIVE(name, parameters, arguments, sender, length, ...)                \
	VB_REAL_CALL(ssize_t, name, parameters, arguments, __VA_ARGS__)          \
	VB_EXPORT ssize_t name parameters                                        \
	{                                                                        \
		if (vb_likely(!has_sockets))                                     \
			return real_##name arguments;                            \
                                                                                 \
		const socklen_t *sender_length = length;                         \
		socklen_t sender_room = sender_length ? *sender_length : 0;      \
		ssize_t result = real_##name arguments;                          \
                                                                                 \
		if (result >= 0)                                                 \
			after_receiving(fd, sender, sender_room, sender_length); \
		return result;                                                   \
	}

RECEIVE(recv, (int fd, void *to, size_t size, int flags), (fd, to, size, flags), NULL, NULL,
	SYS_recvfrom, fd, to, size, flags, NULL, NULL)
RECEIVE(__recv_chk, (int fd, void *to, size_t size, size_t room, int flags),
	(fd, to, size, room, flags), NULL, NULL, SYS_recvfrom, fd, to, VB_MIN(size, room), flags,
	NULL, NULL)
RECEIVE(recvfrom,
	(int fd, void *to, size_t size, int flags, __SOCKADDR_ARG from, socklen_t *length),
	(fd, to, size, flags, from, length), from.__sockaddr__, from.__sockaddr__ ? length : NULL,
	SYS_recvfrom, fd, to, size, flags, from.__sockaddr__, length)
RECEIVE(__recvfrom_chk,
	(int fd, void *to, size_t size, size_t room, int flags, void *from, socklen_t *length),
	(fd, to, size, room, flags, from, length), from, from ? length : NULL, SYS_recvfrom, fd, to,
	VB_MIN(size, room), flags, from, length)
RECEIVE(recvmsg, (int fd, struct msghdr *message, int flags), (fd, message, flags),
	message ? message->msg_name : NULL, message ? &message->msg_namelen : NULL, SYS_recvmsg, fd,
	message, flags)

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
 * NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses) */
