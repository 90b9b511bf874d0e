#include "support/descriptors.h"

#include "support/waiting.h"

#include <string.h>
#include <sys/socket.h>

union enclosure {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

void send_with_descriptor(int socket, const void *data, size_t length, int fd)
{
	union enclosure enclosure = { .room = { 0 } };
	struct iovec body = { (void *)data, length };
	struct msghdr message = { .msg_iov = &body,
				  .msg_iovlen = 1,
				  .msg_control = &enclosure,
				  .msg_controllen = fd < 0 ? 0 : sizeof(enclosure) };

	enclosure.header.cmsg_level = SOL_SOCKET;
	enclosure.header.cmsg_type = SCM_RIGHTS;
	enclosure.header.cmsg_len = CMSG_LEN(sizeof(fd));
	memcpy(enclosure.room + CMSG_LEN(0), &fd, sizeof(fd));
	REQUIRE(sendmsg(socket, &message, MSG_NOSIGNAL) == (ssize_t)length);
}

int receive_with_descriptor(int socket, void *data, size_t length)
{
	union enclosure enclosure;
	struct iovec body = { data, length };
	struct msghdr message = { .msg_iov = &body,
				  .msg_iovlen = 1,
				  .msg_control = &enclosure,
				  .msg_controllen = sizeof(enclosure) };
	int fd = -1;

	REQUIRE(readable_within(socket, PATIENCE_MS));
	REQUIRE(recvmsg(socket, &message, 0) == (ssize_t)length);
	if (message.msg_controllen)
		memcpy(&fd, enclosure.room + CMSG_LEN(0), sizeof(fd));
	return fd;
}
