/* complete, drop and delay. */
#include "faults/link.h"

TEST(the_nth_request_fails_and_those_behind_it_are_flushed)
{
	struct link link = LINK();

	inject("complete:status=RETRY_EXC_ERR,nth=3");
	post_receive(link.a, 8);
	for (int i = 1; i <= 4; i++) {
		struct request request = make_request(link.a, IBV_WR_RDMA_WRITE, 1);

		link.a->buffer[0] = 1;
		set_target(&request, link.a->remote.buffer + (uint64_t)i, link.a->remote.rkey);
		post(link.a, request);
	}
	expect_send(link.a, IBV_WC_SUCCESS);
	expect_send(link.a, IBV_WC_SUCCESS);
	expect_send(link.a, IBV_WC_RETRY_EXC_ERR);
	expect_send(link.a, IBV_WC_WR_FLUSH_ERR);
	expect_receive(link.a, IBV_WC_WR_FLUSH_ERR);
	expect_state(link.a, IBV_QPS_ERR);
	expect_state(link.b, IBV_QPS_RTS);
	assert_memory_equal(link.b->buffer, "\0\1\1\0\0", 5);
}

TEST(an_unsignaled_request_reports_its_failure)
{
	struct link link = LINK();
	struct request request = make_request(link.a, IBV_WR_RDMA_WRITE, 8);

	inject("complete:status=LOC_QP_OP_ERR");
	request.wr.send_flags = 0;
	post(link.a, request);
	expect_send(link.a, IBV_WC_LOC_QP_OP_ERR);
}

TEST(a_remote_error_fails_the_responder_too)
{
	struct link link = LINK();

	inject("complete:status=REM_ACCESS_ERR");
	post_receive(link.b, 8);
	expect_write(link.a, IBV_WC_REM_ACCESS_ERR);
	assert_ptr_equal(expect_event(link.b->context, IBV_EVENT_QP_ACCESS_ERR).element.qp,
			 link.b->qp);
	expect_receive(link.b, IBV_WC_WR_FLUSH_ERR);
}

TEST(a_datagram_qp_loses_only_its_send_queue)
{
	struct link link = LINK(.type = IBV_QPT_UD);

	inject("complete:status=LOC_PROT_ERR,nth=1");
	post_op(link.a, IBV_WR_SEND, 8);
	expect_send(link.a, IBV_WC_LOC_PROT_ERR);
	expect_state(link.a, IBV_QPS_SQE);
	expect_delivery(link.b, link.a);
}

TEST(a_rule_keeps_to_its_qp_opcode_and_device)
{
	struct link link = patient_link(17);

	inject("complete:status=GENERAL_ERR,qp=%u,opcode=RDMA_WRITE "
	       "complete:status=FATAL_ERR,device=verbena1",
	       link.a->qp->qp_num);
	expect_write(link.b, IBV_WC_SUCCESS);
	expect_delivery(link.a, link.b);
	expect_write(link.a, IBV_WC_GENERAL_ERR);
}

TEST(a_reliable_qp_delivers_in_spite_of_loss)
{
	struct link link = patient_link(12);

	inject("--seed 1 drop:rate=0.2");
	for (int i = 0; i < 20; i++)
		expect_delivery(link.a, link.b);
}

TEST(an_atomic_is_executed_once_in_spite_of_loss)
{
	struct link link = patient_link(12);

	inject("drop:every=3");
	for (uint64_t i = 0; i < 8; i++) {
		post_op(link.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
		expect_send(link.a, IBV_WC_SUCCESS);
		assert_memory_equal(link.a->buffer, &i, sizeof(i));
	}
}

TEST(total_loss_uses_up_the_retries)
{
	struct link link = LINK();

	inject("drop:rate=1");
	memset(link.a->buffer, 1, 8);

	uint64_t start = now_us();

	expect_write(link.a, IBV_WC_RETRY_EXC_ERR);
	assert_true(now_us() - start >= 8 * (UINT64_C(4) << 10));
	expect_filled(link.b->buffer, 8, 0);
}

enum {
	MESSAGES = 64
};

/* A bit for each message that arrived. The sender is told of no loss. */
static uint64_t survivors(enum ibv_qp_type type, const char *rule)
{
	struct link link = LINK(.type = type, .depth = MESSAGES + 1);
	uint64_t arrived = 0;

	inject("%s", rule);
	for (uint32_t i = 0; i <= MESSAGES; i++) {
		struct request request = make_request(link.a, IBV_WR_SEND_WITH_IMM, 8);

		if (i == MESSAGES)
			inject("clear");
		request.wr.imm_data = i;
		post_receive(link.b, 8);
		post(link.a, request);
		expect_send(link.a, IBV_WC_SUCCESS);
	}
	for (uint32_t i; (i = expect_receive(link.b, IBV_WC_SUCCESS).imm_data) != MESSAGES;)
		arrived |= UINT64_C(1) << i;
	return arrived;
}

static const struct {
	const char *name;
	enum ibv_qp_type type;
} unreliable[] = { { "UD", IBV_QPT_UD }, { "UC", IBV_QPT_UC } };

TEST_EACH(an_unreliable_qp_loses_just_what_is_dropped, unreliable)
{
	assert_int_equal(survivors(row->type, "drop:every=4"), 0x7777777777777777);
}

TEST_EACH(one_seed_drops_the_same_messages_twice, unreliable)
{
	uint64_t first = survivors(row->type, "--seed 7 drop:rate=0.5");

	assert_in_range(__builtin_popcountll(first), 16, 48);
	assert_int_equal(survivors(row->type, "--seed 7 drop:rate=0.5"), first);
	assert_int_not_equal(survivors(row->type, "--seed 8 drop:rate=0.5"), first);
}

TEST(a_delayed_request_arrives_no_sooner_and_keeps_its_place)
{
	struct link link = patient_link(17);

	inject("delay:us=30000,nth=1");
	post_receive(link.b, 16);
	post_receive(link.b, 16);

	uint64_t start = now_us();

	post_op(link.a, IBV_WR_SEND, 8);
	post_op(link.a, IBV_WR_SEND, 16);
	assert_int_equal(expect_receive(link.b, IBV_WC_SUCCESS).byte_len, 8);
	assert_true(now_us() - start >= 30000);
	assert_int_equal(expect_receive(link.b, IBV_WC_SUCCESS).byte_len, 16);
}

TEST(a_delayed_request_leaves_while_the_program_sleeps)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT(.channel = true);

	connect_pair(a, b);
	inject("delay:us=2000");
	assert_int_equal(ibv_req_notify_cq(b->recv_cq, 0), 0);
	post_receive(b, 8);
	post_op(a, IBV_WR_SEND, 8);
	assert_true(readable_within(b->channel->fd, PATIENCE_MS));
}
