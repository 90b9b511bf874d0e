/* Makes objects in a known state, prints their numbers as JSON, and waits to be ended. */
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	SIZE = 1 << 16,
	ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE
};

#define NEED(condition) need(!!(condition), #condition)

static void need(int condition, const char *what)
{
	if (!condition) {
		perror(what);
		exit(1);
	}
}

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = 1,
				    .qp_access_flags = ACCESS,
				    .path_mtu = IBV_MTU_1024,
				    .dest_qp_num = qp->qp_num,
				    .ah_attr = { .is_global = 1, .port_num = 1 } };

	NEED(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));
	NEED(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	NEED(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	NEED(!ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
				    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
}

static void write_to_itself(struct ibv_qp *qp, const struct ibv_mr *mr)
{
	struct ibv_sge sge = { (uintptr_t)mr->addr, 100, mr->lkey };
	struct ibv_send_wr wr = { .sg_list = &sge,
				  .num_sge = 1,
				  .opcode = IBV_WR_RDMA_WRITE,
				  .send_flags = IBV_SEND_SIGNALED,
				  .wr.rdma = { sge.addr + sge.length, mr->rkey } };
	struct ibv_send_wr *bad;

	NEED(!ibv_post_send(qp, &wr, &bad));
}

/* With the argument "busy", it goes on writing. */
int main(int argc, char **argv)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = NULL;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_mr *mr;
	struct ibv_qp *qp, *unused;
	struct ibv_recv_wr receive = { 0 }, *bad;

	NEED(devices && (context = ibv_open_device(devices[0])));
	NEED(pd = ibv_alloc_pd(context));
	NEED(cq = ibv_create_cq(context, 64, NULL, NULL, 0));
	NEED(mr = ibv_reg_mr(pd, aligned_alloc(SIZE, SIZE), SIZE, ACCESS));

	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 8, 16, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};

	NEED(qp = ibv_create_qp(pd, &init));
	NEED(unused = ibv_create_qp(pd, &init));
	connect_to_itself(qp);
	for (int i = 0; i < 3; i++)
		NEED(!ibv_post_recv(qp, &receive, &bad));
	write_to_itself(qp, mr);
	write_to_itself(qp, mr);
	printf("{\"qp\": %u, \"unused\": %u, \"key\": %u, \"address\": %" PRIuPTR "}\n", qp->qp_num,
	       unused->qp_num, mr->rkey, (uintptr_t)mr->addr);
	fflush(stdout);
	while (argc > 1 && !strcmp(argv[1], "busy")) {
		NEED(ibv_poll_cq(cq, 1, &(struct ibv_wc){ 0 }) == 1);
		write_to_itself(qp, mr);
		usleep(100);
	}
	pause();
}
