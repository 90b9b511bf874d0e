/*
 * Senders that are stopped at random instructions, and one whose peer shares a queue with theirs.
 */
#include "support/harness.h"

#include <signal.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
	VICTIMS = 2,
	SENDERS = VICTIMS + 1,
	BURST = 100,
	/* More than a CQ has bypasses. */
	BYSTANDER_BURST = 20,
	DEPTH = 512,
	LONGEST_RUN_NS = 40000,
};

static const struct sharing {
	const char *name;
	bool srq, events, resets;
} sharings[] = {
	{ .name = "a_cq" },
	{ .name = "a_cq_from_which_completions_are_purged", .resets = true },
	{ .name = "an_srq", .srq = true },
	{ .name = "a_completion_channel", .events = true },
};

/* Each message carries its sender's count of them. */
static void send_burst(struct endpoint *sender, uint32_t *count, int messages)
{
	while (messages--) {
		struct request request = make_request(sender, IBV_WR_SEND_WITH_IMM, 8);

		request.wr.imm_data = (*count)++;
		request.wr.send_flags = messages ? 0 : IBV_SEND_SIGNALED;
		post(sender, request);
	}
	expect_send(sender, IBV_WC_SUCCESS);
}

static void send_until_stopped(struct peer *receiver, const void *argument)
{
	struct sigevent stop = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGSTOP };
	struct endpoint *own = ENDPOINT(.depth = BURST);
	uint32_t count = 0;
	timer_t timer;

	(void)argument;
	REQUIRE(!timer_create(CLOCK_MONOTONIC, &stop, &timer));
	connect_peer(own, receiver);
	for (long delay; (delay = (long)peer_hear(receiver));) {
		REQUIRE(!timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = delay },
				       NULL));
		send_burst(own, &count, BURST);
	}
	REQUIRE(!timer_delete(timer));
}

struct receiver {
	struct endpoint *ends[SENDERS];
	uint32_t counts[SENDERS];
};

/* Checks that each sender's messages come once and in order, until one's count reaches `count`. */
static void receive_until(struct receiver *receiver, int sender, uint32_t count)
{
	while (receiver->counts[sender] < count) {
		struct ibv_wc wc = expect_receive(receiver->ends[0], IBV_WC_SUCCESS);
		int from = 0;

		while (receiver->ends[from]->qp->qp_num != wc.qp_num)
			REQUIRE(++from < SENDERS);
		assert_int_equal(wc.imm_data, receiver->counts[from]++);
		post_receive(receiver->ends[from], 8);
	}
}

static void take_events(struct endpoint *end)
{
	struct ibv_cq *cq;
	void *context;

	while (!ibv_get_cq_event(end->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
}

static void send_and_reset(struct endpoint *loop)
{
	connect_to(loop, endpoint_address(loop));
	post_receive(loop, 8);
	post_op(loop, IBV_WR_SEND, 8);
	expect_send(loop, IBV_WC_SUCCESS);
	move_to(loop, IBV_QPS_RESET);
}

static void run_until_stopped(struct peer *victims[VICTIMS])
{
	int status;

	for (int i = 0; i < VICTIMS; i++)
		peer_tell(victims[i], random_between(1, LONGEST_RUN_NS));
	for (int i = 0; i < VICTIMS; i++)
		REQUIRE(waitpid(peer_pid(victims[i]), &status, WUNTRACED) > 0 &&
			WIFSTOPPED(status));
}

TEST_EACH(a_stopped_sender_delays_no_other_that_shares, sharings)
{
	struct peer *victims[VICTIMS];

	/* On the wire the receiver's own threads deliver, and a stopped peer may time out. */
	if (link_is_wire())
		skip();
	for (int i = 0; i < VICTIMS; i++)
		victims[i] = peer_start(send_until_stopped, NULL);

	struct endpoint *first = ENDPOINT(.depth = DEPTH, .channel = row->events);
	struct endpoint_options shared = { .context = first->context,
					   .pd = first->pd,
					   .recv_cq = first->recv_cq,
					   .srq = row->srq ? make_srq(first->pd, DEPTH, 1) : NULL,
					   .depth = DEPTH };
	struct endpoint *bystander = ENDPOINT(.depth = BYSTANDER_BURST);
	struct receiver receiver = { 0 };
	uint32_t sent = 0, rounds = (uint32_t)test_length(400);

	for (int i = 0; i < SENDERS; i++) {
		receiver.ends[i] = endpoint_open(shared);
		if (i < VICTIMS)
			connect_peer(receiver.ends[i], victims[i]);
		else
			connect_pair(receiver.ends[i], bystander);
		for (int posted = 0; posted < BURST; posted++)
			post_receive(receiver.ends[i], 8);
	}
	if (row->events)
		set_nonblocking(first->channel->fd);
	for (uint32_t round = 1; round <= rounds; round++) {
		note_case("round %u", round);
		keep_watchdog_away();
		if (row->events) {
			take_events(first);
			REQUIRE(!ibv_req_notify_cq(first->recv_cq, 0));
		}
		run_until_stopped(victims);
		send_burst(bystander, &sent, BYSTANDER_BURST / 2);
		if (row->resets)
			send_and_reset(first);
		send_burst(bystander, &sent, BYSTANDER_BURST / 2);
		if (row->events)
			REQUIRE(readable_within(first->channel->fd, PATIENCE_MS));
		receive_until(&receiver, VICTIMS, sent);
		for (int i = 0; i < VICTIMS; i++)
			peer_continue(victims[i]);
		for (int i = 0; i < VICTIMS; i++)
			receive_until(&receiver, i, round * BURST);
	}
	for (int i = 0; i < VICTIMS; i++) {
		peer_tell(victims[i], 0);
		peer_join(victims[i]);
	}
}

static void allocate_for_ever(struct peer *parent, const void *argument)
{
	struct ibv_context *context = ibv_import_device(dup(*(const int *)argument));

	REQUIRE(context);
	peer_sync(parent);
	for (;;) {
		struct ibv_cq *cq =
			ibv_create_cq(context, (int)random_size(DEPTH) + 1, NULL, NULL, 0);

		REQUIRE(cq && !ibv_destroy_cq(cq));
	}
}

TEST(a_stopped_importer_keeps_nobody_from_making_queues)
{
	struct ibv_context *context = open_device(0);
	struct peer *importer = peer_start(allocate_for_ever, &context->cmd_fd);

	peer_sync(importer);
	for (size_t round = test_length(200); round--;) {
		sleep_us(random_below(100));
		peer_stop(importer);
		release(make_cq(context, (int)random_size(DEPTH) + 1));
		peer_continue(importer);
	}
	peer_kill(importer);
}
