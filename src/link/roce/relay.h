/*
 * Processes that share a socket take turns to read it, but each executes only the packets of its
 * own connections, from either end. A packet that is half executed can be neither repeated nor
 * skipped, so a process that was killed in a bystander's packet would cost that one its QP.
 *
 * A reader that meets another's packet leaves the rest of its batch in shared memory. Nobody reads
 * on until the owner has taken it, which keeps the packets in order.
 */
#pragma once

#include "fabric/process.h"
#include "link/roce/outbox.h"

enum {
	VB_LARGEST_DATAGRAM = 1 << 16
};

/* A batch that has arrived, with room for VB_LARGEST_DATAGRAM bytes. */
struct vb_inbox {
	struct vb_batch_of_packets batch;
	size_t done; /* bytes of it */
	uint16_t source_port;
};

/* Whether a process's packets are left to it. Anyone stands in for one that is stopped or dead. */
static inline bool vb_relay_is_due_to(vb_pid owner)
{
	const struct vb_process *process = vb_process_get(owner);

	return owner != vb_self && vb_process_alive(owner) && !process->is_absent &&
	       process->wire == vb_process_get(vb_self)->wire;
}

/* Takes the turn to read, unless it is another's. That of a stopped process is taken from it. */
bool vb_relay_take_turn(struct vb_wire_record *wire);

static inline bool vb_relay_has_turn(const struct vb_wire_record *wire)
{
	return atomic_load_explicit(&wire->receiver.holder, memory_order_relaxed) == vb_self;
}

void vb_relay_end_turn(struct vb_wire_record *wire);

/* With the turn: fills the inbox with what the last reader left. False if it left nothing. */
bool vb_relay_take(struct vb_wire_record *wire, struct vb_inbox *inbox);

/* Leaves the rest of the inbox to `owner`, and ends the turn. */
void vb_relay_give(struct vb_wire_record *wire, const struct vb_inbox *inbox, vb_pid owner);
