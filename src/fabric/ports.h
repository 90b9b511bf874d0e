/*
 * The connection manager's ports. A dead process's are free, with no clean-up needed. There is no
 * lock, whose holder could be stopped: a process proposes its change, overrules the proposals that
 * clash with it, and then confirms its own unless that has been overruled meanwhile.
 */
#pragma once

#include "base/address.h"
#include "fabric/process.h"

enum vb_port_flags {
	VB_PORT_REUSABLE = 1,
	VB_PORT_IPV6_ONLY = 2,
	VB_PORT_LISTENING = 4,
};

/* A port's `claim` has its owner in the upper half, then a count of changes, then these bits. */
enum {
	VB_PORT_OPTIONS = VB_PORT_REUSABLE | VB_PORT_IPV6_ONLY,
	VB_PORT_BOUND = 8,
	VB_PORT_PROPOSED = 16, /* to bind, or to listen if it is bound */
	VB_PORT_CHANGE = 32,
};

/* A port's `place`, which stays the same while it is bound or proposed. */
union vb_port_place {
	struct {
		uint8_t address[16];
		uint16_t space, port;
		uint32_t host;
	};
	uint64_t words[VB_COUNT(((struct vb_port *)NULL)->place)];
};

/* A port as it was at one moment. */
struct vb_port_view {
	uint64_t claim;
	vb_pid owner;
	uint32_t host;
	struct vb_port_name name;
};

static inline struct vb_port_view vb_port_view(const struct vb_port *port)
{
	struct vb_port_view view;
	union vb_port_place place;

	do {
		view.claim = atomic_load(&port->claim);
		for (size_t i = 0; i < VB_COUNT(place.words); i++)
			place.words[i] = atomic_load(&port->place[i]);
	} while (view.claim != atomic_load(&port->claim));
	view.owner = (vb_pid)(view.claim >> 32);
	view.host = place.host;
	view.name = (struct vb_port_name){ .space = place.space,
					   .port = place.port,
					   .flags = view.claim &
						    (VB_PORT_OPTIONS | VB_PORT_LISTENING) };
	memcpy(view.name.address, place.address, sizeof(place.address));
	return view;
}

/* Changes the options of a port that is bound. */
static inline void vb_port_set_flags(struct vb_port *port, uint32_t flags)
{
	uint64_t claim = atomic_load(&port->claim);

	while (!atomic_compare_exchange_weak(&port->claim, &claim,
					     (claim & ~(uint64_t)VB_PORT_OPTIONS) |
						     (flags & VB_PORT_OPTIONS)))
		;
}

/* Whether a binding covers an address. */
static inline bool vb_port_covers(const struct vb_port_name *bound, const uint8_t address[16])
{
	if (!vb_gid_is_wildcard(bound->address))
		return !memcmp(bound->address, address, sizeof(bound->address));
	if (vb_gid_is_ipv4(bound->address))
		return vb_gid_is_ipv4(address);
	return !vb_gid_is_ipv4(address) || !(bound->flags & VB_PORT_IPV6_ONLY);
}

/* Binds on this process's host, choosing the port if it is 0. Returns an errno value. */
int vb_port_bind(struct vb_port_name *name, struct vb_port **port);

/* EADDRINUSE if the port is shared. */
int vb_port_listen(struct vb_port *port);

void vb_port_release(struct vb_port *port);

/* The process that listens there, or 0. */
vb_pid vb_port_find_listener(uint32_t host, const struct vb_port_name *name);
