/* Entering devices in the fabric, and changing their ports' state and GIDs. */
#include "fabric/hardware.h"

#include "base/address.h"
#include "fabric/hosts.h"

uint32_t vb_hardware_enter(struct vb_device_key *device, struct vb_port_key *port)
{
	device->node = vb_host_id();
	port->device = device->node ? vb_hardware_obtain(VB_RECORD_DEVICE, device) : 0;
	return port->device ? vb_hardware_obtain(VB_RECORD_PORT, port) : 0;
}

const uint8_t *vb_port_address(const struct vb_port_record *port)
{
	const union ibv_gid *gid = vb_gids_of(port)->gids, *last = gid + VB_GID_TABLE_SIZE - 1;

	while (gid < last && vb_gid_is_wildcard(gid->raw))
		gid++;
	return gid->raw;
}

const struct vb_port_record *vb_port_with_gid(uint32_t node, const uint8_t gid[16])
{
	for (uint32_t id = atomic_load(&vb_fabric->records[VB_RECORD_PORT].count); id; id--) {
		const struct vb_port_record *port = vb_port_record(id);

		/* A record that is still being written has no device yet. */
		if (port->key.device && vb_gid_index(port, gid) >= 0 &&
		    (!node || vb_device_of(port)->key.node == node))
			return port;
	}
	return NULL;
}

void vb_port_replace_gids(struct vb_port_record *port, uint32_t seen,
			  const struct vb_gid_table *table)
{
	uint32_t id = vb_hardware_obtain(VB_RECORD_GID_TABLE, table);

	if (id && atomic_compare_exchange_strong(&port->gid_table, &seen, id))
		vb_fabric_note_change();
}

void vb_port_set_down(struct vb_port_record *port, bool is_down)
{
	atomic_store(&port->is_down, is_down);
	vb_fabric_note_change();
}
