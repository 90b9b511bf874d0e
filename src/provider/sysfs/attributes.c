/* Writing a card's facts as Linux's sysfs does. */
#include "provider/sysfs/attributes.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "provider/device/limits.h"
#include "provider/sysfs/cards.h"

enum {
	MELLANOX_OUI = 0x02c9,
	MELLANOX_PCI_VENDOR = 0x15b3,
	PCI_CLASS_ETHERNET = 0x020000,
	PCI_CLASS_INFINIBAND = 0x020700,
	VERBS_ABI = 6,
};

static int say(char *text, const char *format, ...) VB_PRINTF(2, 3);

/* Writes one line, and returns 0 for `return say(...)`. */
static int say(char *text, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, VB_SYSFS_TEXT_MAX - 1, format, arguments);
	va_end(arguments);
	memcpy(text + strlen(text), "\n", sizeof("\n"));
	return 0;
}

/* A GUID or a GID, as groups of four digits. */
static int say_groups(char *text, const void *bytes, size_t size)
{
	for (const uint8_t *at = bytes; size; at += 2, size -= 2)
		text += sprintf(text, "%02x%02x%c", at[0], at[1], size > 2 ? ':' : '\n');
	return 0;
}

static bool name_from(const char *const *names, size_t count, unsigned item, char *name)
{
	return item < count && snprintf(name, VB_SYSFS_NAME_MAX, "%s", names[item]);
}

/*
 * LIST(X) applies X to an enumerator and a file's name for each attribute of a set. This declares
 * the enumerators, and the function that names the files.
 */
#define ENUMERATOR(enumerator, name) enumerator,
#define NAME(enumerator, name) name,
#define DECLARE(set, LIST)                                                    \
	enum set {                                                            \
		LIST(ENUMERATOR)                                              \
	};                                                                    \
	static bool name_##set(struct vb_subject subject, char *name)         \
	{                                                                     \
		static const char *const names[] = { LIST(NAME) };            \
                                                                              \
		return name_from(names, VB_COUNT(names), subject.item, name); \
	}

void vb_pci_address(unsigned card, char name[VB_SYSFS_NAME_MAX])
{
	snprintf(name, VB_SYSFS_NAME_MAX, VB_PCI_DOMAIN ":00:%02x.0", card);
}

#define PCI_FILES(X)                                \
	X(PCI_CLASS, "class")                       \
	X(PCI_LINK_SPEED, "current_link_speed")     \
	X(PCI_LINK_WIDTH, "current_link_width")     \
	X(PCI_DEVICE, "device")                     \
	X(PCI_CPU_LIST, "local_cpulist")            \
	X(PCI_CPUS, "local_cpus")                   \
	X(PCI_MAX_LINK_SPEED, "max_link_speed")     \
	X(PCI_MAX_LINK_WIDTH, "max_link_width")     \
	X(PCI_MODALIAS, "modalias")                 \
	X(PCI_NUMA_NODE, "numa_node")               \
	X(PCI_REVISION, "revision")                 \
	X(PCI_SUBSYSTEM_DEVICE, "subsystem_device") \
	X(PCI_SUBSYSTEM_VENDOR, "subsystem_vendor") \
	X(PCI_UEVENT, "uevent")                     \
	X(PCI_VENDOR, "vendor")
DECLARE(pci_file, PCI_FILES)

/* The cards sit in the host's first NUMA node. A kernel without NUMA lists no CPUs for it. */
static int say_of_numa_node(char *text, const char *file)
{
	char line[VB_SYSFS_TEXT_MAX];

	snprintf(line, sizeof(line), "/sys/devices/system/node/node0/%s", file);

	FILE *stream = fopen(line, "rce");

	if (!stream)
		return EINVAL;

	bool has_line = fgets(line, sizeof(line), stream);

	fclose(stream);
	return has_line ? say(text, "%.*s", (int)strcspn(line, "\n"), line) : EINVAL;
}

static int show_pci_file(struct vb_subject subject, char *text)
{
	char address[VB_SYSFS_NAME_MAX];
	struct vb_card_port port;
	struct vb_card card;

	vb_card_describe(subject.card, &card);
	vb_card_describe_port(subject.card, 1, &port);
	vb_pci_address(subject.card, address);

	/* The verbs name a vendor by its IEEE number, and PCI by another. */
	unsigned vendor = card.attr.vendor_id == MELLANOX_OUI ? MELLANOX_PCI_VENDOR
							      : (uint16_t)card.attr.vendor_id;
	unsigned part = (uint16_t)card.attr.vendor_part_id;
	unsigned class = port.attr.link_layer == IBV_LINK_LAYER_ETHERNET ? PCI_CLASS_ETHERNET
									 : PCI_CLASS_INFINIBAND;

	switch ((enum pci_file)subject.item) {
	case PCI_CLASS:
		return say(text, "0x%06x", class);
	case PCI_VENDOR:
	case PCI_SUBSYSTEM_VENDOR:
		return say(text, "0x%04x", vendor);
	case PCI_DEVICE:
	case PCI_SUBSYSTEM_DEVICE:
		return say(text, "0x%04x", part);
	case PCI_REVISION:
		return say(text, "0x%02x", (uint8_t)card.attr.hw_ver);
	case PCI_LINK_SPEED:
	case PCI_MAX_LINK_SPEED:
		return say(text, "16.0 GT/s PCIe");
	case PCI_LINK_WIDTH:
	case PCI_MAX_LINK_WIDTH:
		return say(text, "16");
	case PCI_NUMA_NODE:
		return say(text, "0");
	case PCI_CPU_LIST:
		return say_of_numa_node(text, "cpulist");
	case PCI_CPUS:
		return say_of_numa_node(text, "cpumap");
	case PCI_MODALIAS:
		return say(text, "pci:v%08Xd%08Xsv%08Xsd%08Xbc%02Xsc%02Xi00", vendor, part, vendor,
			   part, class >> 16, class >> 8 & 0xff);
	case PCI_UEVENT:
		return say(text, "PCI_CLASS=%X\nPCI_ID=%04X:%04X\nPCI_SLOT_NAME=%s", class, vendor,
			   part, address);
	}
	return ENOENT;
}

const struct vb_attributes vb_pci_attributes = { name_pci_file, show_pci_file };

#define DEVICE_FILES(X)                     \
	X(BOARD_ID, "board_id")             \
	X(FW_VER, "fw_ver")                 \
	X(HCA_TYPE, "hca_type")             \
	X(HW_REV, "hw_rev")                 \
	X(NODE_DESC, "node_desc")           \
	X(NODE_GUID, "node_guid")           \
	X(NODE_TYPE, "node_type")           \
	X(SYS_IMAGE_GUID, "sys_image_guid") \
	X(DEVICE_UEVENT, "uevent")
DECLARE(device_file, DEVICE_FILES)

static int show_device_file(struct vb_subject subject, char *text)
{
	char host[HOST_NAME_MAX + 1] = "";
	struct vb_card card;

	vb_card_describe(subject.card, &card);
	switch ((enum device_file)subject.item) {
	case BOARD_ID:
		return say(text, "VERBENA");
	case FW_VER:
		return say(text, "%s", card.attr.fw_ver);
	case HCA_TYPE:
		return card.attr.vendor_id == MELLANOX_OUI
			       ? say(text, "MT%u", card.attr.vendor_part_id)
			       : say(text, "Verbena");
	case HW_REV:
		return say(text, "0x%x", card.attr.hw_ver);
	case NODE_DESC:
		gethostname(host, sizeof(host) - 1);
		return say(text, "%s %s", host, card.device->name);
	case NODE_GUID:
		return say_groups(text, &card.attr.node_guid, sizeof(card.attr.node_guid));
	case NODE_TYPE:
		return say(text, "%d: CA", IBV_NODE_CA);
	case SYS_IMAGE_GUID:
		return say_groups(text, &card.attr.sys_image_guid,
				  sizeof(card.attr.sys_image_guid));
	case DEVICE_UEVENT:
		return say(text, "NAME=%s", card.device->name);
	}
	return ENOENT;
}

const struct vb_attributes vb_device_attributes = { name_device_file, show_device_file };

#define PORT_FILES(X)                       \
	X(CAP_MASK, "cap_mask")             \
	X(LID, "lid")                       \
	X(LID_MASK_COUNT, "lid_mask_count") \
	X(LINK_LAYER, "link_layer")         \
	X(PHYS_STATE, "phys_state")         \
	X(RATE, "rate")                     \
	X(SM_LID, "sm_lid")                 \
	X(SM_SL, "sm_sl")                   \
	X(STATE, "state")
DECLARE(port_file, PORT_FILES)

/* Both a width and a speed are one bit, whose position is the index here. */
static int say_rate(char *text, const struct ibv_port_attr *attr)
{
	static const unsigned widths[8] = { 1, 4, 8, 12, 2 };
	static const struct {
		unsigned tenths_of_gbit;
		const char *name;
	} speeds[8] = { { 25, "SDR" },	{ 50, "DDR" },	{ 100, "QDR" }, { 100, "FDR10" },
			{ 140, "FDR" }, { 250, "EDR" }, { 500, "HDR" }, { 1000, "NDR" } };

	if (!attr->active_width || !attr->active_speed)
		return EINVAL;

	unsigned lanes = widths[__builtin_ctz(attr->active_width)];
	int speed = __builtin_ctz(attr->active_speed);
	unsigned tenths = lanes * speeds[speed].tenths_of_gbit;

	return say(text, "%u%s Gb/sec (%uX %s)", tenths / 10, tenths % 10 ? ".5" : "", lanes,
		   speeds[speed].name);
}

static int say_state(char *text, unsigned state, const char *const names[8])
{
	return say(text, "%u: %s", state, state < 8 && names[state] ? names[state] : "UNKNOWN");
}

static int show_port_file(struct vb_subject subject, char *text)
{
	static const char *const states[8] = { "NOP",	"DOWN",	  "INIT",
					       "ARMED", "ACTIVE", "ACTIVE_DEFER" };
	static const char *const physical_states[8] = { NULL,
							"Sleep",
							"Polling",
							"Disabled",
							"PortConfigurationTraining",
							"LinkUp",
							"LinkErrorRecovery",
							"Phy Test" };
	struct vb_card_port port;
	const struct ibv_port_attr *attr = &port.attr;
	int err = vb_card_read_port(subject.card, subject.port, &port);

	if (err)
		return err;
	switch ((enum port_file)subject.item) {
	case CAP_MASK:
		return say(text, "0x%08x", attr->port_cap_flags);
	case LID:
		return say(text, "0x%x", attr->lid);
	case LID_MASK_COUNT:
		return say(text, "%u", attr->lmc);
	case LINK_LAYER:
		return say(text,
			   attr->link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand");
	case PHYS_STATE:
		return say_state(text, attr->phys_state, physical_states);
	case RATE:
		return say_rate(text, attr);
	case SM_LID:
		return say(text, "0x%x", attr->sm_lid);
	case SM_SL:
		return say(text, "%u", attr->sm_sl);
	case STATE:
		return say_state(text, attr->state, states);
	}
	return ENOENT;
}

const struct vb_attributes vb_port_state_attributes = { name_port_file, show_port_file };

static bool name_index(unsigned index, unsigned count, char *name)
{
	return index < count && snprintf(name, VB_SYSFS_NAME_MAX, "%u", index);
}

static bool name_gid(struct vb_subject subject, char *name)
{
	struct vb_card_port port;

	vb_card_describe_port(subject.card, subject.port, &port);
	return name_index(subject.item, (unsigned)port.attr.gid_tbl_len, name);
}

static int read_gid(struct vb_subject subject, struct ibv_gid_entry *entry)
{
	struct vb_card_port port;
	int err = vb_card_read_port(subject.card, subject.port, &port);

	if (!err)
		*entry = port.gids[subject.item];
	return err;
}

static int show_gid(struct vb_subject subject, char *text)
{
	struct ibv_gid_entry entry;
	int err = read_gid(subject, &entry);

	return err ? err : say_groups(text, &entry.gid, sizeof(entry.gid));
}

/* Linux shows an unused GID as zeros, but refuses to read its type and its interface. */
static int show_gid_type(struct vb_subject subject, char *text)
{
	struct ibv_gid_entry entry;
	int err = read_gid(subject, &entry);

	if (err || !entry.port_num)
		return err ? err : EINVAL;
	return say(text, entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
}

static int show_gid_interface(struct vb_subject subject, char *text)
{
	struct ibv_gid_entry entry;
	char name[IF_NAMESIZE];
	int err = read_gid(subject, &entry);

	if (err)
		return err;
	return if_indextoname(entry.ndev_ifindex, name) ? say(text, "%s", name) : EINVAL;
}

const struct vb_attributes vb_gid_attributes = { name_gid, show_gid };
const struct vb_attributes vb_gid_type_attributes = { name_gid, show_gid_type };
const struct vb_attributes vb_gid_interface_attributes = { name_gid, show_gid_interface };

static bool name_pkey(struct vb_subject subject, char *name)
{
	return name_index(subject.item, 1, name);
}

static int show_pkey(struct vb_subject subject VB_UNUSED, char *text)
{
	return say(text, "0x%04x", VB_DEFAULT_PKEY);
}

const struct vb_attributes vb_pkey_attributes = { name_pkey, show_pkey };

struct counter {
	const char *name;
	enum vb_card_counter source;
	unsigned unit; /* InfiniBand counts data in words of four bytes */
};

static const struct counter counters[] = {
	{ "VL15_dropped", VB_CARD_NEVER, 1 },
	{ "excessive_buffer_overrun_errors", VB_CARD_NEVER, 1 },
	{ "link_error_recovery", VB_CARD_NEVER, 1 },
	{ "local_link_integrity_errors", VB_CARD_NEVER, 1 },
	{ "port_rcv_constraint_errors", VB_CARD_NEVER, 1 },
	{ "port_rcv_data", VB_CARD_RCV_BYTES, 4 },
	{ "port_rcv_packets", VB_CARD_RCV_PACKETS, 1 },
	{ "port_rcv_remote_physical_errors", VB_CARD_NEVER, 1 },
	{ "port_rcv_switch_relay_errors", VB_CARD_NEVER, 1 },
	{ "port_xmit_constraint_errors", VB_CARD_NEVER, 1 },
	{ "port_xmit_data", VB_CARD_XMIT_BYTES, 4 },
	{ "port_xmit_packets", VB_CARD_XMIT_PACKETS, 1 },
	{ "port_xmit_wait", VB_CARD_NEVER, 1 },
	{ "symbol_error", VB_CARD_NEVER, 1 },
};

/* Each driver chooses its own. These have the names of Soft-RoCE's and of mlx5's. */
static const struct counter hw_counters[] = {
	{ "lifespan", VB_CARD_NEVER, 1 }, /* for how many milliseconds a value is cached */
	{ "np_cnp_sent", VB_CARD_NEVER, 1 },
	{ "np_ecn_marked_roce_packets", VB_CARD_NEVER, 1 },
	{ "rcvd_pkts", VB_CARD_RCV_PACKETS, 1 },
	{ "rp_cnp_handled", VB_CARD_NEVER, 1 },
	{ "sent_pkts", VB_CARD_XMIT_PACKETS, 1 },
};

static int say_counter(char *text, struct vb_subject subject, const struct counter *counter)
{
	struct vb_card_port port;
	int err = vb_card_read_port(subject.card, subject.port, &port);

	return err ? err : say(text, "%" PRIu64, port.counters[counter->source] / counter->unit);
}

static bool name_counter(struct vb_subject subject, char *name)
{
	return subject.item < VB_COUNT(counters) &&
	       name_from(&counters[subject.item].name, 1, 0, name);
}

static int show_counter(struct vb_subject subject, char *text)
{
	return say_counter(text, subject, &counters[subject.item]);
}

static bool name_hw_counter(struct vb_subject subject, char *name)
{
	return subject.item < VB_COUNT(hw_counters) &&
	       name_from(&hw_counters[subject.item].name, 1, 0, name);
}

static int show_hw_counter(struct vb_subject subject, char *text)
{
	return say_counter(text, subject, &hw_counters[subject.item]);
}

const struct vb_attributes vb_counter_attributes = { name_counter, show_counter };
const struct vb_attributes vb_hw_counter_attributes = { name_hw_counter, show_hw_counter };

#define VERBS_FILES(X)               \
	X(DRIVER_ABI, "abi_version") \
	X(DEVICE_NUMBER, "dev")      \
	X(IBDEV, "ibdev")
DECLARE(verbs_file, VERBS_FILES)

static int show_verbs_file(struct vb_subject subject, char *text)
{
	struct vb_card card;

	vb_card_describe(subject.card, &card);
	switch ((enum verbs_file)subject.item) {
	case DRIVER_ABI:
		return say(text, "1");
	case DEVICE_NUMBER:
		return say(text, "%d:%u", VB_VERBS_MAJOR, VB_FIRST_VERBS_MINOR + subject.card);
	case IBDEV:
		return say(text, "%s", card.device->name);
	}
	return ENOENT;
}

const struct vb_attributes vb_verbs_attributes = { name_verbs_file, show_verbs_file };

static bool name_verbs_abi(struct vb_subject subject, char *name)
{
	return name_from(&(const char *){ "abi_version" }, 1, subject.item, name);
}

static int show_verbs_abi(struct vb_subject subject VB_UNUSED, char *text)
{
	return say(text, "%d", VERBS_ABI);
}

const struct vb_attributes vb_verbs_class_attributes = { name_verbs_abi, show_verbs_abi };
