/* Putting a process on a node: its network, its host name, and the files that tell of them. */
#pragma once

#include "cli/cluster/topology.h"

/* What nodes lack if this machine forbids their namespaces. */
#define VB_LOST_WITHOUT_NAMESPACES                                                              \
	"the nodes share one network stack: RDMA is the same, but TCP ports are common to all " \
	"nodes and no partition cuts TCP"

/* For a child of the process that built the network. */
bool vb_node_enter(const struct vb_topology *topology, uint32_t node, struct vb_error *error);

/* Tries all that a node with namespaces needs, in a child. */
bool vb_namespaces_work(struct vb_error *error);
