/*
 * Writes a payload on one QP, and on another a flag which says that it is ready. That passes nearly
 * always, but nothing orders two QPs, as `verbena explore -- early_flag` finds. With the argument
 * `fixed` both go on one QP.
 */
#include <string.h>

#include "common.h"

enum {
	ROUNDS = 20
};

static struct message {
	unsigned char payload[4096];
	unsigned char flag;
} memory[2], *const source = &memory[0], *const target = &memory[1];
static struct ibv_mr *mr;

static void post_write(struct ibv_qp *qp, void *from, void *to, uint32_t length)
{
	struct ibv_sge sge = { (uintptr_t)from, length, mr->lkey };
	struct ibv_send_wr request = {
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.sg_list = &sge,
		.num_sge = 1,
		.wr.rdma = { (uintptr_t)to, mr->rkey },
	};
	struct ibv_send_wr *refused;

	check(ibv_post_send(qp, &request, &refused), "ibv_post_send");
}

static void send_payload(struct ibv_qp *qp)
{
	post_write(qp, source->payload, target->payload, sizeof(source->payload));
}

static void send_flag(struct ibv_qp *qp)
{
	post_write(qp, &source->flag, &target->flag, sizeof(source->flag));
}

/* The peer's part: it waits for the flag, and then trusts the payload. */
static bool receive(unsigned char round)
{
	while (__atomic_load_n(&target->flag, __ATOMIC_ACQUIRE) != round)
		continue;
	return !memcmp(target->payload, source->payload, sizeof(target->payload));
}

int main(int argc, char **argv)
{
	struct ibv_context *context = open_first_device();
	struct ibv_pd *pd = alloc_pd(context);
	struct ibv_qp *qps[4];
	bool is_whole = true;

	mr = register_memory(pd, memory, sizeof(memory),
			     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	for (int i = 0; i < 4; i++)
		qps[i] = create_qp(pd, 0);
	connect_pair(qps[0], qps[2]);
	connect_pair(qps[1], qps[3]);

	/* The bug: the flag has a QP of its own. */
	struct ibv_qp *bulk = qps[0];
	struct ibv_qp *control = argc > 1 && !strcmp(argv[1], "fixed") ? bulk : qps[1];

	for (int round = 1; round <= ROUNDS && is_whole; round++) {
		memset(source, round, sizeof(*source));
		send_payload(bulk);
		send_flag(control);
		is_whole = receive(round);
		require_success(next_completion(bulk->send_cq).status);
		require_success(next_completion(control->send_cq).status);
	}
	puts(is_whole ? "Every payload was whole." : "The flag came before its payload.");

	for (int i = 0; i < 4; i++)
		destroy_qp(qps[i]);
	check(ibv_dereg_mr(mr), "ibv_dereg_mr");
	check(ibv_dealloc_pd(pd), "ibv_dealloc_pd");
	require(!ibv_close_device(context), "ibv_close_device");
	return is_whole ? EXIT_SUCCESS : EXIT_FAILURE;
}
