/* Datagrams between the processes of a fabric, over Unix sockets in its directory. */
#pragma once

#include "memory/peers.h"

enum vb_letter_kind {
	VB_LETTER_ASK,	 /* for the descriptors of `subject` */
	VB_LETTER_GIVE,	 /* carries them */
	VB_LETTER_ENDED, /* one of the receiver's regions has been deregistered */
	VB_LETTER_COPY,	 /* see memory/owner_copy.h */
};

struct vb_letter {
	uint32_t kind;
	vb_pid sender, subject;
	uint16_t has_memory, has_pool;
	uint64_t address, serial;
};

/* This process's socket; none on failure. */
struct vb_descriptor vb_letterbox_open(void);

/* Whether the kernel says that this process's user made that process's socket. */
bool vb_letterbox_is_our_users(vb_pid id);

/* Neither blocks. */
bool vb_letter_send(struct vb_descriptor box, vb_pid to, struct vb_letter letter,
		    struct vb_descriptors enclosed);
bool vb_letter_receive(struct vb_descriptor box, struct vb_letter *letter,
		       struct vb_descriptors *enclosed);
