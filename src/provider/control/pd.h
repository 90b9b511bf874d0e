/* Protection domains, and the parent and thread domains that wrap them. */
#pragma once

#include "provider/context.h"

struct vb_soft_td {
	struct vb_proxy proxy;
	struct ibv_td verbs;
};

/* A parent domain is another proxy of its PD's record. */
struct vb_soft_pd {
	struct vb_proxy proxy;
	bool is_parent_domain;
	struct ibv_pd verbs;
};

static inline struct vb_soft_pd *vb_soft_pd(struct ibv_pd *pd)
{
	return vb_container_of(pd, struct vb_soft_pd, verbs);
}

/* Makes a new object depend on the PD. Returns its number; 0 if another holder destroyed it. */
uint32_t vb_pd_acquire(struct ibv_pd *pd, struct vb_proxy *user);

static inline void vb_pd_release(const struct vb_arena *arena, uint32_t number)
{
	vb_release_number(arena, VB_KIND_PD, number);
}

/* Whether this process made it, and nothing depends on it. */
bool vb_pd_is_unused(struct ibv_pd *pd);

struct ibv_pd *vb_alloc_pd(struct ibv_context *context);
int vb_dealloc_pd(struct ibv_pd *pd);
struct ibv_pd *vb_import_pd(struct ibv_context *context, uint32_t handle);
void vb_unimport_pd(struct ibv_pd *pd);
struct ibv_pd *vb_alloc_parent_domain(struct ibv_context *context,
				      const struct ibv_parent_domain_init_attr *attr);
struct ibv_td *vb_alloc_td(struct ibv_context *context);
int vb_dealloc_td(struct ibv_td *td);
