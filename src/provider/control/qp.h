/* Queue pairs. */
#pragma once

#include "object/flow.h"
#include "provider/control/cq.h"
#include "provider/data/batch.h"
#include "provider/data/parking.h"
#include "transport/requester.h"

struct vb_soft_qp {
	struct vb_proxy proxy;
	struct vb_requester requester;
	struct vb_rq_record *rq; /* its own, its SRQ's, or NULL */
	struct vb_soft_cq *send_cq, *recv_cq;
	struct ibv_qp_cap cap;
	uint8_t forced_flags; /* IBV_SEND_SIGNALED, if every request is */
	bool has_srq;
	uint32_t postable_opcodes, builder_opcodes; /* a bit for each */
	uint32_t addressed_opcodes; /* whose builders must be followed by an address setter */
	uint16_t max_tso_header;
	struct vb_rss rss;	   /* if it has a table, the QP has no queues */
	struct ibv_wq *work_queue; /* the work queue that this QP is, if any */

	struct vb_batch batch;

	/* Under the requester's lock. */
	bool reported_last_wqe;
	bool owes_drained_event;
	atomic_bool was_on_wire; /* in an earlier connection */

	/* See provider/data/progress.c. */
	struct vb_list node, bell_node, stalled_node;
	struct vb_parking parking;
	atomic_bool stalled;

	struct vb_memlock memlock;
	struct vb_list memberships; /* under the public mutex */
	union {
		struct ibv_qp verbs;
		struct ibv_qp_ex extended;
	};
	/* Newer headers give ibv_qp_ex more builders, which programs must find NULL. */
	void *future_builders[8];
};

static inline struct vb_soft_qp *vb_soft_qp(struct ibv_qp *qp)
{
	return vb_container_of(qp, struct vb_soft_qp, verbs);
}

/* The last step in making a proxy, once it has its record. */
void vb_qp_enlist(struct vb_soft_qp *qp);

/* Forgets the QP's requests and completions. Nobody can reach it; the requester's lock is held. */
void vb_qp_empty(struct vb_soft_qp *qp);

struct ibv_qp *vb_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr);
int vb_destroy_qp(struct ibv_qp *qp);
int vb_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask);
int vb_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, struct ibv_qp_init_attr *init);
int vb_post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
int vb_bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind);
int vb_post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr);
