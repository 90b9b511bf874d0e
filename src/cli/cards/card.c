/* Turns what is known of a real device into a profile, and prints profiles. */
#include "cli/cards/card.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

enum {
	MELLANOX = 0x02c9,
	SOFT_ROCE = 0xffffff,
	ONLY_TRIED = 1U << VB_FEATURE_UC | 1U << VB_FEATURE_BUILDERS | 1U << VB_FEATURE_IMPORT |
		     1U << VB_FEATURE_DOMAINS | 1U << VB_FEATURE_NULL_MR | 1U << VB_FEATURE_REREG |
		     1U << VB_FEATURE_RESIZE_CQ,
};

void vb_profile_print(const struct vb_profile *profile)
{
	struct vb_profile_entry entry;

	for (size_t i = 0; vb_profile_entry_at(profile, i, &entry); i++) {
		if (entry.lowered_from)
			printf("%s = %s # lowered from %" PRIu32
			       " to the software device's limit\n",
			       entry.key, entry.value, entry.lowered_from);
		else if (*entry.value)
			printf("%s = %s\n", entry.key, entry.value);
	}
}

void vb_card_note_gid(struct vb_card *card, bool is_link_local, bool is_roce_v1)
{
	if (!card->has_gids)
		card->starts_link_local = is_link_local;
	card->has_gids = true;
	card->has_roce_v1 |= is_roce_v1;
}

static enum vb_gid_layout gid_layout_of(const struct vb_card *card)
{
	uint32_t vendor = card->device.orig_attr.vendor_id;

	if (card->port.link_layer != IBV_LINK_LAYER_ETHERNET)
		return VB_GIDS_PLAIN;
	if (card->has_gids ? card->has_roce_v1 : vendor == MELLANOX)
		return VB_GIDS_CONNECTX;
	if (card->has_gids ? card->starts_link_local : vendor == SOFT_ROCE)
		return VB_GIDS_SOFT_ROCE;
	return VB_GIDS_PLAIN;
}

/* Without the device's number, which the software device adds again. */
static void set_name(struct vb_model *model, const char *name)
{
	size_t length = strlen(name);

	while (length > 1 && isdigit((unsigned char)name[length - 1]))
		length--;
	length = VB_MIN(length, sizeof(model->name) - 1);
	for (size_t i = 0; i < length; i++)
		model->name[i] = isalnum((unsigned char)name[i]) ? name[i] : '_';
	model->name[length] = '\0';
}

static uint32_t features_of(const struct vb_card *card)
{
	const struct ibv_device_attr_ex *device = &card->device;
	const struct ibv_device_attr *basic = &device->orig_attr;
	const bool has[] = {
		[VB_FEATURE_ATOMICS] = basic->atomic_cap != IBV_ATOMIC_NONE,
		[VB_FEATURE_SRQ] = basic->max_srq,
		[VB_FEATURE_XRC] = basic->device_cap_flags & IBV_DEVICE_XRC,
		[VB_FEATURE_MULTICAST] = basic->max_mcast_grp,
		[VB_FEATURE_WINDOWS] = basic->max_mw,
		[VB_FEATURE_DEVICE_MEMORY] = device->max_dm_size,
		[VB_FEATURE_ON_DEMAND] = device->odp_caps.general_caps & IBV_ODP_SUPPORT,
		[VB_FEATURE_TAGS] = device->tm_caps.max_num_tags,
		[VB_FEATURE_RAW_PACKET] = card->port.link_layer == IBV_LINK_LAYER_ETHERNET &&
					  (device->max_wq_type_rq ||
					   (basic->device_cap_flags & IBV_DEVICE_RAW_IP_CSUM)),
		[VB_FEATURE_TIMESTAMPS] = device->completion_timestamp_mask,
		[VB_FEATURE_STRICT] = true,
	};
	uint32_t features = card->was_tried ? card->tried_features : ONLY_TRIED;

	for (size_t feature = 0; feature < VB_COUNT(has); feature++)
		features |= (uint32_t)has[feature] << feature;
	return features;
}

static void set_limits(struct vb_limits *limits, const struct vb_card *card)
{
	const struct ibv_device_attr *basic = &card->device.orig_attr;

	limits->objects[VB_KIND_QP] = (uint32_t)basic->max_qp;
	limits->objects[VB_KIND_CQ] = (uint32_t)basic->max_cq;
	limits->objects[VB_KIND_MR] = (uint32_t)basic->max_mr;
	limits->objects[VB_KIND_PD] = (uint32_t)basic->max_pd;
	limits->objects[VB_KIND_AH] = (uint32_t)basic->max_ah;
	limits->objects[VB_KIND_SRQ] = (uint32_t)basic->max_srq;
	limits->objects[VB_KIND_MW] = (uint32_t)basic->max_mw;
	limits->objects[VB_KIND_MEMBERSHIP] = (uint32_t)basic->max_mcast_grp;
	limits->queue_depth = (uint32_t)basic->max_qp_wr;
	limits->sges = (uint32_t)basic->max_sge;
	limits->srq_depth = (uint32_t)basic->max_srq_wr;
	limits->srq_sges = (uint32_t)basic->max_srq_sge;
	limits->cq_entries = (uint32_t)basic->max_cqe;
	limits->reads_in_flight =
		(uint32_t)VB_MIN(basic->max_qp_rd_atom, basic->max_qp_init_rd_atom);
	limits->comp_vectors = (uint32_t)card->comp_vectors;
	limits->device_memory = (uint32_t)VB_MIN(card->device.max_dm_size, UINT32_MAX);
	limits->tags = card->device.tm_caps.max_num_tags;
	limits->region_bytes = basic->max_mr_size;
	if (card->port.active_mtu >= IBV_MTU_256 && card->port.active_mtu <= IBV_MTU_4096)
		limits->mtu = card->port.active_mtu;
	if (card->was_tried)
		limits->inline_bytes = card->inline_bytes;
	limits->is_infiniband = card->port.link_layer != IBV_LINK_LAYER_ETHERNET;
	limits->features = features_of(card);
}

static void print_unknowns(void)
{
	printf("# ibv_devinfo does not show these, so they are the software device's:\n"
	       "#   max_inline_data");
	for (enum vb_feature feature = 0; feature <= VB_FEATURE_STRICT; feature++) {
		if (ONLY_TRIED >> feature & 1)
			printf(", %s", vb_profile_feature_name(feature));
	}
	putchar('\n');
}

void vb_card_print(const struct vb_card *card)
{
	const struct ibv_device_attr *basic = &card->device.orig_attr;
	struct vb_profile profile = { vb_default_limits, vb_default_model };

	set_name(&profile.model, card->name);
	profile.model.vendor_id = basic->vendor_id;
	profile.model.part_id = basic->vendor_part_id;
	profile.model.ports = basic->phys_port_cnt;
	profile.model.gid_layout = gid_layout_of(card);
	set_limits(&profile.limits, card);
	printf("# The device %s, with its first port's link layer, active MTU and GID layout.\n",
	       card->name);
	if (!card->was_tried)
		print_unknowns();
	vb_profile_print(&profile);
}
