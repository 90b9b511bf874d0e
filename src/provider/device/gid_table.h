/*
 * The step from an interface's addresses to a port's GID table, in the order of the profile's card.
 * A port's record always starts with its main GID, and a layout says at which index programs see
 * that one. The GIDs that they see before it are at the record's end.
 */
#pragma once

#include "fabric/interface.h"
#include "provider/device/limits.h"

/* Also the name of the built-in profile that has it. */
const char *vb_gid_layout_name(enum vb_gid_layout layout);

/* Where programs see the main GID, unless a fault has moved it. */
unsigned vb_main_gid_index(void);

/* The interface that a device stands on. Valid once the devices have been listed. */
const struct vb_interface *vb_device_interface(unsigned device);

/* Fills in an Ethernet port's interface and GIDs. */
void vb_gid_table_fill(unsigned device, struct vb_port_key *port);

/* For an index that is empty: says, once, which other profile has its main GID there. */
void vb_explain_empty_gid(unsigned index);
