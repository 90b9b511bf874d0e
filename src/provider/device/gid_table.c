/* Dealing the host's interfaces out to the devices, and laying out their GID tables. */
#include "provider/device/gid_table.h"

#include <pthread.h>

#include "fabric/cluster.h"

#include "base/explain.h"

static const struct layout {
	const char *name;
	unsigned main_index;
	bool has_link_local; /* before the main GID */
	bool has_v1;	     /* before each RoCEv2 GID */
} layouts[VB_GID_LAYOUTS] = {
	[VB_GIDS_PLAIN] = { "default", 0, false, false },
	[VB_GIDS_SOFT_ROCE] = { "soft-roce", 1, true, false },
	[VB_GIDS_CONNECTX] = { "connectx", 3, true, true },
};

static struct vb_interface interfaces[VB_MAX_DEVICES];
static unsigned interface_count;

const char *vb_gid_layout_name(enum vb_gid_layout layout)
{
	return layouts[layout].name;
}

unsigned vb_main_gid_index(void)
{
	return layouts[vb_model.gid_layout].main_index;
}

static void list_interfaces(void)
{
	interface_count = vb_interfaces_list(interfaces, VB_MAX_DEVICES);
}

const struct vb_interface *vb_device_interface(unsigned device)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	/* The wire has one socket, which serves one interface, or else a whole cluster. */
	if (!vb_in_cluster() && (vb_settings()->netdev[0] || vb_settings_force_wire(vb_settings())))
		return vb_interface();
	pthread_once(&once, list_interfaces);
	if (!interface_count)
		return vb_interface();
	/* With the default layout, programs count on all devices having one GID 0. */
	if (vb_model.gid_layout == VB_GIDS_PLAIN && !vb_in_cluster())
		return &interfaces[0];
	return &interfaces[device % interface_count];
}

/* Puts an address at `index` as programs see it, if there is room, and returns the next index. */
static unsigned add(struct vb_port_key *port, unsigned index, const uint8_t address[16])
{
	static const uint8_t types[] = { IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2 };
	const struct layout *layout = &layouts[vb_model.gid_layout];

	for (unsigned i = !layout->has_v1; i < VB_COUNT(types) && index < VB_GID_TABLE_SIZE; i++) {
		unsigned entry = (index++ - layout->main_index) % VB_GID_TABLE_SIZE;

		memcpy(port->gids[entry].raw, address, sizeof(port->gids[entry].raw));
		port->gid_types[entry] = types[i];
	}
	return index;
}

void vb_gid_table_fill(unsigned device, struct vb_port_key *port)
{
	const struct vb_interface *interface = vb_device_interface(device);
	bool has_link_local = layouts[vb_model.gid_layout].has_link_local;
	unsigned index = has_link_local ? add(port, 0, interface->link_local) : 0;

	port->interface = interface->index;
	for (unsigned i = 0; i < interface->count; i++) {
		bool is_listed =
			has_link_local && !memcmp(interface->addresses[i], interface->link_local,
						  sizeof(interface->link_local));

		/* The main GID's place is never left empty. */
		if (!i || !is_listed)
			index = add(port, index, interface->addresses[i]);
	}
}

void vb_explain_empty_gid(unsigned index)
{
	static atomic_bool has_explained;

	for (enum vb_gid_layout layout = 0; layout < VB_GID_LAYOUTS; layout++) {
		if (layout != vb_model.gid_layout && layouts[layout].main_index == index &&
		    !atomic_exchange(&has_explained, true))
			vb_explain("the port has no GID at index %u; --profile %s has its IPv4 GID "
				   "there",
				   index, layouts[layout].name);
	}
}
