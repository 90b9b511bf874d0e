/*
 * Sends numbered messages to another node, and moves to the second rail when the first one fails.
 *
 *     verbena cluster --nics 2 --each --fault port-down:node=node2,rail=1,nth=300 -- failover
 *
 * A request that failed may have arrived all the same, and those behind it are flushed. So the
 * sender repeats every message that has not completed, and the receiver ignores those that it has.
 * With --forget-flushed it repeats only the one that failed, which is a bug that no healthy network
 * shows.
 */
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <string.h>
#include <unistd.h>

#include "common.h"

#define SERVICE "7471"

enum {
	RAILS = 2,
	MESSAGES = 1000,
	WINDOW = 16,
	/* For the sender's last word, which follows the messages. */
	END = MESSAGES,
	ACK_TIMEOUT = 14, /* 67 ms */
	CONNECT_ATTEMPTS = 1000,
};

static const char *const receiver_names[RAILS] = { "node1-rail1", "node1-rail2" };

static struct rail {
	struct rdma_cm_id *id;
	struct ibv_mr *mr;
	uint32_t slots[QUEUE_DEPTH];
} rails[RAILS];

static struct rdma_cm_id *create_endpoint(unsigned rail, int flags)
{
	const struct rdma_addrinfo hints = { .ai_flags = flags, .ai_port_space = RDMA_PS_TCP };
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC,
					 .sq_sig_all = 1,
					 .cap = { .max_send_wr = WINDOW,
						  .max_recv_wr = QUEUE_DEPTH,
						  .max_send_sge = 1,
						  .max_recv_sge = 1,
						  .max_inline_data = sizeof(uint32_t) } };
	struct rdma_addrinfo *address;
	struct rdma_cm_id *id;

	require(!rdma_getaddrinfo(receiver_names[rail], SERVICE, &hints, &address),
		"rdma_getaddrinfo");
	require(!rdma_create_ep(&id, address, NULL, &init), "rdma_create_ep");
	rdma_freeaddrinfo(address);
	return id;
}

static void post_receive(struct rail *rail, uint64_t slot)
{
	struct ibv_sge sge = { (uintptr_t)&rail->slots[slot], sizeof(uint32_t), rail->mr->lkey };
	struct ibv_recv_wr request = { .wr_id = slot, .sg_list = &sge, .num_sge = 1 }, *bad;

	check(ibv_post_recv(rail->id->qp, &request, &bad), "ibv_post_recv");
}

static void accept_on(unsigned index)
{
	struct rdma_cm_id *listener = create_endpoint(index, RAI_PASSIVE);
	struct rail *rail = &rails[index];

	require(!rdma_listen(listener, 1) && !rdma_get_request(listener, &rail->id), "listening");
	rail->mr = register_memory(rail->id->pd, rail->slots, sizeof(rail->slots),
				   IBV_ACCESS_LOCAL_WRITE);
	for (unsigned slot = 0; slot < QUEUE_DEPTH; slot++)
		post_receive(rail, slot);
	require(!rdma_accept(rail->id, NULL), "rdma_accept");
	rdma_destroy_ep(listener);
}

static bool take_message(struct rail *rail, uint32_t *number)
{
	struct ibv_wc completion;

	if (ibv_poll_cq(rail->id->recv_cq, 1, &completion) != 1 || completion.status)
		return false;
	*number = rail->slots[completion.wr_id];
	post_receive(rail, completion.wr_id);
	return true;
}

static int receive_all(void)
{
	bool seen[MESSAGES] = { false };
	unsigned count = 0;

	for (unsigned rail = 0; rail < RAILS; rail++)
		accept_on(rail);
	/* When the end has come on one rail, the other may still hold messages. */
	for (bool has_ended = false, is_idle = false; !has_ended || !is_idle;) {
		uint32_t number;

		is_idle = true;
		for (struct rail *rail = rails; rail < rails + RAILS; rail++) {
			if (!take_message(rail, &number))
				continue;
			is_idle = false;
			if (number >= END) {
				has_ended = true;
			} else if (!seen[number]) {
				seen[number] = true;
				count++;
			}
		}
	}
	printf("received %u of %u messages\n", count, MESSAGES);
	return count == MESSAGES ? EXIT_SUCCESS : EXIT_FAILURE;
}

/* The receiver may not be listening yet. */
static struct rdma_cm_id *connect_on(unsigned rail)
{
	for (int attempt = 1;; attempt++) {
		struct rdma_cm_id *id = create_endpoint(rail, 0);
		uint8_t timeout = ACK_TIMEOUT;

		require(!rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
					 sizeof(timeout)),
			"rdma_set_option");
		if (!rdma_connect(id, NULL))
			return id;
		require(errno == ECONNREFUSED && attempt < CONNECT_ATTEMPTS, "rdma_connect");
		rdma_destroy_ep(id);
		usleep(20000);
	}
}

static void post_send(const struct rail *rail, uint32_t number)
{
	struct ibv_sge sge = { .addr = (uintptr_t)&number, .length = sizeof(number) };
	struct ibv_send_wr request = { .wr_id = number,
				       .sg_list = &sge,
				       .num_sge = 1,
				       .opcode = IBV_WR_SEND,
				       .send_flags = IBV_SEND_INLINE };
	struct ibv_send_wr *bad;

	check(ibv_post_send(rail->id->qp, &request, &bad), "ibv_post_send");
}

static int send_all(bool forgets_flushed)
{
	const struct rail *rail = rails;
	uint32_t next = 0, in_flight = 0;

	for (unsigned i = 0; i < RAILS; i++)
		rails[i].id = connect_on(i);
	while (next <= END || in_flight) {
		for (; next <= END && in_flight < WINDOW; in_flight++)
			post_send(rail, next++);

		struct ibv_wc completion = next_completion(rail->id->send_cq);

		in_flight--;
		if (completion.status == IBV_WC_SUCCESS)
			continue;
		if (++rail == rails + RAILS)
			require_success(completion.status);
		fprintf(stderr, "message %u failed (%s), so moving to the next rail\n",
			(unsigned)completion.wr_id, ibv_wc_status_str(completion.status));
		post_send(rail, (uint32_t)completion.wr_id);
		in_flight = 1;
		if (!forgets_flushed)
			next = (uint32_t)completion.wr_id + 1;
	}
	return EXIT_SUCCESS;
}

static void close_rails(void)
{
	for (struct rail *rail = rails; rail < rails + RAILS; rail++) {
		if (rail->mr)
			check(ibv_dereg_mr(rail->mr), "ibv_dereg_mr");
		rdma_destroy_ep(rail->id);
	}
}

int main(int argc, char **argv)
{
	bool forgets_flushed = argc > 1 && !strcmp(argv[1], "--forget-flushed");
	char host[NI_MAXHOST];

	require(!gethostname(host, sizeof(host)), "gethostname");

	int status = strcmp(host, "node1") ? send_all(forgets_flushed) : receive_all();

	close_rails();
	return status;
}
