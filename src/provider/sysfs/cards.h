/*
 * The facts that sysfs and netlink show about the devices of this process's node. They come from
 * the same records as the answers of ibv_query_*, but need no open device.
 */
#pragma once

#include "fabric/peek.h"

enum vb_card_counter {
	VB_CARD_NEVER, /* an error of real cables and switches, which stays at 0 */
	VB_CARD_XMIT_BYTES,
	VB_CARD_RCV_BYTES,
	VB_CARD_XMIT_PACKETS,
	VB_CARD_RCV_PACKETS,
	VB_CARD_COUNTERS
};

struct vb_card {
	const struct ibv_device *device;
	struct ibv_device_attr attr;
};

struct vb_card_port {
	struct ibv_port_attr attr;
	unsigned interface;			      /* its index; 0 for none */
	struct ibv_gid_entry gids[VB_GID_TABLE_SIZE]; /* zero if unused */
	uint64_t counters[VB_CARD_COUNTERS];
};

/* A card is named by its index, which is below this. */
unsigned vb_card_count(void);

void vb_card_describe(unsigned index, struct vb_card *card);

/* The port as it starts out and without its GIDs, which is enough for the sizes of its tables. */
void vb_card_describe_port(unsigned index, unsigned number, struct vb_card_port *port);

/* The port as it is now. Returns 0 or an errno value. */
int vb_card_read_port(unsigned index, unsigned number, struct vb_card_port *port);

/* Whether a port's record is one of the card's. */
bool vb_card_has_port(unsigned index, const struct vb_peek *peek, uint32_t port_id);
