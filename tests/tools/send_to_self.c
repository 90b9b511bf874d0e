/* The least program that moves data with verbs alone: one datagram to its own QP. */
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	PORT = 1,
	QKEY = 0x1234
};

static struct {
	char sent[8];
	struct ibv_grh header;
	char received[8];
} buffer = { .sent = "hello" };

static void require(int succeeded, const char *step)
{
	if (!succeeded) {
		perror(step);
		exit(EXIT_FAILURE);
	}
}

static struct ibv_qp *ready_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
		.qp_type = IBV_QPT_UD,
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = PORT, .qkey = QKEY };

	require(qp != NULL, "ibv_create_qp");
	require(!ibv_modify_qp(qp, &attr,
			       IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY),
		"INIT");
	attr.qp_state = IBV_QPS_RTR;
	require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE), "RTR");
	attr.qp_state = IBV_QPS_RTS;
	require(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN), "RTS");
	return qp;
}

static void exchange(struct ibv_qp *qp, struct ibv_ah *ah, uint32_t lkey)
{
	struct ibv_sge from = { (uintptr_t)buffer.sent, sizeof(buffer.sent), lkey };
	struct ibv_sge to = { (uintptr_t)&buffer.header,
			      sizeof(buffer.header) + sizeof(buffer.received), lkey };
	struct ibv_recv_wr receive = { .sg_list = &to, .num_sge = 1 }, *bad_receive;
	struct ibv_send_wr send = {
		.sg_list = &from,
		.num_sge = 1,
		.opcode = IBV_WR_SEND,
		.wr.ud = { .ah = ah, .remote_qpn = qp->qp_num, .remote_qkey = QKEY },
	};
	struct ibv_send_wr *bad_send;
	struct ibv_wc completion;
	int polled;

	require(!ibv_post_recv(qp, &receive, &bad_receive), "ibv_post_recv");
	require(!ibv_post_send(qp, &send, &bad_send), "ibv_post_send");
	do
		polled = ibv_poll_cq(qp->recv_cq, 1, &completion);
	while (!polled);
	require(polled == 1 && completion.status == IBV_WC_SUCCESS, "ibv_poll_cq");
}

static void *send_to_self(void *unused)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	require(devices && devices[0], "ibv_get_device_list");
	struct ibv_context *context = ibv_open_device(devices[0]);
	require(context != NULL, "ibv_open_device");
	struct ibv_pd *pd = ibv_alloc_pd(context);
	require(pd != NULL, "ibv_alloc_pd");
	struct ibv_cq *cq = ibv_create_cq(context, 2, NULL, NULL, 0);
	require(cq != NULL, "ibv_create_cq");
	struct ibv_mr *mr = ibv_reg_mr(pd, &buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE);
	require(mr != NULL, "ibv_reg_mr");
	struct ibv_ah_attr self = { .is_global = 1, .grh.hop_limit = 1, .port_num = PORT };
	require(!ibv_query_gid(context, PORT, 0, &self.grh.dgid), "ibv_query_gid");
	struct ibv_ah *ah = ibv_create_ah(pd, &self);
	require(ah != NULL, "ibv_create_ah");
	struct ibv_qp *qp = ready_qp(pd, cq);

	exchange(qp, ah, mr->lkey);
	puts(buffer.received);

	require(!ibv_destroy_qp(qp) && !ibv_destroy_ah(ah) && !ibv_dereg_mr(mr) &&
			!ibv_destroy_cq(cq) && !ibv_dealloc_pd(pd) && !ibv_close_device(context),
		"clean-up");
	ibv_free_device_list(devices);
	return unused;
}

/* Three threads and then two children, one after another. */
static void send_everywhere(void)
{
	pthread_t thread;
	int status;

	for (int i = 0; i < 3; i++)
		require(!pthread_create(&thread, NULL, send_to_self, NULL) &&
				!pthread_join(thread, NULL),
			"thread");
	for (int i = 0; i < 2; i++) {
		if (!fork()) {
			send_to_self(NULL);
			exit(EXIT_SUCCESS);
		}
		require(wait(&status) > 0 && !status, "child");
	}
}

int main(int argc, char **argv)
{
	if (argc > 1 && !strcmp(argv[1], "everywhere"))
		send_everywhere();
	send_to_self(NULL);
	return 0;
}
