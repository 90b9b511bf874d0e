/*
 * The nodes of `verbena cluster`, as the programs on them see them. Nodes and rails count from 1.
 * A node's number is also the id of its record, whose key has its name. Device k of every node is
 * on rail k + 1, and has the address 10.RAIL.0.0 + NODE, or 127.RAIL.0.0 + NODE where the nodes
 * share one network stack. fabric/keeper.h has what only the cluster's keeper can do.
 */
#pragma once

#include "base/own_node.h"
#include "fabric/hardware.h"
#include "fabric/interface.h"

enum {
	VB_MAX_NODES = 1000, /* a bridge has 1,023 ports */
	VB_NETWORK_OF_NAMESPACES = 10,
	VB_NETWORK_OF_LOOPBACK = 127,
};

#define VB_NODES_VARIABLE "VERBENA_NODES"
#define VB_ISOLATION_VARIABLE "VERBENA_ISOLATION"
#define VB_START_VARIABLE "VERBENA_CLUSTER_START"

struct vb_cluster {
	uint32_t node_count; /* 0 outside a cluster */
	uint32_t own_node;
	uint64_t started_at; /* by vb_now() */
	uint8_t network;     /* the first byte of its addresses */
	struct vb_node_key own_key;
};

/* This process's, from its environment. It needs no fabric. */
const struct vb_cluster *vb_cluster(void);

static inline bool vb_in_cluster(void)
{
	return vb_cluster()->node_count;
}

static inline uint32_t vb_rail_of(const struct vb_port_record *port)
{
	return vb_device_of(port)->key.index + 1;
}

/* Empty for node 0, and for a node that is not a cluster's. */
static inline const char *vb_node_name(uint32_t node)
{
	return node ? vb_node_record(node)->key.name : "";
}

/* The id of the fabric's node that has this name, or 0. It works from outside the cluster too. */
uint32_t vb_node_named(const char *name);

/* In host byte order. */
static inline uint32_t vb_node_address(uint8_t network, uint32_t node, uint32_t rail)
{
	return (uint32_t)network << 24 | rail << 16 | node;
}

/* The node of this process's cluster that has the address, or 0. */
uint32_t vb_cluster_node_at(const uint8_t address[16]);

/* The interface under a device of this process's node. */
bool vb_cluster_interface(unsigned device, struct vb_interface *interface, struct vb_error *error);

/*
 * For the shim, where nodes have no namespaces to give them names; otherwise NULL and 0. A name may
 * end in -railN. The address is in host byte order.
 */
const char *verbena_node_name(void);
uint32_t verbena_node_address(const char *name);
