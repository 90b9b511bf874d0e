/*
 * Prints the mean nanoseconds from sending a message to polling its match, among TAGS exact tags.
 * Each message takes a random tag, which is then added again off the clock.
 */
#include "timing.h"

#include <endian.h>
#include <infiniband/tm_types.h>

struct receiver {
	struct ibv_cq *cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_mr *mr;
};

static struct receiver create_receiver(struct ibv_pd *pd, uint32_t tags)
{
	static uint64_t payload;
	struct receiver receiver = {
		.cq = ibv_create_cq(pd->context, QUEUE_DEPTH, NULL, NULL, 0),
		.mr = register_memory(pd, &payload, sizeof(payload), IBV_ACCESS_LOCAL_WRITE),
	};
	require(receiver.cq, "ibv_create_cq");

	struct ibv_srq_init_attr_ex srq = {
		.attr = { .max_wr = QUEUE_DEPTH, .max_sge = 1 },
		.comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD | IBV_SRQ_INIT_ATTR_CQ |
			     IBV_SRQ_INIT_ATTR_TM,
		.srq_type = IBV_SRQT_TM,
		.pd = pd,
		.cq = receiver.cq,
		.tm_cap = { .max_num_tags = tags, .max_ops = 1 },
	};
	receiver.srq = ibv_create_srq_ex(pd->context, &srq);
	require(receiver.srq, "ibv_create_srq_ex");

	struct ibv_qp_init_attr qp = {
		.qp_type = IBV_QPT_RC,
		.send_cq = receiver.cq,
		.recv_cq = receiver.cq,
		.srq = receiver.srq,
	};
	receiver.qp = ibv_create_qp(pd, &qp);
	require(receiver.qp, "ibv_create_qp");
	return receiver;
}

static void add_tag(const struct receiver *receiver, uint64_t tag)
{
	struct ibv_sge to = { (uintptr_t)receiver->mr->addr, receiver->mr->length,
			      receiver->mr->lkey };
	struct ibv_ops_wr *refused;
	struct ibv_ops_wr add = {
		.opcode = IBV_WR_TAG_ADD,
		.flags = IBV_OPS_SIGNALED,
		.tm.add = { .recv_wr_id = tag,
			    .sg_list = &to,
			    .num_sge = 1,
			    .tag = tag,
			    .mask = UINT64_MAX },
	};

	check(ibv_post_srq_ops(receiver->srq, &add, &refused), "ibv_post_srq_ops");
	require_success(next_completion(receiver->cq).status);
}

static uint64_t time_match(struct ibv_qp *sender, const struct receiver *receiver, uint64_t tag)
{
	struct {
		struct ibv_tmh header;
		uint64_t payload;
	} message = { .header = { .opcode = IBV_TMH_EAGER, .tag = htobe64(tag) } };
	struct ibv_sge from = { .addr = (uintptr_t)&message, .length = sizeof(message) };
	struct ibv_send_wr *refused;
	struct ibv_send_wr send = {
		.opcode = IBV_WR_SEND,
		.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
		.sg_list = &from,
		.num_sge = 1,
	};

	uint64_t start = nanoseconds();
	check(ibv_post_send(sender, &send, &refused), "ibv_post_send");
	struct ibv_wc arrival = next_completion(receiver->cq);
	uint64_t elapsed = nanoseconds() - start;

	require_success(arrival.status);
	check(arrival.wr_id == tag ? 0 : EBADMSG, "matching");
	require_success(next_completion(sender->send_cq).status);
	return elapsed;
}

int main(int argc, char **argv)
{
	if (argc != 3)
		usage("TAGS MESSAGES");
	uint32_t tags = number_between(argv[1], 1, UINT32_MAX);
	uint32_t messages = number_between(argv[2], 1, UINT32_MAX);
	struct ibv_pd *pd = alloc_pd(open_first_device());
	struct receiver receiver = create_receiver(pd, tags);
	struct ibv_qp *sender = create_qp(pd, 0);
	uint64_t total = 0;

	connect_pair(sender, receiver.qp);
	for (uint32_t tag = 0; tag < tags; tag++)
		add_tag(&receiver, tag);
	for (uint32_t i = 0; i < messages; i++) {
		uint64_t tag = random() % tags;

		total += time_match(sender, &receiver, tag);
		add_tag(&receiver, tag);
	}
	printf("%f\n", (double)total / messages);
	return 0;
}
