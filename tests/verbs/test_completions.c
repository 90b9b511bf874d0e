/* Completion queues and completion channels. */
#include "verbs/pair.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <unistd.h>

static struct endpoint *writer_on(struct ibv_cq *cq)
{
	struct endpoint *a = ENDPOINT(.context = cq->context, .send_cq = cq, .depth = 256);

	connect_pair(a, ENDPOINT());
	return a;
}

/* Pauses afterwards, to let the completions pile up. */
static void write_times(struct endpoint *a, int count)
{
	while (count--)
		post_op(a, IBV_WR_RDMA_WRITE, 8);
	sleep_ms(QUIET_MS);
}

static void expect_in_order(struct ibv_cq *cq, uint64_t first, uint64_t last)
{
	for (uint64_t wr_id = first; wr_id <= last; wr_id++)
		assert_int_equal(expect_completion(cq, IBV_WC_SUCCESS).wr_id, wr_id);
}

static void arm(struct ibv_cq *cq, bool solicited_only)
{
	assert_int_equal(ibv_req_notify_cq(cq, solicited_only), 0);
}

static struct ibv_cq *take_notification(struct ibv_comp_channel *channel)
{
	struct ibv_cq *cq = NULL;
	void *context = NULL;

	REQUIRE(readable_within(channel->fd, PATIENCE_MS));
	REQUIRE(ibv_get_cq_event(channel, &cq, &context) == 0);
	assert_ptr_equal(context, cq->cq_context);
	ibv_ack_cq_events(cq, 1);
	return cq;
}

static void expect_no_notification(const struct ibv_comp_channel *channel)
{
	assert_false(readable_within(channel->fd, QUIET_MS));
}

TEST(a_cq_needs_a_size_and_an_existing_vector)
{
	struct ibv_context *context = open_device(0);

	expect_refusal(ibv_create_cq(context, 0, NULL, NULL, 0), EINVAL);
	expect_refusal(ibv_create_cq(context, -1, NULL, NULL, 0), EINVAL);
	expect_refusal(ibv_create_cq(context, 1, NULL, NULL, -1), EINVAL);
	expect_refusal(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors), EINVAL);
	own_cq(ibv_create_cq(context, 1, NULL, NULL, context->num_comp_vectors - 1));
}

TEST(a_poll_takes_no_more_than_it_asks_for)
{
	struct endpoint *a = PAIR().a;
	struct ibv_wc wcs[4] = { [3].wr_id = 99 };
	int count = 0;

	write_times(a, 5);
	assert_int_equal(ibv_poll_cq(a->send_cq, 0, wcs), 0);
	WAIT_UNTIL((count += ibv_poll_cq(a->send_cq, 3 - count, wcs + count)) == 3);
	assert_true(wcs[0].wr_id == 1 && wcs[2].wr_id == 3 && wcs[3].wr_id == 99);
	expect_in_order(a->send_cq, 4, 5);
}

TEST(a_cq_holds_as_many_completions_as_it_says)
{
	struct ibv_cq *cq = make_cq(open_device(0), 5);
	struct endpoint *a = writer_on(cq);

	assert_true(cq->cqe >= 5);
	for (int lap = 0; lap < 3; lap++) {
		write_times(a, cq->cqe);
		expect_in_order(cq, a->last_wr_id - (uint64_t)cq->cqe + 1, a->last_wr_id);
	}
	expect_no_event(cq->context);
}

static void expect_overrun(const struct endpoint *endpoint, struct ibv_cq *cq)
{
	assert_ptr_equal(expect_event(cq->context, IBV_EVENT_CQ_ERR).element.cq, cq);
	assert_ptr_equal(expect_event(cq->context, IBV_EVENT_QP_FATAL).element.qp, endpoint->qp);
	expect_state(endpoint, IBV_QPS_ERR);
}

TEST(too_many_send_completions_overrun_the_cq)
{
	struct ibv_cq *cq = make_cq(open_device(0), 5);
	struct endpoint *a = writer_on(cq);

	write_times(a, cq->cqe + 2);
	expect_overrun(a, cq);
}

TEST(too_many_receive_completions_overrun_the_cq)
{
	struct ibv_cq *cq = make_cq(open_device(0), 5);
	struct pair pair = { ENDPOINT(.depth = 256),
			     ENDPOINT(.context = cq->context, .recv_cq = cq, .depth = 256) };

	pair_connect(pair);
	for (int i = 0; i < cq->cqe + 2; i++)
		post(pair.a, prepare(pair, IBV_WR_SEND, 8));
	expect_overrun(pair.b, cq);
}

TEST(resizing_keeps_the_completions)
{
	struct ibv_cq *cq = make_cq(open_device(0), 7);
	struct endpoint *a = writer_on(cq);

	write_times(a, 6);
	expect_in_order(cq, 1, 5);
	write_times(a, 5);
	assert_int_equal(ibv_resize_cq(cq, 100), 0);
	assert_true(cq->cqe >= 100);
	write_times(a, 94);
	expect_in_order(cq, 6, 100);
	assert_int_equal(ibv_resize_cq(cq, 5), 0);
	assert_true(cq->cqe >= 5);
	expect_in_order(cq, 101, 105);
	expect_no_event(cq->context);
}

TEST(a_cq_cannot_shrink_below_its_contents)
{
	struct ibv_cq *cq = make_cq(open_device(0), 200);
	struct endpoint *a = writer_on(cq);
	int size = cq->cqe;

	write_times(a, 150);
	/* Flushing completes those that are still under way. */
	move_to(a, IBV_QPS_ERR);
	assert_int_equal(ibv_resize_cq(cq, 2), EINVAL);
	assert_int_equal(ibv_resize_cq(cq, 0), EINVAL);
	assert_int_equal(cq->cqe, size);
	for (uint64_t wr_id = 1; wr_id <= 150; wr_id++)
		assert_int_equal(next_completion(cq).wr_id, wr_id);
}

enum {
	STREAM_LENGTH = 2000
};

static void send_a_stream(struct peer *parent, const void *argument)
{
	struct endpoint *a = ENDPOINT();

	(void)argument;
	connect_peer(a, parent);
	for (int i = 0; i < STREAM_LENGTH; i++) {
		post_op(a, IBV_WR_SEND, 8);
		expect_send(a, IBV_WC_SUCCESS);
	}
}

TEST(resizing_under_traffic_from_another_process_loses_nothing)
{
	struct peer *peer = peer_start(send_a_stream, NULL);
	struct endpoint *b = ENDPOINT(.depth = 64);

	connect_peer(b, peer);
	for (int i = 0; i < 64; i++)
		post_receive(b, 8);
	for (uint64_t wr_id = 1; wr_id <= STREAM_LENGTH; wr_id++) {
		expect_in_order(b->recv_cq, wr_id, wr_id);
		post_receive(b, 8);
		if (wr_id % 16 == 0)
			assert_int_equal(ibv_resize_cq(b->recv_cq, (int)random_between(64, 600)),
					 0);
	}
}

TEST(arming_gives_one_notification_for_a_later_completion)
{
	struct endpoint *a = PAIR(.channel = true).a;

	write_times(a, 1);
	expect_no_notification(a->channel);
	expect_in_order(a->send_cq, 1, 1);
	arm(a->send_cq, false);
	arm(a->send_cq, false);
	expect_no_notification(a->channel);
	write_times(a, 3);
	assert_ptr_equal(take_notification(a->channel), a->send_cq);
	expect_no_notification(a->channel);
	expect_in_order(a->send_cq, 2, 4);
}

TEST(an_unsignaled_request_notifies_nobody)
{
	struct endpoint *a = PAIR(.channel = true).a;
	struct request request = make_request(a, IBV_WR_RDMA_WRITE, 8);

	arm(a->send_cq, false);
	request.wr.send_flags = 0;
	post(a, request);
	expect_no_notification(a->channel);
}

TEST(a_cq_stays_armed_through_a_resize)
{
	struct endpoint *a = PAIR(.channel = true).a;

	arm(a->send_cq, false);
	assert_int_equal(ibv_resize_cq(a->send_cq, 1000), 0);
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	assert_ptr_equal(take_notification(a->channel), a->send_cq);
}

TEST(a_cq_without_a_channel_can_be_armed)
{
	struct pair pair = PAIR();

	arm(pair.b->recv_cq, false);
	expect_delivery(pair.a, pair.b);
}

TEST(one_channel_serves_several_cqs)
{
	struct pair pair = PAIR(.channel = true);

	arm(pair.a->send_cq, false);
	arm(pair.a->recv_cq, false);
	expect_delivery(pair.a, pair.b);
	expect_delivery(pair.b, pair.a);

	struct ibv_cq *first = take_notification(pair.a->channel);

	assert_ptr_not_equal(take_notification(pair.a->channel), first);
	expect_no_notification(pair.a->channel);
}

TEST(notifications_queue_up)
{
	struct pair pair = PAIR(.channel = true);

	for (int i = 0; i < 5; i++) {
		arm(pair.b->recv_cq, false);
		expect_delivery(pair.a, pair.b);
	}
	for (int i = 0; i < 5; i++)
		take_notification(pair.b->channel);
	expect_no_notification(pair.b->channel);
}

static const struct operation messages[] = { SENDS(RC), OPERATION(RC, RDMA_WRITE_WITH_IMM),
					     OPERATION(UC, SEND), OPERATION(UD, SEND) };

TEST_EACH(only_a_solicited_message_wakes_a_cq_armed_for_those, messages)
{
	struct pair pair = PAIR(.type = row->type, .channel = true);

	arm(pair.a->send_cq, true);
	arm(pair.b->recv_cq, true);
	expect_delivery(pair.a, pair.b);
	expect_no_notification(pair.b->channel);

	struct request request = prepare(pair, row->opcode, 8);

	request.wr.send_flags |= IBV_SEND_SOLICITED;
	post(pair.a, request);
	assert_ptr_equal(take_notification(pair.b->channel), pair.b->recv_cq);
	expect_no_notification(pair.a->channel);
}

TEST(an_error_counts_as_solicited)
{
	struct endpoint *a = PAIR(.channel = true).a;

	arm(a->send_cq, true);
	fail_a_send(a);
	assert_ptr_equal(take_notification(a->channel), a->send_cq);
	arm(a->recv_cq, true);
	post_receive(a, 8);
	assert_ptr_equal(take_notification(a->channel), a->recv_cq);
}

TEST(arming_for_any_completion_outranks_arming_for_solicited_ones)
{
	struct pair pair = PAIR(.channel = true);

	for (int any_first = 0; any_first <= 1; any_first++) {
		arm(pair.b->recv_cq, !any_first);
		arm(pair.b->recv_cq, any_first);
		expect_delivery(pair.a, pair.b);
		take_notification(pair.b->channel);
	}
}

TEST(a_channel_works_with_epoll_and_without_blocking)
{
	struct pair pair = PAIR(.channel = true);
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(EPOLL_CLOEXEC);
	struct ibv_cq *cq;
	void *context;

	set_nonblocking(pair.b->channel->fd);
	REQUIRE(epoll_ctl(epoll, EPOLL_CTL_ADD, pair.b->channel->fd, &event) == 0);
	for (int round = 0; round < 3; round++) {
		arm(pair.b->recv_cq, false);
		assert_int_equal(ibv_get_cq_event(pair.b->channel, &cq, &context), -1);
		assert_int_equal(errno, EAGAIN);
		assert_int_equal(epoll_wait(epoll, &event, 1, 0), 0);
		expect_delivery(pair.a, pair.b);
		assert_int_equal(epoll_wait(epoll, &event, 1, PATIENCE_MS), 1);
		take_notification(pair.b->channel);
	}
	close(epoll);
}

struct interruption {
	struct endpoint *endpoint;
	_Atomic pthread_t sleeper;
	atomic_bool woken;
};

static void ignore_signal(int number)
{
	(void)number;
}

static void sleep_or_interrupt(size_t index, void *argument)
{
	struct interruption *test = argument;
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	/* Thread 0 is joined first, so the sleeper's id is valid while it is used. */
	if (index == 0) {
		WAIT_UNTIL(test->sleeper);
		WAIT_UNTIL(test->woken || pthread_kill(test->sleeper, SIGUSR1));
		return;
	}
	test->sleeper = pthread_self();
	REQUIRE(ibv_get_cq_event(test->endpoint->channel, &cq, &context) == -1 && errno == EINTR);
	REQUIRE(ibv_get_async_event(test->endpoint->context, &event) == -1 && errno == EINTR);
	test->woken = true;
}

TEST(a_signal_interrupts_a_wait_for_events)
{
	struct interruption test = { .endpoint = ENDPOINT(.channel = true) };

	REQUIRE(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = ignore_signal }, NULL) == 0);
	run_threads(2, sleep_or_interrupt, &test);
	assert_true(test.woken);
}

TEST(a_destroyed_cq_leaves_no_notification_behind)
{
	struct pair pair = PAIR(.channel = true);
	struct ibv_cq *cq;
	void *context;

	arm(pair.b->recv_cq, false);
	expect_delivery(pair.a, pair.b);
	REQUIRE(readable_within(pair.b->channel->fd, PATIENCE_MS));
	release(pair.b->qp);
	release(pair.b->recv_cq);
	own_cq(ibv_create_cq(pair.b->context, 64, NULL, pair.b->channel, 0));
	expect_no_notification(pair.b->channel);
	set_nonblocking(pair.b->channel->fd);
	assert_int_equal(ibv_get_cq_event(pair.b->channel, &cq, &context), -1);
	assert_int_equal(errno, EAGAIN);
}

TEST(surplus_acknowledgements_do_not_block_destruction)
{
	struct pair pair = PAIR(.channel = true);

	arm(pair.b->recv_cq, false);
	expect_delivery(pair.a, pair.b);
	ibv_ack_cq_events(take_notification(pair.b->channel), 5);
	release(pair.b->qp);
	release(pair.b->recv_cq);
}

/* Sleeps in the way that the manual page prescribes, so a lost wake-up would hang it. */
static void await_by_notification(struct endpoint *endpoint)
{
	struct ibv_wc wc;

	while (ibv_poll_cq(endpoint->recv_cq, 1, &wc) == 0) {
		take_notification(endpoint->channel);
		arm(endpoint->recv_cq, false);
	}
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
}

static void play_ping_pong(struct peer *other, const void *serves)
{
	struct endpoint *endpoint = ENDPOINT(.channel = true);

	arm(endpoint->recv_cq, false);
	move_to(endpoint, IBV_QPS_INIT);
	post_receive(endpoint, 8);
	connect_peer(endpoint, other);
	for (int i = 0; i < 500; i++) {
		post_receive(endpoint, 8);
		if (!serves)
			await_by_notification(endpoint);
		post_op(endpoint, IBV_WR_SEND, 8);
		expect_send(endpoint, IBV_WC_SUCCESS);
		if (serves)
			await_by_notification(endpoint);
	}
	peer_sync(other);
}

TEST(no_wake_up_is_lost_between_processes)
{
	play_ping_pong(peer_start(play_ping_pong, NULL), "serves");
}
