/* Reading the host's packets, for whichever process they are, and answering them. */
#pragma once

#include "link/roce/protocol.h"

struct vb_receiver_handlers {
	/* One of this process's QPs has had a response. No guard is held. */
	void (*answered)(uint32_t qpn);
	bool (*manage)(const struct vb_route *route, const struct vb_packet *packet);
};

/* After vb_sender_start(). */
void vb_receiver_start(struct vb_wire_record *record, const struct vb_receiver_handlers *handlers);

/*
 * False if it is another's turn, or a packet has to wait. `polling_at` is the time if the caller is
 * polling a CQ, and otherwise 0. `acks_may_wait` is for vb_sender_offer_ack().
 */
bool vb_receiver_run(unsigned batches, uint64_t polling_at, const atomic_bool *acks_may_wait);

/* Whether a packet is waiting. This process then keeps the turn, and must run again soon. */
bool vb_receiver_holds_packet(void);

/* Whether a long batch has come since the last call. */
bool vb_receiver_saw_stream(void);

/* Waits until the packets that any process is receiving have been answered. */
void vb_receiver_await_responses(void);

void vb_receiver_forget(void);

/* Lets the packet in hand finish, and receives no more. */
void vb_receiver_finish_at_exit(void);
