#include "memory/letter.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "memory/system.h"

union enclosure {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(struct vb_descriptors))];
};

static struct sockaddr_un address_of(vb_pid id)
{
	return vb_process_socket(id, "memory");
}

int vb_letterbox_open(void)
{
	struct sockaddr_un address = address_of(vb_self);
	int box = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (box >= 0 && bind(box, (struct sockaddr *)&address, sizeof(address))) {
		int error = errno;

		vb_close(&box);
		errno = error;
	}
	return box;
}

bool vb_letter_send(int box, vb_pid to, struct vb_letter letter, struct vb_descriptors enclosed)
{
	struct sockaddr_un address = address_of(to);
	struct iovec body = { &letter, sizeof(letter) };
	struct msghdr message = { .msg_name = &address,
				  .msg_namelen = sizeof(address),
				  .msg_iov = &body,
				  .msg_iovlen = 1 };
	union enclosure enclosure = { .room = { 0 } };
	int fds[] = { enclosed.memory >= 0 ? enclosed.memory : enclosed.pool, enclosed.pool };

	letter.sender = vb_self;
	letter.has_memory = enclosed.memory >= 0;
	letter.has_pool = enclosed.pool >= 0;

	size_t size = (size_t)(letter.has_memory + letter.has_pool) * sizeof(int);

	if (size) {
		enclosure.header.cmsg_len = CMSG_LEN(size);
		enclosure.header.cmsg_level = SOL_SOCKET;
		enclosure.header.cmsg_type = SCM_RIGHTS;
		memcpy(enclosure.room + CMSG_LEN(0), fds, size);
		message.msg_control = &enclosure;
		message.msg_controllen = CMSG_SPACE(size);
	}
	return sendmsg(box, &message, MSG_NOSIGNAL) >= 0;
}

bool vb_letter_receive(int box, struct vb_letter *letter, struct vb_descriptors *enclosed)
{
	union enclosure enclosure = { .room = { 0 } };
	struct iovec body = { letter, sizeof(*letter) };
	struct msghdr message = { .msg_iov = &body,
				  .msg_iovlen = 1,
				  .msg_control = &enclosure,
				  .msg_controllen = sizeof(enclosure) };
	int fds[] = { -1, -1 };

	*letter = (struct vb_letter){ 0 };
	if (recvmsg(box, &message, MSG_CMSG_CLOEXEC) < 0)
		return false;
	if (message.msg_controllen && enclosure.header.cmsg_type == SCM_RIGHTS)
		memcpy(fds, enclosure.room + CMSG_LEN(0), enclosure.header.cmsg_len - CMSG_LEN(0));
	if (message.msg_flags & MSG_CTRUNC)
		vb_log("out of file descriptors: a peer's memory may be out of reach");
	enclosed->memory = letter->has_memory ? fds[0] : -1;
	enclosed->pool = letter->has_memory ? fds[1] : fds[0];
	return true;
}
