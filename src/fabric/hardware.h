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
 * Enters a device of the calling thread's node, with one port, and returns the port's id. It fills
 * in `device->node` and `port->device`. 0 and errno if there is no room.
 */
uint32_t vb_hardware_enter(struct vb_device_key *device, struct vb_port_key *port);

/* Where a GID is in the port's table, or -1. Of a RoCEv1 and a RoCEv2 entry, it is the latter. */
static inline int vb_gid_index(const struct vb_port_record *port, const uint8_t gid[16])
{
	for (int i = 0; i < VB_GID_TABLE_SIZE; i++) {
		if (port->key.gid_types[i] != IBV_GID_TYPE_ROCE_V1 &&
		    !memcmp(port->key.gids[i].raw, gid, sizeof(port->key.gids[i].raw)))
			return i;
	}
	return -1;
}

/* Takes the port down, or brings it up, for every process that uses it. It raises no event. */
void vb_port_set_down(struct vb_port_record *port, bool is_down);
