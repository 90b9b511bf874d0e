/* The names and texts of the attribute files, in Linux's formats. */
#pragma once

#include "provider/sysfs/tree.h"

/* What a file is about. `item` tells it from the others of its set. */
struct vb_subject {
	unsigned card, port, item;
};

/* The files of one kind in a directory. */
struct vb_attributes {
	/* False if there is no such item. Items count from 0, with no gaps. */
	bool (*name)(struct vb_subject subject, char name[VB_SYSFS_NAME_MAX]);
	/* Returns 0 or an errno value. */
	int (*show)(struct vb_subject subject, char text[VB_SYSFS_TEXT_MAX]);
};

extern const struct vb_attributes vb_pci_attributes, vb_device_attributes, vb_port_state_attributes,
	vb_gid_attributes, vb_gid_type_attributes, vb_gid_interface_attributes, vb_pkey_attributes,
	vb_counter_attributes, vb_hw_counter_attributes, vb_verbs_attributes,
	vb_verbs_class_attributes, vb_pci_resource_attributes;

/* Its one file is not text, and has PCI_STD_HEADER_SIZEOF bytes. */
extern const struct vb_attributes vb_pci_config_attributes;

/* Linux's numbers for the character devices. */
enum {
	VB_VERBS_MAJOR = 231,
	VB_FIRST_VERBS_MINOR = 192
};

void vb_pci_address(unsigned card, char name[VB_SYSFS_NAME_MAX]);
