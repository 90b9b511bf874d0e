/* Address handles. */
#pragma once

#include "object/qp.h"
#include "provider/context.h"

struct vb_soft_ah {
	struct vb_proxy proxy;
	struct vb_path path;
	struct ibv_ah verbs;
};

static inline struct vb_soft_ah *vb_soft_ah(struct ibv_ah *ah)
{
	return vb_container_of(ah, struct vb_soft_ah, verbs);
}

/* Whether the port could send to this address. */
bool vb_address_is_valid(const struct vb_arena *arena, const struct ibv_ah_attr *attr);

struct ibv_ah *vb_create_ah(struct ibv_pd *pd, const struct ibv_ah_attr *attr);
int vb_destroy_ah(struct ibv_ah *ah);
int vb_init_ah_from_grh(struct ibv_context *context, const struct ibv_grh *grh,
			struct ibv_global_route *route);
