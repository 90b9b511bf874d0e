/* What is known of a real device, and the profile that comes nearest to it. */
#pragma once

#include <infiniband/verbs.h>

#include "provider/device/profile.h"

struct vb_card {
	char name[IBV_SYSFS_NAME_MAX];
	struct ibv_device_attr_ex device;
	struct ibv_port_attr port; /* the first */
	int comp_vectors;
	bool has_gids, has_roce_v1, starts_link_local;

	/* No query shows these, so they are known only of a device that can be tried. */
	bool was_tried;
	uint32_t tried_features; /* those that worked */
	uint32_t inline_bytes;
};

/* Takes the first port's GIDs, in order. */
void vb_card_note_gid(struct vb_card *card, bool is_link_local, bool is_roce_v1);

/* Both take the first device if `name` is NULL, and fail the command if there is none. */
void vb_card_survey(struct vb_card *card, const char *name);
void vb_card_read_devinfo(struct vb_card *card, const char *path, const char *name);

void vb_card_print(const struct vb_card *card);

/* Prints every key. A limit that is above the software device's is lowered, with a comment. */
void vb_profile_print(const struct vb_profile *profile);
