/* Packets on their way out. Those of one size and route make a batch; batches leave together. */
#pragma once

#include "link/roce/census.h"
#include "link/roce/icrc.h"

enum {
	/* What UDP segmentation takes at once. */
	VB_BATCH_BYTES = 65000,
	VB_BATCH_PACKETS = 64,
	VB_OUTBOX_BATCHES = 8
};

/* Packets end to end, with their ICRCs. All but the last have `segment` bytes. */
struct vb_batch_of_packets {
	struct vb_route route;
	uint8_t *bytes;
	size_t size, segment;
};

struct vb_outbox {
	/* Never blocks: what cannot be sent is lost. */
	void (*transmit)(struct vb_outbox *outbox, const struct vb_batch_of_packets *batches,
			 unsigned count);
	/* Whether packets have reached our own socket, and are yet to be executed. May be NULL. */
	bool (*has_backlog)(void);
	unsigned send_window; /* packets that a peer's socket is taken to hold */
	vb_census *censuses;  /* those of the socket that it leads to, if any */
	bool one_by_one;

	struct vb_batch_of_packets batches[VB_OUTBOX_BATCHES];
	unsigned closed;    /* the batch after these takes the next packet, and may be empty */
	size_t begun;	    /* the size of the packet that is being written */
	bool begun_is_lost; /* to an injected fault */
	/* The newest ACK stands for those before it, so it waits for the flush. */
	bool has_ack;
	struct vb_route ack_route;
	struct vb_packet ack;
	struct vb_icrc_memo memo;
	uint8_t buffer[2 * VB_BATCH_BYTES];
};

/* Apart from an ACK that waits. */
static inline bool vb_outbox_is_empty(const struct vb_outbox *outbox)
{
	return !outbox->batches[0].size;
}

/* Forgets what it holds. */
void vb_outbox_clear(struct vb_outbox *outbox);

/*
 * Writes a packet's headers, and returns the place for its payload. It is sent only if committed.
 */
uint8_t *vb_outbox_begin(struct vb_outbox *outbox, const struct vb_route *route,
			 const struct vb_packet *packet);

/* `payload` is copied to that place as the ICRC is computed. It is NULL if it is there already. */
void vb_outbox_commit(struct vb_outbox *outbox, const void *payload, size_t length);

/* Both at once, copying `packet->payload`. */
void vb_outbox_add(struct vb_outbox *outbox, const struct vb_route *route,
		   const struct vb_packet *packet);

void vb_outbox_acknowledge(struct vb_outbox *outbox, const struct vb_route *route,
			   const struct vb_packet *ack);

/* Adds the waiting ACK, if there is one, behind what is there. */
void vb_outbox_release_ack(struct vb_outbox *outbox);

void vb_outbox_flush(struct vb_outbox *outbox);
