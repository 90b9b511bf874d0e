/*
 * The RoCE protocol's core. It is given packets and the time, and puts packets in an outbox: it
 * opens no socket and reads no clock, so tests can drive it through any history.
 */
#pragma once

#include "fabric/traffic.h"
#include "link/roce/connection.h"
#include "transport/retry.h"

/* The QP's send PSN has been set. */
void vb_roce_start_sending(struct vb_arena *arena, struct vb_qp_record *qp);

/*
 * With the requester's lock, for a connected QP: completes what is acknowledged and sends what it
 * may. Returns whether anything is still under way; `requester->retry_at` then says when to call
 * again if no packet comes.
 */
bool vb_roce_run(struct vb_requester *requester, struct vb_guard *guard, struct vb_outbox *outbox,
		 uint64_t now);

/* Sends a UD request, and leaves it to the caller to complete. */
enum vb_outcome vb_roce_send_datagram(struct vb_requester *requester, struct vb_guard *guard,
				      const struct vb_send_wqe *wqe, struct vb_outbox *outbox);

/* One packet's arrival. Only one thread of a host may be handling any. */
struct vb_arrival {
	struct vb_guard *guard;
	struct vb_outbox *outbox;
	struct vb_route route;
	uint16_t source_port, likely_ip_id;
	struct vb_icrc_memo memo;
	/* Takes a datagram for QP 1. False if it is no CM message. */
	bool (*manage)(const struct vb_route *route, const struct vb_packet *packet);
	uint32_t last_listener; /* 0 for each new packet */
	bool is_overtaken;	/* we were stopped with it, and another process has read on */

	/* Out: a QP whose requester has something new to act on, and its owner; a QP that was
	 * asked. */
	uint32_t answered;
	vb_pid answered_owner;
	bool wake_owner;
	uint32_t asked;
	vb_pid due_to; /* out: the process that has to execute the packet, if it is not this one */
};

/*
 * False if the packet is due to another process, or something that it needs is busy. It then has to
 * be given again, before any other.
 */
bool vb_roce_receive(struct vb_arrival *arrival, const uint8_t *bytes, size_t size);

/*
 * The two halves of vb_roce_receive(), for a connected QP that the packet is rightly addressed to.
 */
bool vb_roce_take_request(struct vb_arrival *arrival, const struct vb_responder *responder,
			  const struct vb_packet *packet);
bool vb_roce_take_response(struct vb_arrival *arrival, const struct vb_responder *requester,
			   const struct vb_packet *packet);

/* Counts a dropped packet. Returns true, as for any packet that has been dealt with. */
static inline bool vb_roce_drop(enum vb_drop reason)
{
	vb_traffic_count_drop(reason);
	return true;
}
