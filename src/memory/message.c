#include "memory/message.h"

#include <unistd.h>

#include "fabric/sockets.h"

#define SUFFIX "memory"

struct vb_descriptor vb_letterbox_open(void)
{
	return vb_unix_listen(SOCK_DGRAM, SUFFIX);
}

bool vb_letterbox_is_our_users(vb_pid id)
{
	return vb_unix_maker((struct vb_socket_name){ id, SUFFIX }) == geteuid();
}

static bool enclose(struct vb_unix_message *message, struct vb_descriptor descriptor)
{
	int fd = vb_descriptor_number(descriptor);

	if (fd >= 0)
		message->fds[message->fd_count++] = fd;
	return fd >= 0;
}

bool vb_letter_send(struct vb_descriptor box, vb_pid to, struct vb_letter letter,
		    struct vb_descriptors enclosed)
{
	struct vb_unix_message message = { .bytes = &letter, .size = sizeof(letter) };

	letter.sender = vb_self;
	letter.has_pool = enclose(&message, enclosed.pool);
	letter.has_memory = enclose(&message, enclosed.memory);
	return vb_unix_send(vb_descriptor_number(box), &(struct vb_socket_name){ to, SUFFIX },
			    &message);
}

bool vb_letter_receive(struct vb_descriptor box, struct vb_letter *letter,
		       struct vb_descriptors *enclosed)
{
	struct vb_unix_message message = { .bytes = letter, .size = sizeof(*letter) };

	*letter = (struct vb_letter){ 0 };
	if (!vb_unix_receive(vb_descriptor_number(box), &message))
		return false;
	if (letter->has_pool)
		enclosed->pool = vb_descriptor_keep(message.fds[0]);
	if (letter->has_memory)
		enclosed->memory = vb_descriptor_keep(message.fds[!!letter->has_pool]);
	return true;
}
