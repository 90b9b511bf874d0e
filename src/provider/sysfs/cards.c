/* Gathering a device's and a port's facts from their descriptions and their records. */
#include "provider/sysfs/cards.h"

#include <string.h>

#include "base/address.h"
#include "fabric/hosts.h"
#include "fabric/port_counters.h"
#include "provider/device/condition.h"
#include "provider/device/device.h"
#include "provider/device/following.h"
#include "provider/device/gid_table.h"

unsigned vb_card_count(void)
{
	struct vb_device *devices;
	int count = vb_list_devices(&devices);

	return count < 0 ? 0 : (unsigned)count;
}

void vb_card_describe(unsigned index, struct vb_card *card)
{
	struct ibv_device *device = &vb_device_at(index)->verbs;
	struct ibv_device_attr_ex attr = { 0 };

	vb_query_device(&(struct ibv_context){ .device = device }, &attr);
	*card = (struct vb_card){ device, attr.orig_attr };
}

/* Without `gids`, the table is the one that the port would have if the device were opened now. */
static void describe_port(unsigned index, unsigned number, bool is_up,
			  const struct vb_gid_table *gids, struct vb_card_port *port)
{
	struct vb_device_key device;
	struct vb_port_key key;

	vb_device_describe(vb_device_at(index), number, &device, &key);
	if (!gids) {
		vb_gid_table_update(&key.first_gids, key.interface);
		gids = &key.first_gids;
	}
	*port = (struct vb_card_port){ .interface = key.interface };
	vb_port_attributes(&key, is_up && vb_condition_port_is_up(index), &port->attr);
	for (unsigned i = 0; i < VB_GID_TABLE_SIZE; i++) {
		uint8_t place = vb_condition_gid_index(index, (uint8_t)i);

		if (!vb_gid_is_wildcard(gids->gids[i].raw))
			port->gids[place] = (struct ibv_gid_entry){ gids->gids[i], place, number,
								    gids->types[i], key.interface };
	}
}

void vb_card_describe_port(unsigned index, unsigned number, struct vb_card_port *port)
{
	describe_port(index, number, true, &(struct vb_gid_table){ 0 }, port);
}

bool vb_card_has_port(unsigned index, const struct vb_peek *peek, uint32_t port_id)
{
	const struct vb_fabric *fabric = peek->fabric;
	const struct vb_node_key node = vb_own_node();

	if (!port_id || port_id > atomic_load(&fabric->records[VB_RECORD_PORT].count))
		return false;

	uint32_t device_id = fabric->device_ports[port_id].key.device;

	if (!device_id)
		return false;

	const struct vb_device_key *device = &fabric->devices[device_id].key;
	const struct vb_device *ours = vb_device_at(index);

	return device->index == index && device->guid == ours->guid &&
	       !strncmp(device->name, ours->verbs.name, sizeof(device->name)) &&
	       !memcmp(&fabric->nodes[device->node].key, &node, sizeof(node));
}

struct reading {
	unsigned index, number;
	struct vb_card_port *port;
};

/* Processes whose profiles differ have a record each for what a reader takes as one port. */
static int read_records(const struct vb_peek *peek, void *argument)
{
	const struct reading *reading = argument;
	struct vb_port_totals totals[VB_DIRECTIONS] = { { 0 } };
	uint32_t followed = vb_followed_port(reading->index, reading->number);
	bool is_up = true;

	for (uint32_t id = atomic_load(&peek->fabric->records[VB_RECORD_PORT].count); id; id--) {
		const struct vb_port_record *record = &peek->fabric->device_ports[id];

		if (record->key.number == reading->number &&
		    vb_card_has_port(reading->index, peek, id)) {
			is_up &= !atomic_load(&record->is_down);
			vb_port_read_counts(peek->fabric, id, totals);
		}
	}
	describe_port(reading->index, reading->number, is_up,
		      followed ? vb_gids_in(peek->fabric, &peek->fabric->device_ports[followed])
			       : NULL,
		      reading->port);
	reading->port->counters[VB_CARD_XMIT_BYTES] = totals[VB_SENT].bytes;
	reading->port->counters[VB_CARD_XMIT_PACKETS] = totals[VB_SENT].packets;
	reading->port->counters[VB_CARD_RCV_BYTES] = totals[VB_RECEIVED].bytes;
	reading->port->counters[VB_CARD_RCV_PACKETS] = totals[VB_RECEIVED].packets;
	return 0;
}

int vb_card_read_port(unsigned index, unsigned number, struct vb_card_port *port)
{
	return vb_peek(read_records, &(struct reading){ index, number, port });
}
