/* The fabric's nodes, devices and ports. fabric/layout.h says what their records hold. */
#pragma once

#include <string.h>

#include "fabric/records.h"

static inline struct vb_node_record *vb_node_record(uint32_t id)
{
	return &vb_fabric->nodes[id];
}

static inline struct vb_device_record *vb_device_record(uint32_t id)
{
	return &vb_fabric->devices[id];
}

static inline struct vb_port_record *vb_port_record(uint32_t id)
{
	return &vb_fabric->device_ports[id];
}

static inline struct vb_device_record *vb_device_of(const struct vb_port_record *port)
{
	return vb_device_record(port->key.device);
}

/*
 * Enters a port and its device, on the calling thread's node, and returns the port's id. It fills
 * in `device->node` and `port->device`. 0 and errno if there is no room.
 */
uint32_t vb_hardware_enter(struct vb_device_key *device, struct vb_port_key *port);

/* The port's table as it is now. The fabric may be one that is only peeked at. */
static inline const struct vb_gid_table *vb_gids_in(const struct vb_fabric *fabric,
						    const struct vb_port_record *port)
{
	uint32_t id = atomic_load_explicit(&port->gid_table, memory_order_acquire);

	return id ? &fabric->gid_tables[id].key : &port->key.first_gids;
}

static inline const struct vb_gid_table *vb_gids_of(const struct vb_port_record *port)
{
	return vb_gids_in(vb_fabric, port);
}

/* The GID by which others address the port: its main one, unless that has gone. */
const uint8_t *vb_port_address(const struct vb_port_record *port);

/* Where a GID is in the port's table, or -1. Of a RoCEv1 and a RoCEv2 entry, it is the latter. */
static inline int vb_gid_index(const struct vb_port_record *port, const uint8_t gid[16])
{
	const struct vb_gid_table *table = vb_gids_of(port);

	for (int i = 0; i < VB_GID_TABLE_SIZE; i++) {
		if (table->types[i] != IBV_GID_TYPE_ROCE_V1 &&
		    !memcmp(table->gids[i].raw, gid, sizeof(table->gids[i].raw)))
			return i;
	}
	return -1;
}

/* The newest port of a node that has the GID, or NULL. Node 0 stands for any. */
const struct vb_port_record *vb_port_with_gid(uint32_t node, const uint8_t gid[16]);

/* Gives the port another table, unless its `gid_table` is no longer `seen`. It raises no event. */
void vb_port_replace_gids(struct vb_port_record *port, uint32_t seen,
			  const struct vb_gid_table *table);

/* Takes the port down, or brings it up, for every process that uses it. It raises no event. */
void vb_port_set_down(struct vb_port_record *port, bool is_down);
