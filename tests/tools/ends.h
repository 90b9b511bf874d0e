/* Connected RC QPs, for the small programs that the tests build as a user would. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define require(condition)                                                      \
	do {                                                                    \
		if (!(condition)) {                                             \
			fprintf(stderr, "line %d: %s\n", __LINE__, #condition); \
			exit(1);                                                \
		}                                                               \
	} while (0)

enum {
	SIZE = 64 << 10,
	LOCAL = IBV_ACCESS_LOCAL_WRITE,
	REMOTE = LOCAL | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC
};

struct end {
	struct ibv_comp_channel *channel;
	struct ibv_cq_ex *cq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
	char *bytes; /* not initialised */
};

static inline struct ibv_pd *open_pd(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	require(devices && devices[0]);

	struct ibv_context *context = ibv_open_device(devices[0]);

	require(context);
	ibv_free_device_list(devices);
	return ibv_alloc_pd(context);
}

static inline void close_pd(struct ibv_pd *pd)
{
	struct ibv_context *context = pd->context;

	require(!ibv_dealloc_pd(pd) && !ibv_close_device(context));
}

static inline struct ibv_cq *cq_of(const struct end *end)
{
	return ibv_cq_ex_to_cq(end->cq);
}

static inline struct end make_end(struct ibv_pd *pd, unsigned access, struct ibv_srq *srq)
{
	struct end end = { .channel = ibv_create_comp_channel(pd->context), .bytes = malloc(SIZE) };

	end.cq = ibv_create_cq_ex(
		pd->context, &(struct ibv_cq_init_attr_ex){ .cqe = 16, .channel = end.channel });
	require(end.cq);
	end.qp = ibv_create_qp_ex(pd->context, &(struct ibv_qp_init_attr_ex){
						       .send_cq = cq_of(&end),
						       .recv_cq = cq_of(&end),
						       .srq = srq,
						       .cap = { 4, 4, 1, 1, 0 },
						       .qp_type = IBV_QPT_RC,
						       .sq_sig_all = 1,
						       .comp_mask = IBV_QP_INIT_ATTR_PD |
								    IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
						       .pd = pd,
						       .send_ops_flags = IBV_QP_EX_WITH_SEND });
	end.mr = ibv_reg_mr_iova2(pd, end.bytes, SIZE, (uintptr_t)end.bytes, access);
	require(end.qp && end.mr);
	return end;
}

static inline void free_end(const struct end *end)
{
	require(!ibv_destroy_qp(end->qp) && !ibv_destroy_cq(cq_of(end)));
	require(!ibv_destroy_comp_channel(end->channel) && !ibv_dereg_mr(end->mr));
	free(end->bytes);
}

static inline void connect_across(struct ibv_qp *qp, const union ibv_gid *gid, uint32_t qp_num,
				  enum ibv_mtu mtu, uint8_t timeout)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.qp_access_flags = REMOTE,
		.path_mtu = mtu,
		.dest_qp_num = qp_num,
		.ah_attr = { .is_global = 1,
			     .port_num = 1,
			     .grh = { .dgid = *gid, .hop_limit = 1 } },
		.max_dest_rd_atomic = 1,
		.max_rd_atomic = 1,
		.min_rnr_timer = 1,
		.timeout = timeout,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};

	require(!ibv_modify_qp(
		qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	require(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				       IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				       IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	require(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				       IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

static inline void connect_to(const struct end *end, uint32_t qp_num)
{
	union ibv_gid gid;

	require(!ibv_query_gid(end->qp->context, 1, 0, &gid));
	connect_across(end->qp, &gid, qp_num, IBV_MTU_1024, 18);
}

static inline void post_receive(const struct end *end, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)end->bytes, length, end->mr->lkey };
	struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

	require(!(end->qp->srq ? ibv_post_srq_recv(end->qp->srq, &wr, &bad)
			       : ibv_post_recv(end->qp, &wr, &bad)));
}

static inline void post(const struct end *end, struct ibv_send_wr wr, uint32_t offset,
			uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)end->bytes + offset, length, end->mr->lkey };
	struct ibv_send_wr *bad;

	wr.sg_list = &sge;
	wr.num_sge = 1;
	require(!ibv_post_send(end->qp, &wr, &bad));
}

static inline void post_send(const struct end *end, uint32_t length)
{
	post(end, (struct ibv_send_wr){ .opcode = IBV_WR_SEND }, 0, length);
}

static inline void await_completion(const struct end *end)
{
	struct ibv_wc wc;
	int count;

	while (!(count = ibv_poll_cq(cq_of(end), 1, &wc)))
		sched_yield();
	require(count == 1 && wc.status == IBV_WC_SUCCESS);
}

struct scenario {
	const char *name;
	void (*run)(void);
};

/* Runs the scenarios that the arguments name. The list ends with an empty one. */
static inline int run_scenarios(char **arguments, const struct scenario *scenarios)
{
	while (*++arguments) {
		const struct scenario *each = scenarios;

		while (each->name && strcmp(each->name, *arguments) != 0)
			each++;
		require(each->name);
		each->run();
	}
	return 0;
}
