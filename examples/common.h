/* What every verbs program needs and no example is about: a device, and connected RC QPs. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	PORT = 1,
	GID_INDEX = 0,
	QUEUE_DEPTH = 64
};

/* For calls that leave their error in errno. */
static inline void require(bool succeeded, const char *step)
{
	if (!succeeded) {
		perror(step);
		exit(EXIT_FAILURE);
	}
}

/* For calls that return their error. */
static inline void check(int error, const char *step)
{
	errno = error;
	require(!error, step);
}

static inline struct ibv_context *open_first_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	if (!devices || !devices[0]) {
		fputs("No RDMA device. Start this program with `verbena run --`.\n", stderr);
		exit(EXIT_FAILURE);
	}
	struct ibv_context *context = ibv_open_device(devices[0]);
	require(context, "ibv_open_device");
	ibv_free_device_list(devices);
	return context;
}

static inline struct ibv_pd *alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = ibv_alloc_pd(context);

	require(pd, "ibv_alloc_pd");
	return pd;
}

static inline struct ibv_mr *register_memory(struct ibv_pd *pd, void *start, size_t length,
					     unsigned access)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, start, length, access);

	require(mr, "ibv_reg_mr");
	return mr;
}

/* An RC QP with a CQ of its own. `send_ops` names what it may post through ibv_wr_*(). */
static inline struct ibv_qp *create_qp(struct ibv_pd *pd, uint64_t send_ops)
{
	struct ibv_cq *cq = ibv_create_cq(pd->context, 2 * QUEUE_DEPTH, NULL, NULL, 0);
	require(cq, "ibv_create_cq");

	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_RC,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = QUEUE_DEPTH,
			 .max_recv_wr = QUEUE_DEPTH,
			 .max_send_sge = 1,
			 .max_recv_sge = 1,
			 .max_inline_data = 64 },
		.comp_mask = IBV_QP_INIT_ATTR_PD | (send_ops ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0),
		.pd = pd,
		.send_ops_flags = send_ops,
	};
	struct ibv_qp *qp = ibv_create_qp_ex(pd->context, &init);
	require(qp, "ibv_create_qp_ex");
	return qp;
}

static inline void destroy_qp(struct ibv_qp *qp)
{
	struct ibv_cq *cq = qp->send_cq;

	check(ibv_destroy_qp(qp), "ibv_destroy_qp");
	check(ibv_destroy_cq(cq), "ibv_destroy_cq");
}

/* Takes a QP to RTS, facing another. */
static inline void connect_qp_to(struct ibv_qp *qp, union ibv_gid peer_gid, uint32_t peer_number)
{
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.ah_attr = { .is_global = 1,
			     .grh = { .dgid = peer_gid, .sgid_index = GID_INDEX, .hop_limit = 1 },
			     .port_num = PORT },
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = peer_number,
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 12,
		.timeout = 14,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	const int to_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
	const int to_rtr = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			   IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
	const int to_rts = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
			   IBV_QP_MAX_QP_RD_ATOMIC;

	attr.qp_state = IBV_QPS_INIT;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_init), "INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_rtr), "RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(qp, &attr, IBV_QP_STATE | to_rts), "RTS");
}

/* The same, for another on the same port. */
static inline void connect_qp(struct ibv_qp *qp, uint32_t peer_number)
{
	union ibv_gid own;

	require(!ibv_query_gid(qp->context, PORT, GID_INDEX, &own), "GID");
	connect_qp_to(qp, own, peer_number);
}

static inline void connect_pair(struct ibv_qp *one, struct ibv_qp *other)
{
	connect_qp(one, other->qp_num);
	connect_qp(other, one->qp_num);
}

static inline struct ibv_wc next_completion(struct ibv_cq *cq)
{
	struct ibv_wc completion;
	int polled;

	do
		polled = ibv_poll_cq(cq, 1, &completion);
	while (!polled);
	require(polled == 1, "ibv_poll_cq");
	return completion;
}

static inline void require_success(enum ibv_wc_status status)
{
	if (status != IBV_WC_SUCCESS) {
		fprintf(stderr, "A work request failed: %s\n", ibv_wc_status_str(status));
		exit(EXIT_FAILURE);
	}
}
