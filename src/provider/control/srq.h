/* Shared receive queues. */
#pragma once

#include "object/rq.h"
#include "provider/control/cq.h"

struct vb_soft_srq {
	struct vb_proxy proxy;
	struct vb_rq_record *record;
	struct vb_soft_cq *cq;	  /* for XRC and tag matching */
	struct vb_object *domain; /* for XRC */
	/* For tag matching, under the record's lock. */
	uint32_t max_ops, ops_posted;
	_Atomic uint32_t ops_retired;
	/* Under the public mutex. Each ring is at least twice the last, so 32 are enough. */
	struct vb_rq_ring outgrown[32];
	unsigned outgrown_count;
	struct vb_memlock memlock;
	struct ibv_srq verbs;
};

static inline struct vb_soft_srq *vb_soft_srq(struct ibv_srq *srq)
{
	return vb_container_of(srq, struct vb_soft_srq, verbs);
}

struct ibv_srq *vb_create_srq(struct ibv_context *context, struct ibv_srq_init_attr_ex *attr);
int vb_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr, int mask);
int vb_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *attr);
int vb_destroy_srq(struct ibv_srq *srq);
int vb_post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
int vb_get_srq_num(struct ibv_srq *srq, uint32_t *number);
int vb_post_srq_ops(struct ibv_srq *srq, struct ibv_ops_wr *op, struct ibv_ops_wr **bad_op);
