/*
 * Prints the millions of 8-byte RDMA writes a second that one posting API reaches, BATCH to a call.
 * Both QPs are in this process, so that posting is as large a part of the cost as it can be.
 */
#include "timing.h"

#include <string.h>

static struct {
	uint64_t source, target;
} words = { .source = 1 };

/* The last write of a full queue is signaled, and its completion frees the queue. */
static unsigned flags_at(unsigned position)
{
	return position == QUEUE_DEPTH - 1 ? IBV_SEND_SIGNALED : 0;
}

static void fill_by_post_send(struct ibv_qp *qp, const struct ibv_mr *mr, unsigned batch)
{
	static struct ibv_send_wr requests[QUEUE_DEPTH];
	static struct ibv_sge sources[QUEUE_DEPTH];
	struct ibv_send_wr *refused;

	for (unsigned first = 0; first < QUEUE_DEPTH; first += batch) {
		for (unsigned i = 0; i < batch; i++) {
			sources[i] = (struct ibv_sge){ (uintptr_t)&words.source,
						       sizeof(words.source), mr->lkey };
			requests[i].wr_id = first + i;
			requests[i].next = i + 1 < batch ? &requests[i + 1] : NULL;
			requests[i].sg_list = &sources[i];
			requests[i].num_sge = 1;
			requests[i].opcode = IBV_WR_RDMA_WRITE;
			requests[i].send_flags = flags_at(first + i);
			requests[i].wr.rdma.remote_addr = (uintptr_t)&words.target;
			requests[i].wr.rdma.rkey = mr->rkey;
		}
		check(ibv_post_send(qp, requests, &refused), "ibv_post_send");
	}
}

static void fill_by_wr(struct ibv_qp *plain, const struct ibv_mr *mr, unsigned batch)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(plain);

	for (unsigned first = 0; first < QUEUE_DEPTH; first += batch) {
		ibv_wr_start(qp);
		for (unsigned i = 0; i < batch; i++) {
			qp->wr_id = first + i;
			qp->wr_flags = flags_at(first + i);
			ibv_wr_rdma_write(qp, mr->rkey, (uintptr_t)&words.target);
			ibv_wr_set_sge(qp, mr->lkey, (uintptr_t)&words.source,
				       sizeof(words.source));
		}
		check(ibv_wr_complete(qp), "ibv_wr_complete");
	}
}

int main(int argc, char **argv)
{
	if (argc != 4 || (strcmp(argv[1], "ibv_wr") != 0 && strcmp(argv[1], "ibv_post_send") != 0))
		usage("ibv_wr|ibv_post_send BATCH WRITES");
	bool by_wr = !strcmp(argv[1], "ibv_wr");
	unsigned batch = number_between(argv[2], 1, QUEUE_DEPTH);
	uint64_t fills = number_between(argv[3], QUEUE_DEPTH, UINT32_MAX) / QUEUE_DEPTH;
	check(QUEUE_DEPTH % batch ? EINVAL : 0, "BATCH must be a power of two");

	struct ibv_pd *pd = alloc_pd(open_first_device());
	struct ibv_mr *mr = register_memory(pd, &words, sizeof(words),
					    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_qp *qp = create_qp(pd, by_wr ? IBV_QP_EX_WITH_RDMA_WRITE : 0);
	connect_pair(qp, create_qp(pd, 0));

	uint64_t start = nanoseconds();
	for (uint64_t i = 0; i < fills; i++) {
		(by_wr ? fill_by_wr : fill_by_post_send)(qp, mr, batch);
		require_success(next_completion(qp->send_cq).status);
	}
	uint64_t elapsed = nanoseconds() - start;

	check(words.target == words.source ? 0 : EBADMSG, "writing");
	printf("%f\n", 1e3 * fills * QUEUE_DEPTH / elapsed);
	return 0;
}
