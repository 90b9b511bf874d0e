/* The one routing decision, for requests, datagrams, multicast and the connection manager. */
#pragma once

#include "fabric/paths.h"

/* A destination, with whatever the sender knows of it beside its GID. */
struct vb_route_target {
	const uint8_t *gid;
	uint32_t qpn;	/* the QP that is addressed, or 0 */
	uint32_t node;	/* the node that it is known to be on, or 0 */
	vb_pid process; /* the process that it is known to be in, or 0 */
};

/*
 * A multicast may take both links. A way that is cut leads nowhere for now, but still names its
 * link, because a QP keeps the link that it was connected with.
 */
struct vb_way {
	bool by_memory, by_wire;
	uint32_t own_node, peer_node; /* the latter is 0 if unknown */
	struct vb_path_conditions conditions, back;
};

/*
 * How this process reaches a destination from a port. Shared memory is also the answer for one that
 * does not exist, if there is no wire to try: the local link then says what is wrong.
 */
struct vb_way vb_route_find(const struct vb_port_record *from, struct vb_route_target to);

/* For each attempt at a request. It costs two loads while no path has conditions. */
static inline bool vb_route_is_cut(const struct vb_port_record *from, const uint8_t gid[16],
				   uint32_t qpn)
{
	return vb_unlikely(vb_paths_exist() || from->is_down) &&
	       vb_route_find(from, (struct vb_route_target){ .gid = gid, .qpn = qpn })
		       .conditions.is_cut;
}

/* What arrives: whether the path from its sender to a port that `receiver` uses is cut. */
bool vb_route_in_is_cut(struct vb_route_target sender, const struct vb_port_record *port,
			vb_pid receiver);
