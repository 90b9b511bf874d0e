/* The connection manager's ports. A dead process's are free, with no clean-up needed. */
#pragma once

#include "base/address.h"
#include "fabric/process.h"

enum vb_port_flags {
	VB_PORT_REUSABLE = 1,
	VB_PORT_IPV6_ONLY = 2,
	VB_PORT_LISTENING = 4,
};

union vb_port_words {
	struct vb_port_name name;
	uint64_t words[VB_COUNT(((struct vb_port *)NULL)->name)];
};

static inline struct vb_port_name vb_port_name_of(const struct vb_port *port)
{
	union vb_port_words copy;

	for (size_t i = 0; i < VB_COUNT(copy.words); i++)
		copy.words[i] = atomic_load(&port->name[i]);
	return copy.name;
}

static inline void vb_port_set_name(struct vb_port *port, struct vb_port_name name)
{
	const union vb_port_words copy = { name };

	for (size_t i = 0; i < VB_COUNT(copy.words); i++)
		atomic_store(&port->name[i], copy.words[i]);
}

static inline void vb_port_set_flags(struct vb_port *port, uint32_t flags)
{
	struct vb_port_name name = vb_port_name_of(port);

	name.flags = flags;
	vb_port_set_name(port, name);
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
