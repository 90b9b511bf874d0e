/* Opens the Unix sockets in the fabric's directory, and passes descriptors over them. */
#include "fabric/sockets.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/cancellation.h"

union enclosure {
	struct cmsghdr header;
	char room[CMSG_SPACE(VB_MAX_ENCLOSED * sizeof(int))];
};

/* A system call that takes a socket's path. */
struct call {
	bool (*make)(struct call *call);
	int fd;
	struct msghdr *message;
	struct sockaddr_un address;
	bool done;
};

static void call_in_directory(void *argument)
{
	struct call *call = argument;

	call->done = !fchdir(vb_fabric_dir()) && call->make(call);
}

/* Sockets have no calls like openat(), and the directory's path may be too long or out of reach. */
static bool call_with_name(struct call *call, struct vb_socket_name socket)
{
	VB_NO_CANCELLATION;
	char name[VB_FILE_NAME_MAX], *path = call->address.sun_path;
	int directory_fd = vb_fabric_dir();

	if (directory_fd < 0)
		return false;
	call->address.sun_family = AF_UNIX;
	vb_process_file(socket.owner, socket.suffix, name);
	snprintf(path, sizeof(call->address.sun_path), "/proc/thread-self/fd/%d/%s", directory_fd,
		 name);
	if (call->make(call))
		return true;
	if (errno != ENOENT || !access("/proc/thread-self", F_OK))
		return false;
	/* There is no /proc, as after chroot(). */
	snprintf(path, sizeof(call->address.sun_path), "%s", name);
	return vb_run_aside(call_in_directory, call) && call->done;
}

static bool make_bind(struct call *call)
{
	return !bind(call->fd, (struct sockaddr *)&call->address, sizeof(call->address));
}

static bool make_connect(struct call *call)
{
	return !connect(call->fd, (struct sockaddr *)&call->address, sizeof(call->address));
}

static bool make_send(struct call *call)
{
	return sendmsg(call->fd, call->message, MSG_NOSIGNAL) >= 0;
}

static struct vb_descriptor open_socket(int type, bool (*make)(struct call *call),
					struct vb_socket_name name)
{
	struct vb_descriptor kept =
		vb_descriptor_keep(socket(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));

	if (vb_descriptor_is_set(kept) &&
	    !call_with_name(&(struct call){ .make = make, .fd = vb_descriptor_number(kept) }, name))
		vb_descriptor_close(&kept);
	return kept;
}

struct vb_descriptor vb_unix_listen(int type, const char *suffix)
{
	struct vb_descriptor kept =
		open_socket(type, make_bind, (struct vb_socket_name){ vb_self, suffix });
	char name[VB_FILE_NAME_MAX];

	if (!vb_descriptor_is_set(kept))
		return kept;
	vb_process_file(vb_self, suffix, name);
	vb_fabric_share_file(name);
	if (type == SOCK_STREAM && listen(vb_descriptor_number(kept), SOMAXCONN))
		vb_descriptor_close(&kept);
	return kept;
}

struct vb_descriptor vb_unix_connect(struct vb_socket_name to)
{
	return open_socket(SOCK_STREAM, make_connect, to);
}

uid_t vb_unix_maker(struct vb_socket_name socket)
{
	char name[VB_FILE_NAME_MAX];
	struct stat status;

	vb_process_file(socket.owner, socket.suffix, name);
	return fstatat(vb_fabric_dir(), name, &status, AT_SYMLINK_NOFOLLOW) ? (uid_t)-1
									    : status.st_uid;
}

bool vb_unix_send(int fd, const struct vb_socket_name *to, const struct vb_unix_message *message)
{
	VB_NO_CANCELLATION;
	size_t size = message->fd_count * sizeof(int);
	union enclosure enclosure = { .room = { 0 } };
	struct iovec body = { message->bytes, message->size };
	struct msghdr header = { .msg_iov = &body, .msg_iovlen = 1 };
	struct call call = { .make = make_send, .fd = fd, .message = &header };

	if (size) {
		enclosure.header.cmsg_len = CMSG_LEN(size);
		enclosure.header.cmsg_level = SOL_SOCKET;
		enclosure.header.cmsg_type = SCM_RIGHTS;
		memcpy(enclosure.room + CMSG_LEN(0), message->fds, size);
		header.msg_control = &enclosure;
		header.msg_controllen = CMSG_SPACE(size);
	}
	if (!to)
		return make_send(&call);
	header.msg_name = &call.address;
	header.msg_namelen = sizeof(call.address);
	return call_with_name(&call, *to);
}

bool vb_unix_receive(int fd, struct vb_unix_message *message)
{
	VB_NO_CANCELLATION;
	union enclosure enclosure = { .room = { 0 } };
	struct iovec body = { message->bytes, message->size };
	struct msghdr header = { .msg_iov = &body,
				 .msg_iovlen = 1,
				 .msg_control = &enclosure,
				 .msg_controllen = sizeof(enclosure) };

	message->fd_count = 0;
	memset(message->fds, -1, sizeof(message->fds));
	if (recvmsg(fd, &header, MSG_CMSG_CLOEXEC) <= 0)
		return false;
	if (header.msg_controllen && enclosure.header.cmsg_type == SCM_RIGHTS) {
		message->fd_count =
			(unsigned)((enclosure.header.cmsg_len - CMSG_LEN(0)) / sizeof(int));
		memcpy(message->fds, enclosure.room + CMSG_LEN(0), message->fd_count * sizeof(int));
	}
	return true;
}
