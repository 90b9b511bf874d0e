/*
 * A cluster's IP network: a namespace for each node, with a veth to each rail's bridge. The bridges
 * are in a namespace of their own. Nothing has a name outside, so it all ends with its processes.
 */
#pragma once

#include "cli/cluster/topology.h"

/* Moves the caller to the bridges' namespace, and to a user namespace if it needs one for that. */
bool vb_network_build(const struct vb_topology *topology, struct vb_error *error);

/* For the process that built it, and its children. False and errno on failure. */
bool vb_network_enter(uint32_t node);

/*
 * Makes the IP packets from one node to another vanish where the fabric's path is cut, and pass
 * where it is not. It does nothing where the nodes share one network stack.
 */
bool vb_network_follow_paths(const struct vb_topology *topology);
