/* A PCI device's configuration space and resources. libpci ends a program that cannot read them. */
#include <endian.h>
#include <linux/pci_regs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "provider/sysfs/attributes.h"

enum {
	RESOURCE_LINES = PCI_STD_NUM_BARS + 1 /* the last is the ROM's */
};

/* The number in one of the device's other files. */
static uint32_t number_in(struct vb_subject subject, const char *file)
{
	char name[VB_SYSFS_NAME_MAX], text[VB_SYSFS_TEXT_MAX];

	for (subject.item = 0; vb_pci_attributes.name(subject, name); subject.item++) {
		if (!strcmp(name, file) && !vb_pci_attributes.show(subject, text))
			return (uint32_t)strtoul(text, NULL, 0);
	}
	return 0;
}

static void put_word(char *space, size_t offset, uint32_t value)
{
	value = htole32(value);
	memcpy(space + offset, &value, sizeof(value));
}

static bool name_config(struct vb_subject subject, char *name)
{
	return !subject.item && stpcpy(name, "config");
}

/* The standard header, which is all that Linux shows to a user without privilege. */
static int show_config(struct vb_subject subject, char *space)
{
	memset(space, 0, PCI_STD_HEADER_SIZEOF);
	put_word(space, PCI_VENDOR_ID,
		 number_in(subject, "vendor") | number_in(subject, "device") << 16);
	put_word(space, PCI_COMMAND, PCI_COMMAND_MEMORY | PCI_COMMAND_MASTER);
	put_word(space, PCI_CLASS_REVISION,
		 number_in(subject, "revision") | number_in(subject, "class") << 8);
	put_word(space, PCI_SUBSYSTEM_VENDOR_ID,
		 number_in(subject, "subsystem_vendor") | number_in(subject, "subsystem_device")
								  << 16);
	return 0;
}

const struct vb_attributes vb_pci_config_attributes = { name_config, show_config };

static bool name_resource(struct vb_subject subject, char *name)
{
	return subject.item < 2 && stpcpy(name, subject.item ? "resource" : "irq");
}

/* The device has no interrupt, and no range of addresses. */
static int show_resource(struct vb_subject subject, char *text)
{
	stpcpy(text, "0\n");
	for (int i = 0; subject.item && i < RESOURCE_LINES; i++)
		text += sprintf(text, "0x%016x 0x%016x 0x%016x\n", 0, 0, 0);
	return 0;
}

const struct vb_attributes vb_pci_resource_attributes = { name_resource, show_resource };
