/* Binding, listening on and finding the connection manager's ports, without a lock. */
#include "fabric/ports.h"

#include <errno.h>

#include "base/random.h"
#include "base/spin.h"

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

static bool is_taken(uint64_t claim)
{
	vb_pid owner = (vb_pid)(claim >> 32);

	return owner && vb_process_alive(owner);
}

/* Moves a claim on, unless another process has changed it since `*claim` was read. */
static bool change(struct vb_port *port, uint64_t *claim, vb_pid owner, uint32_t bits)
{
	uint32_t changes = ((uint32_t)*claim + VB_PORT_CHANGE) & ~(uint32_t)(VB_PORT_CHANGE - 1);
	uint64_t changed = (uint64_t)owner << 32 | changes | bits;

	if (!atomic_compare_exchange_strong(&port->claim, claim, changed))
		return false;
	*claim = changed;
	return true;
}

static uint32_t settled_bits(uint64_t claim)
{
	return claim & (VB_PORT_CHANGE - 1) & ~(uint32_t)VB_PORT_PROPOSED;
}

static bool has_same_number(const struct vb_port_view *other, uint32_t host,
			    const struct vb_port_name *name)
{
	return other->host == host && other->name.space == name->space &&
	       other->name.port == name->port && is_taken(other->claim);
}

static bool may_share(const struct vb_port_name *one, const struct vb_port_name *other)
{
	if ((one->flags & other->flags & VB_PORT_REUSABLE) &&
	    !((one->flags | other->flags) & VB_PORT_LISTENING))
		return true;
	return !vb_port_covers(one, other->address) && !vb_port_covers(other, one->address);
}

/* Whether the port stands in the way of `name`. If it only proposes to, it is overruled. */
static bool clashes(struct vb_port *port, uint32_t host, const struct vb_port_name *name)
{
	for (;;) {
		struct vb_port_view other = vb_port_view(port);

		if (!has_same_number(&other, host, name))
			return false;
		if ((other.claim & VB_PORT_BOUND) && !may_share(&other.name, name))
			return true;
		if (!(other.claim & VB_PORT_PROPOSED) ||
		    change(port, &other.claim, other.owner, settled_bits(other.claim)))
			return false;
	}
}

static bool is_in_use(uint32_t host, const struct vb_port_name *name, const struct vb_port *except)
{
	struct vb_port *port = bucket_of(name);

	for (int way = 0; way < VB_PORT_WAYS; way++, port++) {
		if (port != except && clashes(port, host, name))
			return true;
	}
	return false;
}

/*
 * Adds `bits` to our port's claim, unless it would then clash with another. Of two processes that
 * try this at once, at least one sees the other's proposal, because each proposes before it looks.
 */
static int confirm(struct vb_port *port, uint32_t bits)
{
	for (unsigned rounds = 0;; vb_back_off(&rounds)) {
		struct vb_port_view own = vb_port_view(port);
		uint32_t before = settled_bits(own.claim);

		own.name.flags |= bits & (VB_PORT_OPTIONS | VB_PORT_LISTENING);
		if (!change(port, &own.claim, own.owner, before | VB_PORT_PROPOSED))
			continue;

		bool in_use = is_in_use(own.host, &own.name, port);

		if (change(port, &own.claim, own.owner, in_use ? before : before | bits))
			return in_use ? EADDRINUSE : 0;
	}
}

static struct vb_port *take_way(uint32_t host, const struct vb_port_name *name, int ways)
{
	union vb_port_place place = { { .space = name->space, .port = name->port, .host = host } };
	struct vb_port *port = bucket_of(name);

	memcpy(place.address, name->address, sizeof(place.address));
	for (int way = 0; way < ways; way++, port++) {
		uint64_t claim = atomic_load(&port->claim);

		if (is_taken(claim) || !change(port, &claim, vb_self, 0))
			continue;
		for (size_t i = 0; i < VB_COUNT(place.words); i++)
			atomic_store(&port->place[i], place.words[i]);
		return port;
	}
	return NULL;
}

static int try_port(const struct vb_port_name *name, int ways, struct vb_port **taken)
{
	uint32_t host = vb_process_get(vb_self)->host;
	struct vb_port *port = take_way(host, name, ways);

	if (!port)
		return is_in_use(host, name, NULL) ? EADDRINUSE : EADDRNOTAVAIL;

	int err = confirm(port, VB_PORT_BOUND | name->flags);

	if (err)
		vb_port_release(port);
	else
		*taken = port;
	return err;
}

static int choose_port(struct vb_port_name *name, struct vb_port **port)
{
	struct vb_port_name exclusive = *name;
	uint32_t unset = 0;

	exclusive.flags &= ~VB_PORT_REUSABLE;
	atomic_compare_exchange_strong(&vb_fabric->port_cursor, &unset, (uint32_t)vb_random());

	/* Others move the cursor too, so we count on from our own start, and miss no port. */
	uint32_t start = vb_fabric->port_cursor++ % EPHEMERAL_PORTS;

	for (uint32_t tried = 0; tried < EPHEMERAL_PORTS; tried++) {
		exclusive.port = FIRST_EPHEMERAL + (start + tried) % EPHEMERAL_PORTS;
		if (!try_port(&exclusive, VB_PORT_WAYS - RESERVED_WAYS, port)) {
			vb_fabric->port_cursor += tried;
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
	return name->port ? try_port(name, VB_PORT_WAYS, port) : choose_port(name, port);
}

int vb_port_listen(struct vb_port *port)
{
	return confirm(port, VB_PORT_LISTENING);
}

void vb_port_release(struct vb_port *port)
{
	uint64_t claim = atomic_load(&port->claim);

	/* A forked child's copy of an id does not own the port. */
	while (claim >> 32 == vb_self && !change(port, &claim, 0, 0))
		;
}

vb_pid vb_port_find_listener(uint32_t host, const struct vb_port_name *name)
{
	const struct vb_port *port = bucket_of(name);

	if (!atomic_load(&vb_fabric->port_bucket_count))
		return 0;
	for (int way = 0; way < VB_PORT_WAYS; way++, port++) {
		if (!(atomic_load(&port->claim) & VB_PORT_LISTENING))
			continue;

		struct vb_port_view bound = vb_port_view(port);

		if (has_same_number(&bound, host, name) && (bound.claim & VB_PORT_LISTENING) &&
		    vb_port_covers(&bound.name, name->address))
			return bound.owner;
	}
	return 0;
}
