/*
 * A queue of small fixed-size messages that any process of the fabric can post to. It is a FIFO in
 * the fabric directory, so its descriptor works with poll, epoll, O_NONBLOCK and signals just as a
 * kernel driver's event descriptor does.
 */
#pragma once

#include <stdbool.h>

#include "fabric/layout.h"
#include "fabric/service.h"

/* The owner above a serial number. Never reused; 0 is no mailbox. */
typedef uint64_t vb_address;

/* Serial numbers that peers know without being told. */
enum {
	VB_MAILBOX_ALERTS,
	VB_MAILBOX_CM,
	VB_MAILBOX_WELL_KNOWN
};

/* One that the program reads. It may have closed `fd`, so `file` says whether it is still ours. */
struct vb_mailbox {
	vb_address address;
	int fd;
	struct vb_file_id file;
};

static inline vb_address vb_mailbox_address(vb_pid owner, uint32_t serial)
{
	return (uint64_t)owner << 32 | serial;
}

static inline vb_pid vb_mailbox_owner(vb_address address)
{
	return (vb_pid)(address >> 32);
}

int vb_mailbox_open(struct vb_mailbox *mailbox);
void vb_mailbox_close(struct vb_mailbox *mailbox);

/* Makes one that the service thread reads, until the process leaves the fabric. */
int vb_mailbox_watch(struct vb_watch *watch, vb_address address);

/*
 * A mailbox is named after its process, and goes when that leaves the fabric. These keep it under
 * another name meanwhile, and then give it a new address. Its descriptor stays the same.
 */
void vb_mailbox_park(struct vb_mailbox *mailbox, const char *parked_name);
void vb_mailbox_unpark(struct vb_mailbox *mailbox, const char *parked_name);

/* Never blocks. False if the mailbox is gone or full. */
bool vb_mailbox_post(vb_address address, const void *message, size_t size);

/* Closes the descriptors that posting has kept open: their mailboxes may be gone. */
void vb_mailboxes_let_go(void);

/* Takes out the waiting messages that `unwanted` picks, and keeps the order of the rest. */
void vb_mailbox_withdraw(const struct vb_mailbox *mailbox, size_t size,
			 bool (*unwanted)(const void *message, const void *argument),
			 const void *argument);
