/* Binding an id, and resolving its peer's address and the route there. All of it needs the lock. */
#pragma once

#include "cm/id.h"

enum {
	VB_CM_HOP_LIMIT = 64
};

int vb_id_bind_wildcard(struct vb_id *id);

/* From the id's device and peer. */
void vb_id_build_path(struct vb_id *id);

/* The address vector towards a GID. */
struct ibv_ah_attr vb_id_address_vector(const struct vb_id *id, const uint8_t gid[16]);
