/* The device puts each message in the buffer that was posted for its tag, whatever their order. */
#include "common.h"

#include <endian.h>
#include <infiniband/tm_types.h>
#include <inttypes.h>

enum {
	TAGS = 2,
	UNEXPECTED = TAGS /* The work request id of the ordinary receive. */
};

struct message {
	struct ibv_tmh header;
	char text[16];
};

static struct {
	char matched[TAGS][16];	   /* A match loses its header, */
	struct message unexpected; /* and any other message keeps it. */
} inbox;

static struct ibv_srq *create_tag_srq(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_srq_init_attr_ex init = {
		.attr = { .max_wr = QUEUE_DEPTH, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = pd,
		.cq = cq,
		.tm_cap = { .max_num_tags = TAGS, .max_ops = TAGS },
	};
	struct ibv_srq *srq = ibv_create_srq_ex(pd->context, &init);

	require(srq, "ibv_create_srq_ex");
	return srq;
}

static void expect_tag(struct ibv_srq *srq, struct ibv_cq *cq, uint32_t lkey, int slot,
		       uint64_t tag)
{
	struct ibv_sge to = { (uintptr_t)inbox.matched[slot], sizeof(inbox.matched[slot]), lkey };
	struct ibv_ops_wr *refused;
	struct ibv_ops_wr add = {
		.opcode = IBV_WR_TAG_ADD,
		.flags = IBV_OPS_SIGNALED,
		.tm.add = { .recv_wr_id = slot,
			    .sg_list = &to,
			    .num_sge = 1,
			    .tag = tag,
			    .mask = UINT64_MAX },
	};

	check(ibv_post_srq_ops(srq, &add, &refused), "ibv_post_srq_ops");
	require_success(next_completion(cq).status);
}

static void expect_anything(struct ibv_srq *srq, uint32_t lkey)
{
	struct ibv_sge to = { (uintptr_t)&inbox.unexpected, sizeof(inbox.unexpected), lkey };
	struct ibv_recv_wr receive = { .wr_id = UNEXPECTED, .sg_list = &to, .num_sge = 1 };
	struct ibv_recv_wr *refused;

	check(ibv_post_srq_recv(srq, &receive, &refused), "ibv_post_srq_recv");
}

/* A tagged message is a plain SEND that starts with a header. */
static void send_tagged(struct ibv_qp *qp, uint64_t tag, const char *text)
{
	struct message message = { .header = { .opcode = IBV_TMH_EAGER, .tag = htobe64(tag) } };
	struct ibv_qp_ex *sender = ibv_qp_to_qp_ex(qp);

	snprintf(message.text, sizeof(message.text), "%s", text);
	ibv_wr_start(sender);
	sender->wr_flags = IBV_SEND_SIGNALED;
	ibv_wr_send(sender);
	ibv_wr_set_inline_data(sender, &message, sizeof(message));
	check(ibv_wr_complete(sender), "ibv_wr_complete");
	require_success(next_completion(qp->send_cq).status);
}

static void show_arrival(struct ibv_cq_ex *cq)
{
	struct ibv_poll_cq_attr attr = { 0 };
	struct ibv_wc_tm_info info;
	int error;

	do
		error = ibv_start_poll(cq, &attr);
	while (error == ENOENT);
	check(error, "ibv_start_poll");
	require_success(cq->status);
	if (ibv_wc_read_wc_flags(cq) & IBV_WC_TM_MATCH) {
		ibv_wc_read_tm_info(cq, &info);
		printf("tag %" PRIu64 " matched buffer %" PRIu64 ": %s\n", info.tag, cq->wr_id,
		       inbox.matched[cq->wr_id]);
	} else {
		/* Tags added from now on must report this message in tm.unexpected_cnt. */
		printf("tag %" PRIu64 " was unexpected: %s\n", be64toh(inbox.unexpected.header.tag),
		       inbox.unexpected.text);
	}
	ibv_end_poll(cq);
}

int main(void)
{
	struct ibv_context *context = open_first_device();
	struct ibv_pd *pd = alloc_pd(context);
	struct ibv_mr *mr = register_memory(pd, &inbox, sizeof(inbox), IBV_ACCESS_LOCAL_WRITE);
	struct ibv_cq_init_attr_ex cq_init = { .cqe = QUEUE_DEPTH,
					       .wc_flags = IBV_WC_EX_WITH_TM_INFO };
	struct ibv_cq_ex *arrivals = ibv_create_cq_ex(context, &cq_init);
	require(arrivals, "ibv_create_cq_ex");
	struct ibv_cq *cq = ibv_cq_ex_to_cq(arrivals);
	struct ibv_srq *srq = create_tag_srq(pd, cq);
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .srq = srq
	};
	struct ibv_qp *receiver = ibv_create_qp(pd, &init);
	require(receiver, "ibv_create_qp");
	struct ibv_qp *sender = create_qp(pd, IBV_QP_EX_WITH_SEND);

	connect_pair(sender, receiver);
	expect_anything(srq, mr->lkey);
	expect_tag(srq, cq, mr->lkey, 0, 100);
	expect_tag(srq, cq, mr->lkey, 1, 200);

	send_tagged(sender, 200, "pears");
	send_tagged(sender, 100, "apples");
	send_tagged(sender, 300, "plums");
	for (int i = 0; i < 3; i++)
		show_arrival(arrivals);

	destroy_qp(sender);
	check(ibv_destroy_qp(receiver), "ibv_destroy_qp");
	check(ibv_destroy_srq(srq), "ibv_destroy_srq");
	check(ibv_destroy_cq(cq), "ibv_destroy_cq");
	check(ibv_dereg_mr(mr), "ibv_dereg_mr");
	check(ibv_dealloc_pd(pd), "ibv_dealloc_pd");
	require(!ibv_close_device(context), "ibv_close_device");
	return 0;
}
