/* Memory regions. */
#pragma once

#include "object/key.h"
#include "provider/control/memlock.h"

struct vb_soft_mr {
	struct vb_proxy proxy;
	struct vb_memlock memlock;
	struct ibv_mr verbs;
};

static inline struct vb_soft_mr *vb_soft_mr(struct ibv_mr *mr)
{
	return vb_container_of(mr, struct vb_soft_mr, verbs);
}

/* Gives the proxy a record, in `pd`, that is locked and opens nothing. Or NULL and errno. */
struct vb_key_record *vb_key_create(struct vb_proxy *proxy, enum vb_kind kind, struct ibv_pd *pd);

/* A key for the record, with a tag that is hard to guess. */
uint32_t vb_key_choose(const struct vb_key_record *record);

/* Destroys a region or a window for all its holders, and frees this one's proxy. */
int vb_key_destroy(struct vb_proxy *proxy);

/* Lets go of the program's memory behind a region that nobody can find or is using. */
void vb_mr_release_memory(const struct vb_arena *arena, const struct vb_key_record *record);

struct ibv_mr *vb_reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			 unsigned access);
struct ibv_mr *vb_reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length,
			    unsigned access);
struct ibv_mr *vb_alloc_null_mr(struct ibv_pd *pd);
int vb_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address, size_t length,
		unsigned access);
int vb_dereg_mr(struct ibv_mr *mr);
struct ibv_mr *vb_import_mr(struct ibv_pd *pd, uint32_t handle);
void vb_unimport_mr(struct ibv_mr *mr);
int vb_advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
		 struct ibv_sge *ranges, uint32_t count);
