/*
 * On the wire, a victim polls, and so reads the packets of every process of the host. It is stopped
 * or killed at a random moment, TEST_LENGTH times, while two bystanders talk.
 */
#include "support/harness.h"

enum {
	USUAL_STOPS = 100,
	STOPS_FOR_A_KILL = 4,
	MOST_REQUESTS = 40,
	MESSAGE = 6000,
	LONG_MESSAGE = 256 << 10,
	WRITES_IN_FLIGHT = 4,
	LONGEST_LIFE_US = 50000,
	/* By then our service thread has read what the victim left in the socket. */
	LONGEST_LOOK_IN_US = 20000,
};

static void poll_forever(struct peer *parent, const void *argument)
{
	struct endpoint *idle = ENDPOINT();
	struct ibv_wc completion;

	(void)argument;
	connect_peer(idle, parent);
	for (;;)
		REQUIRE(!ibv_poll_cq(idle->recv_cq, 1, &completion));
}

static void serve_passively(struct peer *parent, const void *argument)
{
	struct endpoint *target = ENDPOINT(.size = MESSAGE);

	(void)argument;
	memset(target->buffer, 0, sizeof(uint64_t));
	connect_peer(target, parent);
	for (;;)
		sleep_us(1000000);
}

/* A packet that was executed twice, or never, would show in the count. */
static void talk(struct endpoint *own, uint64_t *count)
{
	post(own, make_request(own, IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof(*count)));
	expect_send(own, IBV_WC_SUCCESS);
	assert_memory_equal(own->buffer, count, sizeof(*count));
	++*count;
	post(own, make_request(own, IBV_WR_RDMA_READ, MESSAGE));
	expect_send(own, IBV_WC_SUCCESS);
	assert_memory_equal(own->buffer, count, sizeof(*count));
	post(own, make_request(own, IBV_WR_RDMA_WRITE, MESSAGE));
}

TEST(a_reader_that_is_stopped_or_killed_costs_no_bystander_its_qp)
{
	struct endpoint *own = ENDPOINT(.size = MESSAGE), *to_victim = ENDPOINT(.pd = own->pd);
	struct peer *target = peer_start(serve_passively, NULL), *victim = NULL;
	uint64_t count = 0;

	connect_peer(own, target);
	for (size_t stop = 0; stop < test_length(USUAL_STOPS); stop++) {
		bool is_killed = !random_below(STOPS_FOR_A_KILL);
		size_t fatal = random_below(MOST_REQUESTS);

		keep_watchdog_away();
		if (!victim) {
			victim = peer_start(poll_forever, NULL);
			move_to(to_victim, IBV_QPS_RESET);
			connect_peer(to_victim, victim);
		}
		for (size_t i = 0; i < fatal + 3; i++) {
			talk(own, &count);
			if (i == fatal)
				(is_killed ? peer_kill : peer_stop)(victim);
			expect_send(own, IBV_WC_SUCCESS);
		}
		if (is_killed)
			victim = NULL;
		else
			peer_continue(victim);
	}
	if (victim)
		peer_kill(victim);
	peer_kill(target);
}

static void write_forever(struct peer *parent, const void *argument)
{
	struct endpoint *writer = ENDPOINT(.size = LONG_MESSAGE);

	(void)argument;
	connect_peer(writer, parent);
	for (int i = 0; i < WRITES_IN_FLIGHT; i++)
		post(writer, make_request(writer, IBV_WR_RDMA_WRITE, LONG_MESSAGE));
	peer_sync(parent);
	for (struct ibv_wc completion;;) {
		if (ibv_poll_cq(writer->send_cq, 1, &completion))
			post(writer, make_request(writer, IBV_WR_RDMA_WRITE, LONG_MESSAGE));
	}
}

/* We never poll, so the victim executes its own packets in our QP. A card would notice nothing. */
TEST(a_peer_that_is_killed_in_mid_packet_leaves_our_qp_ready)
{
	struct endpoint *target = ENDPOINT(.size = LONG_MESSAGE);

	for (size_t kill = 0; kill < test_length(USUAL_STOPS) / STOPS_FOR_A_KILL; kill++) {
		struct peer *victim = peer_start(write_forever, NULL);

		keep_watchdog_away();
		move_to(target, IBV_QPS_RESET);
		connect_peer(target, victim);
		peer_sync(victim);
		sleep_us(random_below(LONGEST_LIFE_US));
		peer_kill(victim);
		sleep_us(LONGEST_LOOK_IN_US);
		expect_state(target, IBV_QPS_RTS);
	}
}
