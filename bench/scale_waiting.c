/*
 * COUNT QPs each post a SEND that finds no receive, and then a receive is posted for each in turn:
 * to its peer, or with SHARED 1 to an SRQ. Prints the nanoseconds of CPU time that all of them take
 * in a millisecond of waiting, and that one takes to be served.
 */
#include "scale.h"

enum {
	SETTLING_MS = 100,
	WAITING_MS = 500,
};

static uint64_t cpu_time(void)
{
	struct timespec time;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* Returns the receiver. */
static struct ibv_qp *start_waiting(struct ibv_pd *pd, struct ibv_cq *cq, struct ibv_srq *srq)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC,
					 .send_cq = cq,
					 .recv_cq = cq,
					 .srq = srq,
					 .cap = { 1, 1, 1, 1, 0 } };
	struct ibv_qp *sender = create_small_qp(pd, cq), *receiver = ibv_create_qp(pd, &init);
	struct ibv_send_wr send = { .opcode = IBV_WR_SEND }, *bad;

	require(receiver, "ibv_create_qp");
	connect_pair(sender, receiver);
	check(ibv_post_send(sender, &send, &bad), "ibv_post_send");
	return receiver;
}

static void serve(struct ibv_qp *receiver)
{
	struct ibv_recv_wr receive = { 0 }, *bad;

	check(receiver->srq ? ibv_post_srq_recv(receiver->srq, &receive, &bad)
			    : ibv_post_recv(receiver, &receive, &bad),
	      "posting a receive");
	for (int ends = 0; ends < 2; ends++)
		require_success(next_completion(receiver->recv_cq).status);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		usage("COUNT SHARED");
	size_t count = number_between(argv[1], 1, UINT32_MAX);
	bool shared = number_between(argv[2], 0, 1);
	struct ibv_qp **receivers = map_zeros(count * sizeof(struct ibv_qp *), MAP_PRIVATE);
	struct ibv_pd *pd = alloc_pd(open_first_device());
	struct ibv_cq *cq = create_small_cq(pd->context);
	struct ibv_srq_init_attr init = { .attr = { SMALL_DEPTH, 1, 0 } };
	struct ibv_srq *srq = shared ? ibv_create_srq(pd, &init) : NULL;

	require(srq || !shared, "ibv_create_srq");
	for (size_t i = 0; i < count; i++)
		receivers[i] = start_waiting(pd, cq, srq);
	usleep(SETTLING_MS * 1000);

	uint64_t start = cpu_time();

	usleep(WAITING_MS * 1000);
	report("wait", cpu_time() - start, WAITING_MS);
	start = cpu_time();
	for (size_t i = count; i--;)
		serve(receivers[i]);
	report("serve", cpu_time() - start, count);
	return 0;
}
