/* Entering devices in the fabric, and changing their ports' state. */
#include "fabric/hardware.h"

#include "fabric/hosts.h"

uint32_t vb_hardware_enter(struct vb_device_key *device, struct vb_port_key *port)
{
	device->node = vb_host_id();
	port->device = device->node ? vb_hardware_obtain(VB_RECORD_DEVICE, device) : 0;
	return port->device ? vb_hardware_obtain(VB_RECORD_PORT, port) : 0;
}

void vb_port_set_down(struct vb_port_record *port, bool is_down)
{
	atomic_store(&port->is_down, is_down);
	vb_fabric_note_change();
}
