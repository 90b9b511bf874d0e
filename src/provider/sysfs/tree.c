/* The shape of the tree: which directories and links there are, and what each is called. */
#include "provider/sysfs/tree.h"

#include <linux/pci_regs.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "provider/sysfs/attributes.h"
#include "provider/sysfs/cards.h"

/* A row stands for one file, or for a series of them: one for each card, port or item. */
enum row_id {
	ROOT = VB_SYSFS_ROOT,
	DEV,
	DEV_INFINIBAND,
	DEV_CM,
	DEV_VERBS,
	SYS,
	BUS,
	BUS_PCI,
	BUS_DEVICES,
	BUS_LINK,
	CLASS,
	CLASS_INFINIBAND,
	CLASS_DEVICE_LINK,
	CLASS_VERBS,
	CLASS_VERBS_ABI,
	CLASS_VERBS_LINK,
	DEVICES,
	BRIDGE,
	PCI,
	PCI_FILE,
	PCI_CONFIG,
	PCI_RESOURCE,
	PCI_SUBSYSTEM,
	PCI_NET,
	PCI_INTERFACE,
	PCI_VERBS,
	VERBS,
	VERBS_FILE,
	VERBS_TO_PCI,
	PCI_INFINIBAND,
	DEVICE,
	DEVICE_FILE,
	DEVICE_TO_PCI,
	DEVICE_SUBSYSTEM,
	PORTS,
	PORT,
	PORT_FILE,
	COUNTERS,
	COUNTER,
	HW_COUNTERS,
	HW_COUNTER,
	GIDS,
	GID,
	GID_ATTRS,
	GID_INTERFACES,
	GID_INTERFACE,
	GID_TYPES,
	GID_TYPE,
	PKEYS,
	PKEY,
	ROWS
};

/* An inode is a row and a subject. A series counts in one of the subject's members. */
enum {
	ROW_MASK = 0x7f,
	EACH_CARD = 1 << 7,
	EACH_PORT = 1 << 13,
	EACH_ITEM = 1 << 19,
	END_OF_ITEMS = 1 << 30,
};

_Static_assert((int)ROWS <= ROW_MASK && VB_MAX_DEVICES < EACH_PORT / EACH_CARD,
	       "an inode has room");

static struct vb_subject subject_of(vb_inode inode)
{
	return (struct vb_subject){ inode % EACH_PORT / EACH_CARD,
				    inode % EACH_ITEM / EACH_PORT + 1, inode / EACH_ITEM };
}

static bool describe(struct vb_subject subject, struct vb_card *card)
{
	if (subject.card >= vb_card_count())
		return false;
	vb_card_describe(subject.card, card);
	return true;
}

static bool name_device(struct vb_subject subject, char *name)
{
	struct vb_card card;

	return describe(subject, &card) &&
	       snprintf(name, VB_SYSFS_NAME_MAX, "%s", card.device->name);
}

static bool name_verbs(struct vb_subject subject, char *name)
{
	struct vb_card card;

	return describe(subject, &card) &&
	       snprintf(name, VB_SYSFS_NAME_MAX, "%s", card.device->dev_name);
}

static bool name_pci(struct vb_subject subject, char *name)
{
	vb_pci_address(subject.card, name);
	return subject.card < vb_card_count();
}

static bool name_port(struct vb_subject subject, char *name)
{
	struct vb_card card;

	return describe(subject, &card) && subject.port <= card.attr.phys_port_cnt &&
	       snprintf(name, VB_SYSFS_NAME_MAX, "%u", subject.port);
}

/* The items are the distinct interfaces of the card's ports. */
static bool name_interface(struct vb_subject subject, char *name)
{
	unsigned seen[EACH_ITEM / EACH_PORT], count = 0;
	struct vb_card card;

	vb_card_describe(subject.card, &card);
	for (unsigned number = 1; number <= card.attr.phys_port_cnt; number++) {
		struct vb_card_port port;
		unsigned i = 0;

		vb_card_describe_port(subject.card, number, &port);
		while (i < count && seen[i] != port.interface)
			i++;
		if (port.interface && i == count && count < VB_COUNT(seen))
			seen[count++] = port.interface;
	}
	return subject.item < count && if_indextoname(seen[subject.item], name);
}

#define HOSTS(in, text)                                               \
	{                                                             \
		.parent = (in), .type = VB_FILE_HOSTS, .name = (text) \
	}
#define DIRECTORY(in, text)                                               \
	{                                                                 \
		.parent = (in), .type = VB_FILE_DIRECTORY, .name = (text) \
	}
#define LINK(in, text, to)                                                           \
	{                                                                            \
		.parent = (in), .type = VB_FILE_LINK, .name = (text), .target = (to) \
	}
#define FILES(in, set)                                                                             \
	{                                                                                          \
		.parent = (in), .type = VB_FILE_ATTRIBUTE, .step = EACH_ITEM, .attributes = &(set) \
	}
#define SERIES(in, kind, each, namer, to)                                                   \
	{                                                                                   \
		.parent = (in), .type = VB_FILE_##kind, .step = (each), .name_of = (namer), \
		.target = (to)                                                              \
	}

static const struct row {
	enum row_id parent;
	enum vb_file_type type;
	vb_inode step; /* from one of a series to the next; 0 for a single file */
	enum row_id target;
	/* One of these three names it. */
	const char *name;
	bool (*name_of)(struct vb_subject subject, char *name);
	const struct vb_attributes *attributes;
} rows[ROWS] = {
	[ROOT] = HOSTS(0, ""),
	[DEV] = HOSTS(ROOT, "dev"),
	[DEV_INFINIBAND] = DIRECTORY(DEV, "infiniband"),
	[DEV_CM] = { .parent = DEV_INFINIBAND, .type = VB_FILE_DEVICE, .name = "rdma_cm" },
	[DEV_VERBS] = SERIES(DEV_INFINIBAND, DEVICE, EACH_CARD, name_verbs, 0),

	[SYS] = HOSTS(ROOT, "sys"),
	[BUS] = HOSTS(SYS, "bus"),
	[BUS_PCI] = HOSTS(BUS, "pci"),
	[BUS_DEVICES] = HOSTS(BUS_PCI, "devices"),
	[BUS_LINK] = SERIES(BUS_DEVICES, LINK, EACH_CARD, name_pci, PCI),

	[CLASS] = HOSTS(SYS, "class"),
	[CLASS_INFINIBAND] = DIRECTORY(CLASS, "infiniband"),
	[CLASS_DEVICE_LINK] = SERIES(CLASS_INFINIBAND, LINK, EACH_CARD, name_device, DEVICE),
	[CLASS_VERBS] = DIRECTORY(CLASS, "infiniband_verbs"),
	[CLASS_VERBS_ABI] = FILES(CLASS_VERBS, vb_verbs_class_attributes),
	[CLASS_VERBS_LINK] = SERIES(CLASS_VERBS, LINK, EACH_CARD, name_verbs, VERBS),

	[DEVICES] = HOSTS(SYS, "devices"),
	[BRIDGE] = DIRECTORY(DEVICES, "pci" VB_PCI_DOMAIN ":00"),
	[PCI] = SERIES(BRIDGE, DIRECTORY, EACH_CARD, name_pci, 0),
	[PCI_FILE] = FILES(PCI, vb_pci_attributes),
	[PCI_CONFIG] = FILES(PCI, vb_pci_config_attributes),
	[PCI_RESOURCE] = FILES(PCI, vb_pci_resource_attributes),
	[PCI_SUBSYSTEM] = LINK(PCI, "subsystem", BUS_PCI),
	[PCI_NET] = DIRECTORY(PCI, "net"),
	[PCI_INTERFACE] = SERIES(PCI_NET, LINK, EACH_ITEM, name_interface, 0),

	[PCI_VERBS] = DIRECTORY(PCI, "infiniband_verbs"),
	[VERBS] = SERIES(PCI_VERBS, DIRECTORY, 0, name_verbs, 0),
	[VERBS_FILE] = FILES(VERBS, vb_verbs_attributes),
	[VERBS_TO_PCI] = LINK(VERBS, "device", PCI),

	[PCI_INFINIBAND] = DIRECTORY(PCI, "infiniband"),
	[DEVICE] = SERIES(PCI_INFINIBAND, DIRECTORY, 0, name_device, 0),
	[DEVICE_FILE] = FILES(DEVICE, vb_device_attributes),
	[DEVICE_TO_PCI] = LINK(DEVICE, "device", PCI),
	[DEVICE_SUBSYSTEM] = LINK(DEVICE, "subsystem", CLASS_INFINIBAND),

	[PORTS] = DIRECTORY(DEVICE, "ports"),
	[PORT] = SERIES(PORTS, DIRECTORY, EACH_PORT, name_port, 0),
	[PORT_FILE] = FILES(PORT, vb_port_state_attributes),
	[COUNTERS] = DIRECTORY(PORT, "counters"),
	[COUNTER] = FILES(COUNTERS, vb_counter_attributes),
	[HW_COUNTERS] = DIRECTORY(PORT, "hw_counters"),
	[HW_COUNTER] = FILES(HW_COUNTERS, vb_hw_counter_attributes),
	[GIDS] = DIRECTORY(PORT, "gids"),
	[GID] = FILES(GIDS, vb_gid_attributes),
	[GID_ATTRS] = DIRECTORY(PORT, "gid_attrs"),
	[GID_INTERFACES] = DIRECTORY(GID_ATTRS, "ndevs"),
	[GID_INTERFACE] = FILES(GID_INTERFACES, vb_gid_interface_attributes),
	[GID_TYPES] = DIRECTORY(GID_ATTRS, "types"),
	[GID_TYPE] = FILES(GID_TYPES, vb_gid_type_attributes),
	[PKEYS] = DIRECTORY(PORT, "pkeys"),
	[PKEY] = FILES(PKEYS, vb_pkey_attributes),
};

static const struct row *row_of(vb_inode inode)
{
	return &rows[inode & ROW_MASK];
}

/* The file of another row that is about the same card and port, as far as that row tells them. */
static vb_inode in_row(enum row_id id, vb_inode like)
{
	vb_inode inode = id;

	for (; id; id = rows[id].parent) {
		if (rows[id].step == EACH_CARD)
			inode |= like & (EACH_PORT - EACH_CARD);
		else if (rows[id].step == EACH_PORT)
			inode |= like & (EACH_ITEM - EACH_PORT);
	}
	return inode;
}

/* False if the file is beyond the end of its series. Its directory must exist. */
static bool name_of(vb_inode inode, char name[VB_SYSFS_NAME_MAX])
{
	const struct row *row = row_of(inode);

	if (row->attributes)
		return row->attributes->name(subject_of(inode), name);
	if (row->name_of)
		return row->name_of(subject_of(inode), name);
	snprintf(name, VB_SYSFS_NAME_MAX, "%s", row->name);
	return true;
}

vb_inode verbena_sysfs_parent(vb_inode inode)
{
	return inode == ROOT ? ROOT : in_row(row_of(inode)->parent, inode);
}

enum {
	MAX_DEPTH = 16
};

/* Lists the file and the directories above it, without the root. Returns how many they are. */
static unsigned list_ancestry(vb_inode inode, vb_inode ancestry[MAX_DEPTH])
{
	unsigned depth = 0;

	for (; inode != ROOT; inode = verbena_sysfs_parent(inode))
		ancestry[depth++] = inode;
	return depth;
}

enum vb_file_type verbena_sysfs_type(vb_inode inode)
{
	enum row_id id = inode & ROW_MASK;
	char name[VB_SYSFS_NAME_MAX];
	vb_inode ancestry[MAX_DEPTH];

	if (!id || id >= ROWS || inode >= END_OF_ITEMS ||
	    in_row(id, inode) != (rows[id].step == EACH_ITEM ? inode % EACH_ITEM : inode))
		return VB_FILE_NONE;
	for (unsigned depth = list_ancestry(inode, ancestry); depth--;) {
		if (row_of(ancestry[depth])->step && !name_of(ancestry[depth], name))
			return VB_FILE_NONE;
	}
	return rows[id].type;
}

/* The entry after `previous`, or with 0 the first. 0 after the last. */
static vb_inode next_child(vb_inode directory, vb_inode previous, char name[VB_SYSFS_NAME_MAX])
{
	vb_inode step = row_of(previous)->step;

	if (step && name_of(previous + step, name))
		return previous + step;
	for (enum row_id id = (previous & ROW_MASK) + 1; id < ROWS; id++) {
		if (rows[id].parent == (directory & ROW_MASK) &&
		    name_of(in_row(id, directory), name))
			return in_row(id, directory);
	}
	return 0;
}

vb_inode verbena_sysfs_child(vb_inode directory, unsigned position, char name[VB_SYSFS_NAME_MAX])
{
	vb_inode child = next_child(directory, 0, name);

	while (child && position--)
		child = next_child(directory, child, name);
	return child;
}

vb_inode verbena_sysfs_find(vb_inode directory, const char *name, size_t length)
{
	char its_name[VB_SYSFS_NAME_MAX];
	vb_inode child = 0;

	while ((child = next_child(directory, child, its_name)) &&
	       (strlen(its_name) != length || memcmp(its_name, name, length) != 0))
		;
	return child;
}

static void append(char path[VB_SYSFS_PATH_MAX], const char *name)
{
	size_t length = strlen(path);

	snprintf(path + length, VB_SYSFS_PATH_MAX - length, "/%s", name);
}

void verbena_sysfs_path(vb_inode inode, char path[VB_SYSFS_PATH_MAX])
{
	char name[VB_SYSFS_NAME_MAX];
	vb_inode ancestry[MAX_DEPTH];

	*path = '\0';
	for (unsigned depth = list_ancestry(inode, ancestry); depth--;) {
		if (name_of(ancestry[depth], name))
			append(path, name);
	}
}

void verbena_sysfs_stat(vb_inode inode, struct stat *status)
{
	enum {
		ATTRIBUTE_SIZE = 4096,
		BLOCK_SIZE = 512,
		MISC_MAJOR = 10,
		CM_MINOR = 58
	};

	/* No real file system has this device, so our inode numbers clash with nobody's. */
	*status = (struct stat){ .st_dev = makedev(VB_VERBS_MAJOR, 0),
				 .st_ino = inode,
				 .st_nlink = 1,
				 .st_blksize = ATTRIBUTE_SIZE };
	switch (row_of(inode)->type) {
	case VB_FILE_ATTRIBUTE:
		status->st_mode = S_IFREG | 0444;
		status->st_size = ATTRIBUTE_SIZE;
		/* Were there no blocks, cp would take the rest of the size for a hole. */
		status->st_blocks = ATTRIBUTE_SIZE / BLOCK_SIZE;
		break;
	case VB_FILE_LINK:
		status->st_mode = S_IFLNK | 0777;
		break;
	case VB_FILE_DEVICE:
		status->st_mode = S_IFCHR | 0666;
		status->st_rdev = inode == DEV_CM
					  ? makedev(MISC_MAJOR, CM_MINOR)
					  : makedev(VB_VERBS_MAJOR,
						    VB_FIRST_VERBS_MINOR + subject_of(inode).card);
		break;
	default:
		status->st_mode = S_IFDIR | 0755;
		break;
	}
}

/* As in sysfs, a link is relative and always ends with the name of its target. */
static void read_link(vb_inode link, char text[VB_SYSFS_TEXT_MAX])
{
	char from[VB_SYSFS_PATH_MAX], to[VB_SYSFS_PATH_MAX] = "/sys/class/net";
	char name[VB_SYSFS_NAME_MAX];
	size_t shared = 0;

	verbena_sysfs_path(link, from);
	if (row_of(link)->target)
		verbena_sysfs_path(in_row(row_of(link)->target, link), to);
	else if (name_of(link, name))
		append(to, name);
	for (size_t i = 0; from[i] && from[i] == to[i]; i++) {
		if (from[i] == '/')
			shared = i + 1;
	}
	for (const char *at = from + shared; (at = strchr(at, '/')); at++)
		text = stpcpy(text, "../");
	stpcpy(text, to + shared);
}

int verbena_sysfs_read(vb_inode inode, char text[VB_SYSFS_TEXT_MAX])
{
	const struct row *row = row_of(inode);

	if (row->attributes)
		return row->attributes->show(subject_of(inode), text);
	read_link(inode, text);
	return 0;
}

size_t verbena_sysfs_length(vb_inode inode, const char *text)
{
	return (inode & ROW_MASK) == PCI_CONFIG ? PCI_STD_HEADER_SIZEOF : strlen(text);
}
