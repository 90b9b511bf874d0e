/* The link between hosts: the protocol's core joined to the socket, the clock and threads. */
#pragma once

#include "link/roce/protocol.h"
#include "link/roce/socket.h"

struct vb_wire_handlers {
	/* One of this process's QPs has had a response. No guard is held. */
	void (*answered)(uint32_t qpn);
	bool (*manage)(const struct vb_route *route, const struct vb_packet *packet);
};

/* Its `fd` is -1 unless the wire is open. */
extern struct vb_socket vb_wire_socket;

static inline bool vb_wire_is_open(void)
{
	return vb_wire_socket.fd >= 0;
}

/* Once in each process. Does nothing unless the settings ask for packets. */
bool vb_wire_open(const struct vb_wire_handlers *handlers, struct vb_error *error);

/* This process's outbox. Closing it sends what it holds. */
struct vb_outbox *vb_wire_open_outbox(void);

/* `qpn` is the QP that was sending, or 0. */
void vb_wire_close_outbox(uint32_t qpn, uint64_t now);

/* Receives for the whole host, from a thread that is polling a CQ. False if nothing came. */
bool vb_wire_poll(void);

/* How long this process's threads may be expected to go on polling. 0 if they are not. */
uint64_t vb_wire_pollers_trusted_for(uint64_t now);

/* Receives what is waiting, from a thread that may not come back. */
void vb_wire_drain(void);

/* Waits until the packets that are being received, if any, have been answered. */
void vb_wire_await_responses(void);

/* The caller is going to sleep or to drop a QP: nothing may wait for its next poll. */
void vb_wire_stop_polling(void);
