/* Work queues. Each is a raw packet QP, hidden from the program, that never sends. */
#pragma once

#include "provider/control/qp.h"

struct vb_soft_wq {
	struct vb_proxy proxy;
	struct vb_soft_qp *qp;
	struct ibv_wq verbs;
};

static inline struct vb_soft_wq *vb_soft_wq(struct ibv_wq *wq)
{
	return vb_container_of(wq, struct vb_soft_wq, verbs);
}

struct ibv_wq *vb_create_wq(struct ibv_context *context, struct ibv_wq_init_attr *attr);
int vb_modify_wq(struct ibv_wq *wq, struct ibv_wq_attr *attr);
int vb_destroy_wq(struct ibv_wq *wq);
