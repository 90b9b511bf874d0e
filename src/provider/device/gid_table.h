/*
 * The step from an interface's addresses to a port's GID table, in the order of the profile's card.
 * A port's table always starts with its main GID, and a layout says at which index programs see
 * that one. The GIDs that they see before it are at the table's end.
 */
#pragma once

#include "fabric/interface.h"
#include "provider/device/limits.h"

/* Also the name of the built-in profile that has it. */
const char *vb_gid_layout_name(enum vb_gid_layout layout);

/* Where programs see the main GID, unless a fault has moved it. */
unsigned vb_main_gid_index(void);

/* The interface that a port stands on. Valid once the devices have been listed. */
const struct vb_interface *vb_port_interface(unsigned device, unsigned number);

/* Fills an Ethernet port's empty table. */
void vb_gid_table_fill(struct vb_gid_table *table, const struct vb_interface *interface);

bool vb_gids_follow_addresses(void);

/*
 * Brings a table up to date with the addresses that an interface has now, and returns whether that
 * changed it. A GID that stays keeps its index.
 */
bool vb_gid_table_update(struct vb_gid_table *table, unsigned interface);

/* For an index that is empty: says, once, which other profile has its main GID there. */
void vb_explain_empty_gid(unsigned index);
