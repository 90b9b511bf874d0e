/* Datagrams between the processes of a fabric, over Unix sockets in its directory. */
#pragma once

#include "memory/peers.h"

enum vb_letter_kind {
	VB_LETTER_ASK,	 /* for the descriptors of `subject` */
	VB_LETTER_GIVE,	 /* carries them */
	VB_LETTER_ENDED, /* one of the receiver's regions has been deregistered */
};

struct vb_letter {
	uint32_t kind;
	vb_pid sender, subject;
	uint16_t has_memory, has_pool;
	uint64_t address, serial;
};

/* This process's socket, or -1. */
int vb_letterbox_open(void);

/* Neither blocks. */
bool vb_letter_send(int box, vb_pid to, struct vb_letter letter, struct vb_descriptors enclosed);
bool vb_letter_receive(int box, struct vb_letter *letter, struct vb_descriptors *enclosed);
