/* Carrying the connection manager's messages between processes. */
#pragma once

#include "fabric/ports.h"
#include "link/roce/packet.h"
#include "object/route.h"
#include "transport/mad.h"

/* The other end of an exchange. */
struct vb_cm_peer {
	vb_pid process; /* 0 until a request has been routed */
	uint32_t host;	/* its node; 0 outside the fabric */
	uint8_t gid[16];
	uint8_t port;	    /* the index of our port that reaches it, among those of all devices */
	uint8_t sgid_index; /* and of the GID on that port */
	bool is_on_other_link; /* we would send it packets, and it has no socket to get them */
};

/* What a connection manager's mailbox holds. */
struct vb_cm_message {
	struct vb_cm_peer sender;
	struct vb_mad mad;
	uint8_t destination[16]; /* the GID that it was sent to */
};

/* Runs on the service thread. The message's header has been checked. */
typedef void vb_cm_receiver(const struct vb_cm_peer *sender, const struct vb_mad *mad);

/* Once each time that the process joins. `ports` has the id of each device's ports, and then 0. */
int vb_management_attach(const uint32_t ports[VB_PROCESS_PORTS], vb_cm_receiver *receiver);
bool vb_management_is_attached(void);

/* Finds the port that has an address, and the address of ours that would be used to reach it. */
bool vb_management_locate(const uint8_t address[16], struct vb_cm_peer *peer, uint8_t source[16]);

/* If another of our ports than the peer's has `source`, reaches the peer from that one instead. */
void vb_management_use_source(struct vb_cm_peer *peer, const uint8_t source[16]);

/* The record of our port that reaches the peer. */
const struct vb_port_record *vb_management_port(const struct vb_cm_peer *peer);

/* The way to the peer, with the conditions of the paths there and back. */
struct vb_way vb_management_way(const struct vb_cm_peer *peer);

/* Whether the peer's host could tell us now that a process, known since then, has ended. */
bool vb_management_hears_of_death(const struct vb_cm_peer *peer, uint64_t since);

/* Never blocks. A request that nobody listens for comes back to us, to be rejected. */
void vb_management_send(struct vb_cm_peer *peer, const struct vb_mad *mad);

/* Passes a packet for QP 1 to the process that it concerns. False if it is no CM message. */
bool vb_management_arrive(const struct vb_route *route, const struct vb_packet *packet);
