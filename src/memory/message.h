/* Datagrams between the processes of a fabric, over Unix sockets in its directory. */
#pragma once

#include "memory/peers.h"

enum vb_message_kind {
	VB_MESSAGE_ASK,	  /* for the descriptors of `subject` */
	VB_MESSAGE_GIVE,  /* carries them */
	VB_MESSAGE_ENDED, /* one of the receiver's regions has been deregistered */
	VB_MESSAGE_COPY,  /* see memory/owner_copy.h */
};

struct vb_message {
	uint32_t kind;
	vb_pid sender, subject;
	uint16_t has_memory, has_pool;
	uint64_t address, serial;
};

/* This process's socket; none on failure. */
struct vb_descriptor vb_message_socket_open(void);

/* Whether the kernel says that this process's user made that process's socket. */
bool vb_message_socket_is_our_users(vb_pid id);

/* Neither blocks. */
bool vb_message_send(struct vb_descriptor socket, vb_pid to, struct vb_message message,
		     struct vb_descriptors enclosed);
bool vb_message_receive(struct vb_descriptor socket, struct vb_message *message,
			struct vb_descriptors *enclosed);
