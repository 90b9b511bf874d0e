/* Verbs objects and memory that last until the test ends, or until release(). */
#pragma once

#include <infiniband/verbs.h>

enum {
	PORT = 1,
	GID_INDEX = 0,
	REMOTE_ACCESS = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
	FULL_ACCESS = IBV_ACCESS_LOCAL_WRITE | REMOTE_ACCESS,
};

/* Each of these takes over what a verb returned, and fails the test if that is NULL. */
struct ibv_context *own_context(struct ibv_context *context);
struct ibv_pd *own_pd(struct ibv_pd *pd);
struct ibv_mr *own_mr(struct ibv_mr *mr);
struct ibv_comp_channel *own_channel(struct ibv_comp_channel *channel);
struct ibv_cq *own_cq(struct ibv_cq *cq);
struct ibv_srq *own_srq(struct ibv_srq *srq);
struct ibv_qp *own_qp(struct ibv_qp *qp);
struct ibv_ah *own_ah(struct ibv_ah *ah);

/* The destroying verbs, in the form that defer() takes. */
int dispose_context(void *object);
int dispose_pd(void *object);
int dispose_mr(void *object);
int dispose_channel(void *object);
int dispose_cq(void *object);
int dispose_srq(void *object);
int dispose_qp(void *object);
int dispose_ah(void *object);

struct ibv_context *open_device(int index);
struct ibv_pd *make_pd(struct ibv_context *context);
struct ibv_mr *make_mr(struct ibv_pd *pd, void *memory, size_t length, unsigned access);
struct ibv_cq *make_cq(struct ibv_context *context, int depth);
struct ibv_srq *make_srq(struct ibv_pd *pd, uint32_t depth, uint32_t sges);
struct ibv_ah *make_ah(struct ibv_pd *pd, union ibv_gid destination);

/* For an endpoint's `create_qp`: one that takes WRITEs through ibv_wr_start(). */
struct ibv_qp *create_qp_for_batches(struct ibv_pd *pd, struct ibv_qp_init_attr *init);

/* Both give zeroed memory. `sharing` is MAP_PRIVATE or MAP_SHARED. */
void *heap_memory(size_t length);
void *map_memory(size_t length, int sharing);

struct ibv_device_attr device_limits(struct ibv_context *context);
union ibv_gid local_gid(struct ibv_context *context);
struct ibv_ah_attr route_to(union ibv_gid destination);
struct ibv_qp_attr query_qp(struct ibv_qp *qp);
