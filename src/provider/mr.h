/* Memory regions. */
#pragma once

#include "object/key.h"
#include "provider/context.h"

struct vb_soft_mr {
	struct vb_proxy proxy;
	struct ibv_mr verbs;
};

static inline struct vb_soft_mr *vb_soft_mr(struct ibv_mr *mr)
{
	return vb_container_of(mr, struct vb_soft_mr, verbs);
}

/* Lets go of the memory behind a record that nobody can find or is using. */
void vb_mr_release_memory(struct vb_mr_record *record);

struct ibv_mr *vb_reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			 unsigned access);
int vb_dereg_mr(struct ibv_mr *mr);
