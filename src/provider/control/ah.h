/* Address handles. */
#pragma once

#include "base/phrase.h"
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

/* The links go by GIDs, so an InfiniBand address gets the one that its LID stands for. */
struct ibv_ah_attr vb_address_with_gid(const struct ibv_ah_attr *given);

/* What is wrong with an address that is not valid. */
void vb_say_address_fault(struct vb_phrase *why, const struct vb_arena *arena,
			  const struct ibv_ah_attr *attr);

struct ibv_ah *vb_create_ah(struct ibv_pd *pd, const struct ibv_ah_attr *attr);
int vb_destroy_ah(struct ibv_ah *ah);
int vb_init_ah_from_grh(struct ibv_context *context, uint32_t port_num, const struct ibv_grh *grh,
			struct ibv_global_route *route);
