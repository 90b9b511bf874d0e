/* Sends and receives the datagrams that carry descriptors between processes. */
#include "memory/message.h"

#include <unistd.h>

#include "fabric/sockets.h"

#define SUFFIX "memory"

struct vb_descriptor vb_message_socket_open(void)
{
	return vb_unix_listen(SOCK_DGRAM, SUFFIX);
}

bool vb_message_socket_is_our_users(vb_pid id)
{
	return vb_unix_maker((struct vb_socket_name){ id, SUFFIX }) == geteuid();
}

static bool enclose(struct vb_unix_message *datagram, struct vb_descriptor descriptor)
{
	int fd = vb_descriptor_number(descriptor);

	if (fd >= 0)
		datagram->fds[datagram->fd_count++] = fd;
	return fd >= 0;
}

bool vb_message_send(struct vb_descriptor socket, vb_pid to, struct vb_message message,
		     struct vb_descriptors enclosed)
{
	struct vb_unix_message datagram = { .bytes = &message, .size = sizeof(message) };

	message.sender = vb_self;
	message.has_pool = enclose(&datagram, enclosed.pool);
	message.has_memory = enclose(&datagram, enclosed.memory);
	return vb_unix_send(vb_descriptor_number(socket), &(struct vb_socket_name){ to, SUFFIX },
			    &datagram);
}

bool vb_message_receive(struct vb_descriptor socket, struct vb_message *message,
			struct vb_descriptors *enclosed)
{
	struct vb_unix_message datagram = { .bytes = message, .size = sizeof(*message) };

	*message = (struct vb_message){ 0 };
	if (!vb_unix_receive(vb_descriptor_number(socket), &datagram))
		return false;
	if (message->has_pool)
		enclosed->pool = vb_descriptor_keep(datagram.fds[0]);
	if (message->has_memory)
		enclosed->memory = vb_descriptor_keep(datagram.fds[!!message->has_pool]);
	return true;
}
