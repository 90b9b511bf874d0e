#include "fabric/ports.h"

#include <errno.h>

#include "base/random.h"
#include "fabric/lock.h"

/* Linux's default range. */
enum {
	FIRST_EPHEMERAL = 32768,
	EPHEMERAL_PORTS = 28232
};

/* Places in each bucket that only a port chosen by its program can take. */
enum {
	RESERVED_WAYS = 6
};

static struct vb_port *bucket_of(const struct vb_port_name *name)
{
	return vb_fabric->ports[name->port % VB_PORT_BUCKETS];
}

static bool is_taken(const struct vb_port *port)
{
	vb_pid owner = atomic_load(&port->owner);

	return owner && vb_process_alive(owner);
}

/* If so, leaves the port's whole name in `bound`. */
static bool has_same_number(const struct vb_port *port, uint32_t host,
			    const struct vb_port_name *name, struct vb_port_name *bound)
{
	if (!is_taken(port) || port->host != host)
		return false;
	*bound = vb_port_name_of(port);
	return bound->space == name->space && bound->port == name->port;
}

static bool is_in_use(uint32_t host, const struct vb_port_name *name, const struct vb_port *except)
{
	const struct vb_port *port = bucket_of(name);
	struct vb_port_name bound;

	for (int way = 0; way < VB_PORT_WAYS; way++, port++) {
		if (port == except || !has_same_number(port, host, name, &bound))
			continue;

		bool may_share = (bound.flags & name->flags & VB_PORT_REUSABLE) &&
				 !((bound.flags | name->flags) & VB_PORT_LISTENING);

		if (!may_share &&
		    (vb_port_covers(&bound, name->address) || vb_port_covers(name, bound.address)))
			return true;
	}
	return false;
}

static int try_port(const struct vb_port_name *name, int ways, struct vb_port **taken)
{
	uint32_t host = vb_process_get(vb_self)->host;
	struct vb_port *port = bucket_of(name);

	if (is_in_use(host, name, NULL))
		return EADDRINUSE;
	for (int way = 0; way < ways; way++, port++) {
		if (is_taken(port))
			continue;
		port->host = host;
		vb_port_set_name(port, *name);
		atomic_store(&port->owner, vb_self);
		*taken = port;
		return 0;
	}
	return EADDRNOTAVAIL;
}

static int choose_port(struct vb_port_name *name, struct vb_port **port)
{
	struct vb_port_name exclusive = *name;

	exclusive.flags &= ~VB_PORT_REUSABLE;
	if (!vb_fabric->port_cursor)
		vb_fabric->port_cursor = (uint32_t)vb_random();
	for (int tried = 0; tried < EPHEMERAL_PORTS; tried++) {
		exclusive.port = FIRST_EPHEMERAL + vb_fabric->port_cursor++ % EPHEMERAL_PORTS;
		if (!try_port(&exclusive, VB_PORT_WAYS - RESERVED_WAYS, port)) {
			name->port = exclusive.port;
			vb_port_set_flags(*port, name->flags);
			return 0;
		}
	}
	return EADDRNOTAVAIL;
}

int vb_port_bind(struct vb_port_name *name, struct vb_port **port)
{
	if (!vb_fabric_extend(&vb_fabric->port_bucket_count, VB_PORT_BUCKETS, vb_fabric->ports,
			      sizeof(vb_fabric->ports[0])))
		return ENOMEM;
	vb_lock_wait(&vb_fabric->port_lock);

	int err = name->port ? try_port(name, VB_PORT_WAYS, port) : choose_port(name, port);

	vb_lock_release(&vb_fabric->port_lock);
	return err;
}

int vb_port_listen(struct vb_port *port)
{
	struct vb_port_name listening = vb_port_name_of(port);

	listening.flags |= VB_PORT_LISTENING;
	vb_lock_wait(&vb_fabric->port_lock);

	bool shared = is_in_use(port->host, &listening, port);

	if (!shared)
		vb_port_set_name(port, listening);
	vb_lock_release(&vb_fabric->port_lock);
	return shared ? EADDRINUSE : 0;
}

void vb_port_release(struct vb_port *port)
{
	vb_pid self = vb_self;

	/* A forked child's copy of an id does not own the port. */
	atomic_compare_exchange_strong(&port->owner, &self, 0);
}

vb_pid vb_port_find_listener(uint32_t host, const struct vb_port_name *name)
{
	const struct vb_port *port = bucket_of(name);
	struct vb_port_name bound;

	if (!atomic_load(&vb_fabric->port_bucket_count))
		return 0;
	for (int way = 0; way < VB_PORT_WAYS; way++, port++) {
		if (has_same_number(port, host, name, &bound) &&
		    (bound.flags & VB_PORT_LISTENING) && vb_port_covers(&bound, name->address))
			return atomic_load(&port->owner);
	}
	return 0;
}
