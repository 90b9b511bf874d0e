/*
 * Requests that the responder does not take: RC tries again, UC and UD drop them. A clock is read
 * only to show that an error did not come too early.
 */
#include "verbs/pair.h"

enum {
	RNR_TIMER_2560_US = 16,
	RNR_TIMER_10_US = 1,
};

static const struct operation rc_messages[] = { SENDS(RC), OPERATION(RC, RDMA_WRITE_WITH_IMM) };
static const struct operation unreliable_messages[] = { SENDS(UC), SENDS(UD),
							OPERATION(UC, RDMA_WRITE_WITH_IMM) };

static uint64_t ack_timeout_us(unsigned timeout)
{
	return (UINT64_C(4096) << timeout) / 1000;
}

static struct pair impatient_pair(void)
{
	struct pair pair = UNCONNECTED_PAIR();

	give_up_quickly(pair.a);
	return pair_connect(pair);
}

static void expect_retries_to_run_out(struct endpoint *a, enum ibv_wr_opcode opcode)
{
	uint64_t wr_id = post_op(a, opcode, 8);

	assert_int_equal(expect_send(a, IBV_WC_RETRY_EXC_ERR).wr_id, wr_id);
	expect_state(a, IBV_QPS_ERR);
}

TEST_EACH(without_rnr_retries_a_missing_receive_fails_the_sender_alone, rc_messages)
{
	struct pair pair = UNCONNECTED_PAIR();

	pair.a->attr.rnr_retry = 0;
	pair_connect(pair);
	post_op(pair.a, row->opcode, 8);
	expect_send(pair.a, IBV_WC_RNR_RETRY_EXC_ERR);
	expect_state(pair.a, IBV_QPS_ERR);
	expect_state(pair.b, IBV_QPS_RTS);
}

TEST_EACH(seven_rnr_retries_wait_for_ever, rc_messages)
{
	struct pair pair = UNCONNECTED_PAIR();

	pair.b->attr.min_rnr_timer = RNR_TIMER_10_US;
	pair_connect(pair);
	fill_pattern(pair.a->buffer, 100, 1);
	post_op(pair.a, row->opcode, 100);
	sleep_ms(20);
	expect_no_completion(pair.a->send_cq);
	post_receive(pair.b, 100);
	finish(pair, row->opcode);
	expect_pattern(pair.b->buffer, 100, 1);
}

TEST(each_rnr_retry_waits_as_long_as_the_responder_asks)
{
	struct pair pair = UNCONNECTED_PAIR();

	pair.a->attr.min_rnr_timer = RNR_TIMER_10_US;
	pair.b->attr.min_rnr_timer = RNR_TIMER_2560_US;
	for (uint8_t retries = 1; retries < 7; retries++) {
		pair.a->attr.rnr_retry = retries;
		reconnect(pair);

		uint64_t start = now_us();

		post_op(pair.a, IBV_WR_SEND, 8);
		expect_send(pair.a, IBV_WC_RNR_RETRY_EXC_ERR);
		assert_true(now_us() - start >= retries * UINT64_C(2560));
	}
}

TEST(requests_do_not_overtake_one_that_waits)
{
	struct pair pair = PAIR();

	memset(pair.a->buffer, 0xff, 8);
	post_op(pair.a, IBV_WR_SEND, 0);
	post_op(pair.a, IBV_WR_RDMA_WRITE, 8);
	expect_no_completion(pair.a->send_cq);
	expect_filled(pair.b->buffer, 8, 0);
	post_receive(pair.b, 0);
	assert_int_equal(expect_send(pair.a, IBV_WC_SUCCESS).wr_id, 1);
	assert_int_equal(expect_send(pair.a, IBV_WC_SUCCESS).wr_id, 2);
}

static void receive_late(struct peer *parent, const void *argument)
{
	struct endpoint *b = ENDPOINT();

	(void)argument;
	connect_peer(b, parent);
	peer_sync(parent);
	post_receive(b, 8);
	expect_receive(b, IBV_WC_SUCCESS);
	peer_sync(parent);
}

TEST(a_waiting_send_proceeds_while_its_poster_makes_no_call)
{
	struct peer *peer = peer_start(receive_late, NULL);
	struct endpoint *a = ENDPOINT();

	connect_peer(a, peer);
	post_op(a, IBV_WR_SEND, 8);
	peer_sync(peer);
	peer_sync(peer);
	expect_send(a, IBV_WC_SUCCESS);
}

TEST(seven_retries_are_not_infinite)
{
	struct pair pair = UNCONNECTED_PAIR();

	pair.a->attr.timeout = 14;
	pair_connect(pair);
	release(pair.b->qp);

	uint64_t start = now_us();

	post_op(pair.a, IBV_WR_SEND, 8);
	post_op(pair.a, IBV_WR_SEND, 8);
	assert_int_equal(expect_send(pair.a, IBV_WC_RETRY_EXC_ERR).wr_id, 1);
	assert_true(now_us() - start >= 7 * ack_timeout_us(14));
	assert_int_equal(expect_send(pair.a, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
	expect_state(pair.a, IBV_QPS_ERR);
}

TEST(a_timeout_of_zero_is_infinite)
{
	struct pair pair = UNCONNECTED_PAIR();

	pair.a->attr.timeout = 0;
	pair.a->attr.retry_cnt = 0;
	pair_connect(pair);
	release(pair.b->qp);
	post_op(pair.a, IBV_WR_SEND, 8);
	sleep_ms(20);
	expect_no_completion(pair.a->send_cq);
}

TEST_EACH(a_responder_that_is_not_ready_does_not_answer, rc_operations)
{
	static const enum ibv_qp_state states[] = { IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_ERR };
	struct pair pair = impatient_pair();

	memset(pair.a->buffer, 0xff, 8);
	for (size_t i = 0; i < COUNT_OF(states); i++) {
		move_to(pair.b, states[i] == IBV_QPS_ERR ? IBV_QPS_ERR : IBV_QPS_RESET);
		move_to(pair.b, states[i]);
		expect_retries_to_run_out(pair.a, row->opcode);
		reconnect(pair);
	}
	release(pair.b->qp);
	expect_retries_to_run_out(pair.a, row->opcode);
	expect_filled(pair.b->buffer, 8, 0);
}

TEST(a_waiting_send_fails_when_the_responder_goes_away)
{
	struct pair pair = impatient_pair();

	post_op(pair.a, IBV_WR_SEND, 8);
	release(pair.b->qp);
	expect_send(pair.a, IBV_WC_RETRY_EXC_ERR);
}

TEST(a_retry_reaches_a_responder_that_connects_late)
{
	struct pair pair = UNCONNECTED_PAIR();

	pair.a->attr.timeout = 16;
	connect_to(pair.a, endpoint_address(pair.b));
	move_to(pair.b, IBV_QPS_INIT);
	post(pair.a, prepare(pair, IBV_WR_SEND, 8));
	connect_to(pair.b, endpoint_address(pair.a));
	finish(pair, IBV_WR_SEND);
}

static void connect_wrongly(struct pair pair, struct address wrong)
{
	connect_to(pair.a, wrong);
	connect_to(pair.b, endpoint_address(pair.a));
	memset(pair.a->buffer, 0xff, 8);
}

TEST(a_wrong_qp_number_is_never_answered)
{
	struct pair pair = UNCONNECTED_PAIR();
	struct address wrong = endpoint_address(pair.b);

	give_up_quickly(pair.a);
	wrong.qpn ^= 0x400000;
	connect_wrongly(pair, wrong);
	expect_retries_to_run_out(pair.a, IBV_WR_RDMA_WRITE);
	expect_filled(pair.b->buffer, 8, 0);
}

TEST_EACH(a_qp_of_another_type_never_answers, unreliable_services)
{
	struct pair pair = { ENDPOINT(), ENDPOINT(.type = row->type) };

	give_up_quickly(pair.a);
	pair_connect(pair);
	post_receive(pair.b, 8);
	expect_retries_to_run_out(pair.a, IBV_WR_SEND);
	expect_no_completion(pair.b->recv_cq);
}

TEST(a_qp_that_is_connected_elsewhere_sends_its_answers_there)
{
	struct pair pair = PAIR();
	struct endpoint *stranger = ENDPOINT();

	give_up_quickly(stranger);
	connect_to(stranger, endpoint_address(pair.b));
	expect_retries_to_run_out(stranger, IBV_WR_RDMA_READ);
}

static struct pair pair_out_of_step(enum ibv_qp_type type, int sender_ahead_by)
{
	struct pair pair = UNCONNECTED_PAIR(.type = type);
	struct address sender = endpoint_address(pair.a);

	give_up_quickly(pair.a);
	sender.psn = (sender.psn - (uint32_t)sender_ahead_by) & 0xffffff;
	connect_to(pair.a, endpoint_address(pair.b));
	connect_to(pair.b, sender);
	memset(pair.a->buffer, 0xff, 8);
	return pair;
}

TEST_EACH(a_request_ahead_of_the_expected_psn_is_never_taken, rc_operations)
{
	struct pair pair = pair_out_of_step(IBV_QPT_RC, 1);

	post_receive(pair.b, 8);
	expect_retries_to_run_out(pair.a, row->opcode);
	expect_filled(pair.b->buffer, 8, 0);
	expect_state(pair.b, IBV_QPS_RTS);
}

TEST(a_send_behind_the_expected_psn_is_not_delivered)
{
	struct pair pair = pair_out_of_step(IBV_QPT_RC, -100);

	post(pair.a, prepare(pair, IBV_WR_SEND, 8));
	/* It counts as a duplicate, so it may well be acknowledged. */
	next_completion(pair.a->send_cq);
	expect_no_completion(pair.b->recv_cq);
}

TEST(uc_follows_the_senders_psn)
{
	struct pair pair = pair_out_of_step(IBV_QPT_UC, 1000);

	expect_delivery(pair.a, pair.b);
}

TEST_EACH(an_unreliable_message_without_a_receive_is_dropped, unreliable_messages)
{
	struct pair pair = PAIR(.type = row->type);

	post_op(pair.a, row->opcode, 8);
	expect_send(pair.a, IBV_WC_SUCCESS);
	expect_no_completion(pair.b->recv_cq);
	expect_delivery(pair.a, pair.b);
}

TEST_EACH(an_unreliable_sender_never_learns_that_nobody_listens, unreliable_services)
{
	struct pair pair = UNCONNECTED_PAIR(.type = row->type);

	connect_to(pair.a, endpoint_address(pair.b));
	move_to(pair.b, IBV_QPS_INIT);
	post(pair.a, prepare(pair, IBV_WR_SEND, 8));
	expect_send(pair.a, IBV_WC_SUCCESS);
	expect_no_completion(pair.b->recv_cq);
	release(pair.b->qp);
	post_op(pair.a, IBV_WR_SEND, 8);
	expect_send(pair.a, IBV_WC_SUCCESS);
	expect_state(pair.a, IBV_QPS_RTS);
}
