/* Dealing the host's interfaces out to the ports, and laying out their GID tables. */
#include "provider/device/gid_table.h"

#include <pthread.h>

#include "base/address.h"
#include "base/explain.h"
#include "fabric/cluster.h"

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

static struct vb_interface interfaces[VB_PROCESS_PORTS];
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
	interface_count = vb_interfaces_list(interfaces, VB_PROCESS_PORTS);
}

/* Then the socket is on loopback, and has only one address. */
static bool is_looped_back(void)
{
	return !vb_settings()->netdev[0] && vb_settings_force_wire(vb_settings());
}

const struct vb_interface *vb_port_interface(unsigned device, unsigned number)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const struct vb_interfaces *served = vb_own_interfaces();

	if (!vb_in_cluster() && (vb_settings()->netdev[0] || is_looped_back()))
		return &served->list[device % served->count];
	pthread_once(&once, list_interfaces);
	if (!interface_count)
		return vb_interface();
	if (vb_in_cluster())
		return &interfaces[device % interface_count];
	/* With the default layout, programs count on all devices having one GID 0. */
	if (vb_model.gid_layout == VB_GIDS_PLAIN)
		return &interfaces[0];
	return &interfaces[(device * vb_model.ports + number - VB_FIRST_PORT) % interface_count];
}

/* The entry of a table that programs see at an index. */
static unsigned entry_at(unsigned index)
{
	return (index - vb_main_gid_index()) % VB_GID_TABLE_SIZE;
}

static unsigned entries_per_address(void)
{
	return 1 + layouts[vb_model.gid_layout].has_v1;
}

/* As Linux does, puts an address in the first free place, if there is one. */
static void add(struct vb_gid_table *table, const uint8_t address[16])
{
	unsigned index = 0;

	while (index < VB_GID_TABLE_SIZE && !vb_gid_is_wildcard(table->gids[entry_at(index)].raw))
		index += entries_per_address();
	for (unsigned left = entries_per_address(); left && index < VB_GID_TABLE_SIZE; left--) {
		unsigned entry = entry_at(index++);

		memcpy(table->gids[entry].raw, address, sizeof(table->gids[entry].raw));
		table->types[entry] = left > 1 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
	}
}

static void add_missing(struct vb_gid_table *table, const struct vb_interface *interface)
{
	for (unsigned i = 0; i < interface->count; i++) {
		bool is_listed = false;

		for (unsigned entry = 0; entry < VB_GID_TABLE_SIZE; entry++)
			is_listed |= !memcmp(table->gids[entry].raw, interface->addresses[i],
					     sizeof(table->gids[entry].raw));
		if (!is_listed)
			add(table, interface->addresses[i]);
	}
}

void vb_gid_table_fill(struct vb_gid_table *table, const struct vb_interface *interface)
{
	if (layouts[vb_model.gid_layout].has_link_local)
		add(table, interface->link_local);
	/* The main GID's place is filled even if that repeats the link-local one. */
	add(table, interface->addresses[0]);
	add_missing(table, interface);
}

bool vb_gids_follow_addresses(void)
{
	return !vb_in_cluster() && !is_looped_back();
}

/* How many GIDs at a table's start stay whatever addresses the interface has. */
static unsigned lasting_gids(void)
{
	if (layouts[vb_model.gid_layout].has_link_local)
		return entries_per_address();
	/* A run that uses no network must not fail because a laptop's address changed. */
	return !vb_settings()->netdev[0];
}

bool vb_gid_table_update(struct vb_gid_table *table, unsigned interface)
{
	const struct vb_gid_table before = *table;
	struct vb_interface now;

	if (!interface || !vb_gids_follow_addresses() || !vb_interface_read(interface, &now))
		return false;
	for (unsigned index = lasting_gids(); index < VB_GID_TABLE_SIZE; index++) {
		unsigned entry = entry_at(index);

		if (!vb_interface_has(&now, table->gids[entry].raw)) {
			table->gids[entry] = (union ibv_gid){ 0 };
			table->types[entry] = 0;
		}
	}
	add_missing(table, &now);
	return memcmp((const void *)&before, (const void *)table, sizeof(before)) != 0;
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
