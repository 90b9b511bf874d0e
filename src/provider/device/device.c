/* Listing the devices, describing them to the fabric, and answering queries about them. */
#include "provider/device/device.h"

#include <pthread.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/explain.h"
#include "base/portability.h"
#include "fabric/interface.h"
#include "provider/context.h"
#include "provider/control/cq.h"
#include "provider/control/rss.h"
#include "provider/device/following.h"
#include "provider/device/gid_table.h"
#include "provider/device/limits.h"
#include "provider/device/profile.h"
#include "provider/software.h"
#include "transport/grh.h"
#include "transport/requester.h"
#include "transport/segmentation.h"
#include "transport/tag_match.h"

enum {
	PORT_DISABLED = 3,
	PORT_LINK_UP = 5,
	PORT_WIDTH_4X = 2,
	PORT_SPEED_25_GBIT = 32,
};

static struct vb_device devices[VB_MAX_DEVICES];

static struct vb_error profile_error;

static void describe_devices(void)
{
	struct vb_profile profile;
	uint32_t address;

	vb_profile_load(vb_settings(), &profile, &profile_error);
	vb_limits = profile.limits;
	vb_model = profile.model;
	vb_portability_set_strict(vb_has(VB_FEATURE_STRICT));

	/* A card's node has the kernel's name for it. */
	const char *node = strcmp(vb_model.name, vb_default_model.name) ? "uverbs" : vb_model.name;

	memcpy(&address, vb_interface()->addresses[0] + VB_IPV4_IN_GID, sizeof(address));
	for (unsigned i = 0; i < VB_MAX_DEVICES; i++) {
		struct ibv_device *device = &devices[i].verbs;

		device->node_type = IBV_NODE_CA;
		device->transport_type = IBV_TRANSPORT_IB;
		snprintf(device->name, sizeof(device->name), "%s%u", vb_model.name, i);
		snprintf(device->dev_name, sizeof(device->dev_name), "%s%u", node, i);
		snprintf(device->dev_path, sizeof(device->dev_path),
			 VB_SYSFS_VERBS_DIRECTORY "/%s%u", node, i);
		snprintf(device->ibdev_path, sizeof(device->ibdev_path),
			 VB_SYSFS_DEVICE_DIRECTORY "/%s%u", vb_model.name, i);
		devices[i].provider = &vb_software_provider;
		devices[i].guid = htobe64((uint64_t)vb_model.vendor_id << 40 |
					  (uint64_t)be32toh(address) << 8 | i);
	}
}

int vb_list_devices(struct vb_device **list)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct vb_error error;

	if (vb_interface_init(&error)) {
		pthread_once(&once, describe_devices);
		error = profile_error;
	}
	if (error.code) {
		vb_log("%s", error.text);
		errno = error.code;
		return -1;
	}
	*list = devices;
	return (int)vb_settings()->devices;
}

VB_EXPORT unsigned verbena_device_names(const char *names[VB_MAX_DEVICES])
{
	struct vb_device *list;
	int count = vb_list_devices(&list);

	for (int i = 0; i < count; i++)
		names[i] = list[i].verbs.name;
	return count < 0 ? 0 : (unsigned)count;
}

VB_EXPORT const char *verbena_interface_name(void)
{
	return vb_interface()->name;
}

struct vb_device *vb_device_at(uint32_t index)
{
	struct vb_device *list;

	return vb_list_devices(&list) < 0 ? NULL : &devices[index];
}

uint32_t vb_device_index(const struct vb_device *device)
{
	return (uint32_t)(device - devices);
}

union ibv_gid vb_gid_of_lid(uint16_t lid)
{
	const uint64_t default_subnet = UINT64_C(0xfe80) << 48;
	unsigned device = (lid - 1U) % VB_MAX_DEVICES, further_ports = (lid - 1U) / VB_MAX_DEVICES;
	__be64 guid = devices[device].guid ^ htobe64(further_ports * VB_MAX_DEVICES);

	return (union ibv_gid){ .global = { htobe64(default_subnet),
					    further_ports < VB_DEVICE_PORTS ? guid : 0 } };
}

static void describe_port(uint32_t device_index, unsigned number, struct vb_port_key *port)
{
	*port = (struct vb_port_key){ .number = (uint16_t)number,
				      .max_mtu = vb_limits.mtu,
				      .active_mtu = vb_limits.mtu };
	if (vb_limits.is_infiniband) {
		port->lid = (uint16_t)((number - 1) * VB_MAX_DEVICES + device_index + 1);
		port->first_gids.gids[0] = vb_gid_of_lid(port->lid);
		port->first_gids.types[0] = IBV_GID_TYPE_IB;
		return;
	}

	const struct vb_interface *interface = vb_port_interface(device_index, number);

	port->interface = interface->index;
	while (vb_mtu_bytes(port->active_mtu) > interface->mtu)
		port->active_mtu--;
	vb_gid_table_fill(&port->first_gids, interface);
}

void vb_device_describe(const struct vb_device *device, unsigned number,
			struct vb_device_key *identity, struct vb_port_key *port)
{
	*identity = (struct vb_device_key){ .index = vb_device_index(device),
					    .guid = device->guid,
					    .first_qpn = vb_limits.first_qpn,
					    .port_count = vb_model.ports };
	memcpy(identity->name, device->verbs.name,
	       strnlen(device->verbs.name, sizeof(identity->name) - 1));
	_Static_assert(sizeof(vb_limits) <= sizeof(identity->limits), "room for the limits");
	memcpy(identity->limits, &vb_limits, sizeof(vb_limits));
	describe_port(identity->index, number, port);
}

bool vb_device_enter(const struct vb_device *device, uint32_t *ports)
{
	for (unsigned i = 0; i < vb_model.ports; i++) {
		struct vb_device_key identity;
		struct vb_port_key port;

		vb_device_describe(device, VB_FIRST_PORT + i, &identity, &port);
		ports[i] = vb_hardware_enter(&identity, &port);
		if (!ports[i])
			return false;
		vb_follow_interface(ports[i]);
	}
	return true;
}

static void describe_extensions(struct ibv_device_attr_ex *attr)
{
	const uint32_t messages = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV;
	const uint32_t reliable = IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_SRQ_RECV |
				  IBV_ODP_SUPPORT_WRITE | IBV_ODP_SUPPORT_READ |
				  IBV_ODP_SUPPORT_ATOMIC;

	attr->odp_caps = (struct ibv_odp_caps){
		.general_caps = IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
		.per_transport_caps = { .rc_odp_caps = messages | reliable,
					.uc_odp_caps = messages | IBV_ODP_SUPPORT_WRITE,
					.ud_odp_caps = messages | IBV_ODP_SUPPORT_SRQ_RECV },
	};
	attr->xrc_odp_caps = reliable;
	attr->completion_timestamp_mask = UINT64_MAX;
	attr->hca_core_clock = VB_SECOND / 1000; /* in kHz: a tick is a nanosecond */
	attr->tm_caps = (struct ibv_tm_caps){
		.max_rndv_hdr_size = VB_MAX_RENDEZVOUS_HEADER,
		.max_num_tags = vb_limits.tags,
		.flags = IBV_TM_CAP_RC,
		.max_ops = vb_limits.queue_depth,
		.max_sge = VB_TAG_SGES,
	};
	attr->max_dm_size = vb_limits.device_memory;
	attr->cq_mod_caps = (struct ibv_cq_moderation_caps){ UINT16_MAX, VB_LONGEST_MODERATION_US };
	attr->phys_port_cnt_ex = attr->orig_attr.phys_port_cnt;
}

static void describe_ethernet(struct ibv_device_attr_ex *attr)
{
	attr->tso_caps = (struct ibv_tso_caps){ VB_MAX_TSO, VB_QP_TYPE_BIT(IBV_QPT_RAW_PACKET) };
	attr->rss_caps = (struct ibv_rss_caps){
		.supported_qpts = VB_QP_TYPE_BIT(IBV_QPT_RAW_PACKET),
		.max_rwq_indirection_tables = vb_limits.objects[VB_KIND_INDIRECTION],
		.max_rwq_indirection_table_size = 1 << VB_MAX_INDIRECTION_LOG,
		.rx_hash_fields_mask = VB_HASH_FIELDS,
		.rx_hash_function = IBV_RX_HASH_FUNC_TOEPLITZ,
	};
	attr->max_wq_type_rq = vb_limits.objects[VB_KIND_QP];
	attr->raw_packet_caps = IBV_RAW_PACKET_CAP_IP_CSUM;
}

void vb_query_device(struct ibv_context *context, struct ibv_device_attr_ex *attr)
{
	const uint32_t *objects = vb_limits.objects;
	__be64 guid = vb_container_of(context->device, struct vb_device, verbs)->guid;

	attr->orig_attr = (struct ibv_device_attr){
		.fw_ver = VERBENA_VERSION_TEXT,
		.node_guid = guid,
		.sys_image_guid = guid,
		.max_mr_size = UINT64_MAX,
		.page_size_cap = ~UINT64_C(0xfff),
		.vendor_id = vb_model.vendor_id,
		.vendor_part_id = vb_model.part_id,
		.max_qp = (int)objects[VB_KIND_QP],
		.max_qp_wr = (int)vb_limits.queue_depth,
		.device_cap_flags = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_SRQ_RESIZE |
				    IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
				    IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2B |
				    IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_XRC |
				    IBV_DEVICE_RAW_IP_CSUM | IBV_DEVICE_MANAGED_FLOW_STEERING,
		.max_sge = (int)vb_limits.sges,
		.max_sge_rd = (int)vb_limits.sges,
		.max_cq = (int)objects[VB_KIND_CQ],
		.max_cqe = (int)vb_limits.cq_entries,
		.max_mr = (int)objects[VB_KIND_MR],
		.max_pd = (int)objects[VB_KIND_PD],
		.max_qp_rd_atom = (int)vb_limits.reads_in_flight,
		.max_res_rd_atom = (int)(vb_limits.reads_in_flight * objects[VB_KIND_QP]),
		.max_qp_init_rd_atom = (int)vb_limits.reads_in_flight,
		.atomic_cap = IBV_ATOMIC_HCA,
		.max_mcast_grp = (int)objects[VB_KIND_MEMBERSHIP],
		.max_mcast_qp_attach = (int)objects[VB_KIND_MEMBERSHIP],
		.max_total_mcast_qp_attach = (int)objects[VB_KIND_MEMBERSHIP],
		.max_mw = (int)objects[VB_KIND_MW],
		.max_ah = (int)objects[VB_KIND_AH],
		.max_srq = (int)objects[VB_KIND_SRQ],
		.max_srq_wr = (int)vb_limits.srq_depth,
		.max_srq_sge = (int)vb_limits.srq_sges,
		.max_pkeys = 1,
		.local_ca_ack_delay = 15,
		.phys_port_cnt = (uint8_t)vb_model.ports,
	};
	attr->device_cap_flags_ex = attr->orig_attr.device_cap_flags;
	describe_extensions(attr);
	describe_ethernet(attr);
}

struct timespec vb_read_clock(struct ibv_context *context VB_UNUSED)
{
	/* A count of ticks, which cards put in this member alone. */
	return (struct timespec){ .tv_nsec = (long)vb_now() };
}

const char *vb_words_for_ports(const struct vb_arena *arena)
{
	_Static_assert(VB_DEVICE_PORTS == 2, "words for each count");
	return vb_port_id(arena, 2) ? "the only ports are 1 and 2" : "the only port is 1";
}

int vb_refuse_port(const struct vb_arena *arena, uint32_t number)
{
	return vb_refuse(EINVAL, "there is no port %u: %s", number, vb_words_for_ports(arena));
}

void vb_port_attributes(const struct vb_port_key *record, bool is_up, struct ibv_port_attr *attr)
{
	/* An importer is held to its own profile too. */
	*attr = (struct ibv_port_attr){
		.state = is_up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
		.max_mtu = VB_MIN((enum ibv_mtu)record->max_mtu, vb_limits.mtu),
		.active_mtu = vb_active_mtu(record),
		.gid_tbl_len = VB_GID_TABLE_SIZE,
		.port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
		.max_msg_sz = VB_MAX_MESSAGE,
		.pkey_tbl_len = 1,
		.max_vl_num = 1,
		.active_width = PORT_WIDTH_4X,
		.active_speed = PORT_SPEED_25_GBIT,
		.phys_state = is_up ? PORT_LINK_UP : PORT_DISABLED,
		.link_layer = IBV_LINK_LAYER_ETHERNET,
		.flags = IBV_QPF_GRH_REQUIRED,
		.lid = record->lid,
	};
	if (attr->lid) {
		attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
		attr->port_cap_flags = IBV_PORT_CM_SUP;
		attr->sm_lid = 1;
		attr->flags = 0;
	}
}

int vb_query_port(struct ibv_context *context, uint32_t port, struct ibv_port_attr *attr)
{
	const struct vb_arena *arena = vb_arena_of(context);
	const struct vb_port_record *record = vb_port_record(vb_port_id(arena, port));

	if (!vb_port_id(arena, port))
		return vb_refuse_port(arena, port);
	vb_port_attributes(&record->key, vb_port_is_up(arena, record), attr);
	return 0;
}

int vb_query_gid(struct ibv_context *context, uint32_t port, uint32_t index,
		 struct ibv_gid_entry *entry)
{
	const struct vb_arena *arena = vb_arena_of(context);

	if (!vb_port_id(arena, port))
		return vb_refuse_port(arena, port);
	if (vb_exceeds("index", index, "the GID table's last", VB_GID_TABLE_SIZE - 1))
		return EINVAL;

	const struct vb_port_record *record = vb_port_record(vb_port_id(arena, port));
	const struct vb_gid_table *table = vb_gids_of(record);
	unsigned place = vb_port_gid_entry(arena, index);
	const union ibv_gid *gid = &table->gids[place];

	if (vb_gid_is_zero(gid))
		return ENODATA;
	*entry = (struct ibv_gid_entry){ .gid = *gid,
					 .gid_index = index,
					 .port_num = port,
					 .gid_type = table->types[place],
					 .ndev_ifindex = record->key.interface };
	return 0;
}

int vb_query_pkey(struct ibv_context *context, uint32_t port, int index, __be16 *pkey)
{
	const struct vb_arena *arena = vb_arena_of(context);

	if (!vb_port_id(arena, port))
		return vb_refuse_port(arena, port);
	if (vb_exceeds("index", (unsigned)index, "the P_Key table's last", 0))
		return EINVAL;
	*pkey = htobe16(VB_DEFAULT_PKEY);
	return 0;
}
