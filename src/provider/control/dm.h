/* Device memory: bytes in the context's arena, which every process of the fabric can map. */
#pragma once

#include "provider/context.h"

struct vb_soft_dm {
	struct vb_proxy proxy;
	struct ibv_dm verbs;
};

static inline struct vb_soft_dm *vb_soft_dm(struct ibv_dm *dm)
{
	return vb_container_of(dm, struct vb_soft_dm, verbs);
}

struct ibv_dm *vb_alloc_dm(struct ibv_context *context, const struct ibv_alloc_dm_attr *attr);
int vb_free_dm(struct ibv_dm *dm);
struct ibv_dm *vb_import_dm(struct ibv_context *context, uint32_t handle);
void vb_unimport_dm(struct ibv_dm *dm);
