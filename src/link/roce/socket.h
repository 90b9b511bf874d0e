/* The host's one UDP socket. */
#pragma once

#include "base/descriptor.h"
#include "fabric/interface.h"
#include "link/roce/outbox.h"

/*
 * Without an interface to serve, the socket has a loopback port of its own. Packets are still built
 * for the port's address and UDP port 4791, and all of them come back to it. All the nodes of
 * a cluster share one such socket, and their addresses travel as loopback addresses.
 */
struct vb_socket {
	struct vb_descriptor descriptor;
	const struct vb_interfaces *interfaces;
	const struct vb_interface *interface; /* the first */
	bool is_loopback;
	int family;
	uint16_t port;
	bool segments; /* the kernel and the interface take whole batches */
};

/* A new socket, or -1. `interfaces` is NULL for loopback. */
int vb_socket_bind(const struct vb_interfaces *interfaces, struct vb_error *error);

void vb_socket_adopt(struct vb_socket *socket, struct vb_descriptor descriptor,
		     const struct vb_interfaces *interfaces, bool is_loopback);

/* How many of the largest packets its receive buffer holds, with room to spare. */
unsigned vb_socket_send_window(const struct vb_socket *socket);

/* At most VB_OUTBOX_BATCHES, in one system call. */
void vb_socket_send(struct vb_socket *socket, const struct vb_batch_of_packets *batches,
		    unsigned count);

/* Fills `batch->bytes`, which has room for `room`. False if nothing is waiting. */
bool vb_socket_receive(const struct vb_socket *socket, struct vb_batch_of_packets *batch,
		       size_t room, uint16_t *source_port);

/* From now on, received routes have their hop limit. Each packet pays for it. */
void vb_socket_report_whole_routes(const struct vb_socket *socket);

bool vb_socket_has_input(const struct vb_socket *socket);

/*
 * Whether the kernel has a route through one of the interfaces, and from which address. It prefers
 * the kernel's own choice among them, and sends nothing.
 */
bool vb_socket_find_source(const struct vb_socket *socket, const uint8_t address[16],
			   uint8_t source[16]);

int vb_socket_set_membership(const struct vb_socket *socket, const uint8_t group[16], bool member);

/* Whether our multicasts come back to us. */
void vb_socket_loop_multicast(const struct vb_socket *socket, bool loop);
