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

/* See vb_cluster_cut_tcp(). */
bool vb_network_cut(const struct vb_topology *topology, struct vb_path_key path, bool is_cut);
