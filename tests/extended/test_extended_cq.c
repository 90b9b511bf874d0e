/* Extended CQs: the polling iterator, its fields and timestamps. */
#include "extended/extended.h"
#include "verbs/tables.h"

#include <time.h>

enum {
	STAMPS =
		IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
};

static struct ibv_cq_ex *cq;

/* Both of its queues complete on `cq`. */
static struct endpoint *set_up(enum ibv_qp_type type, uint64_t fields)
{
	struct ibv_context *context = open_device(0);

	cq = make_cq_ex(context, 64, fields);
	return ENDPOINT(.type = type, .context = context, .send_cq = ibv_cq_ex_to_cq(cq),
			.recv_cq = ibv_cq_ex_to_cq(cq));
}

TEST_EACH(the_fields_describe_the_completion, services)
{
	struct endpoint *a = set_up(row->type, 0), *b = partner_of(a);
	uint64_t wr_id = post_receive(a, 24);

	fill_pattern(b->buffer, 24, 1);
	post_op(b, IBV_WR_SEND_WITH_IMM, 24);

	struct ibv_wc wc = await_extended(cq, 0).wc;

	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(wc.wr_id, wr_id);
	assert_int_equal(wc.opcode, IBV_WC_RECV);
	assert_int_equal(wc.byte_len, payload_offset(a) + 24);
	assert_int_equal(wc.qp_num, a->qp->qp_num);
	assert_int_equal(ntohl(wc.imm_data), IMMEDIATE);
	assert_true(wc.wc_flags & IBV_WC_WITH_IMM);
	expect_pattern(a->buffer + payload_offset(a), 24, 1);
	if (row->type == IBV_QPT_UD) {
		assert_int_equal(wc.src_qp, b->qp->qp_num);
		assert_true(wc.wc_flags & IBV_WC_GRH);
	}
}

TEST(an_error_has_its_id_status_and_qp)
{
	struct endpoint *a = set_up(IBV_QPT_RC, 0);

	partner_of(a);
	a->remote.buffer -= 8;

	uint64_t wr_id = post_op(a, IBV_WR_RDMA_WRITE, 8);
	struct ibv_wc wc = await_extended(cq, 0).wc;

	assert_int_equal(wc.status, IBV_WC_REM_ACCESS_ERR);
	assert_int_equal(wc.wr_id, wr_id);
	assert_int_equal(wc.qp_num, a->qp->qp_num);
}

/* Takes one batch of at most `limit`, whose ids must count up from `*next`. */
static bool take_batch(uint64_t *next, size_t limit)
{
	struct ibv_poll_cq_attr attr = { 0 };
	int error = ibv_start_poll(cq, &attr);

	if (error == ENOENT)
		return false;
	while (!error) {
		assert_int_equal(cq->wr_id, (*next)++);
		assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RDMA_WRITE);
		error = --limit ? ibv_next_poll(cq) : ENOENT;
	}
	ibv_end_poll(cq);
	assert_int_equal(error, ENOENT);
	return true;
}

TEST(batches_and_plain_polls_lose_nothing_and_free_the_queue)
{
	struct endpoint *a = set_up(IBV_QPT_RC, 0);
	uint64_t next = 1;

	partner_of(a);
	for (int turn = 0; turn < 30; turn++) {
		assert_false(take_batch(&next, 1));
		for (uint32_t i = 0; i < a->cap.max_send_wr; i++)
			post_op(a, IBV_WR_RDMA_WRITE, 8);
		assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, next++);
		while (next <= a->last_wr_id)
			WAIT_UNTIL(take_batch(&next, random_between(1, 8)));
	}
}

TEST(a_receive_can_be_posted_inside_a_batch)
{
	struct endpoint *a = set_up(IBV_QPT_RC, 0), *b = partner_of(a);
	struct ibv_poll_cq_attr attr = { 0 };

	post_receive(a, 8);
	post_op(b, IBV_WR_SEND, 8);
	WAIT_UNTIL(ibv_start_poll(cq, &attr) == 0);
	post_receive(a, 8);
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(ibv_wc_read_opcode(cq), IBV_WC_RECV);
	ibv_end_poll(cq);
	assert_int_equal(await_extended(cq, 0).wc.opcode, IBV_WC_RDMA_WRITE);
}

static uint64_t device_clock(struct ibv_context *context)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };

	assert_int_equal(ibv_query_rt_values_ex(context, &values), 0);
	assert_int_equal(values.comp_mask, IBV_VALUES_MASK_RAW_CLOCK);
	return (uint64_t)values.raw_clock.tv_sec * 1000000000 + (uint64_t)values.raw_clock.tv_nsec;
}

static uint64_t wall_clock(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

TEST(a_timestamp_tells_when_the_work_ended_not_when_it_was_polled)
{
	const uint64_t slack_ns = 1000000000;
	struct endpoint *a = set_up(IBV_QPT_RC, STAMPS), *b = partner_of(a);
	uint64_t start = device_clock(a->context), wall_start = wall_clock();

	post_receive(b, 8);
	post_receive(a, 8);
	post_op(b, IBV_WR_SEND, 8);
	expect_send(b, IBV_WC_SUCCESS);

	uint64_t middle = device_clock(a->context);

	post_op(a, IBV_WR_SEND, 8);

	struct completion receive = await_extended(cq, STAMPS), send = await_extended(cq, STAMPS);

	assert_in_range(receive.ticks, start, middle);
	assert_in_range(send.ticks, middle, device_clock(a->context));
	assert_in_range(receive.wallclock_ns, wall_start - slack_ns, wall_clock() + slack_ns);
	assert_in_range(send.wallclock_ns, wall_start - slack_ns, wall_clock() + slack_ns);
}

TEST(the_clock_runs_at_the_advertised_rate)
{
	struct ibv_context *context = open_device(0);
	struct ibv_device_attr_ex limits = extended_limits(context);
	uint64_t outer_start = now_us(), start = device_clock(context);

	REQUIRE(limits.completion_timestamp_mask && limits.hca_core_clock);
	sleep_ms(4);

	uint64_t elapsed_us = (device_clock(context) - start) * 1000 / limits.hca_core_clock;

	assert_in_range(elapsed_us, 3000, now_us() - outer_start + 1000);
}

TEST(an_extended_cq_raises_events)
{
	struct ibv_context *context = open_device(0);
	struct ibv_cq_init_attr_ex attr = {
		.cqe = 8,
		.cq_context = context,
		.channel = own_channel(ibv_create_comp_channel(context)),
		.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS,
		.flags = IBV_CREATE_CQ_ATTR_SINGLE_THREADED,
	};
	struct ibv_cq *plain = defer(dispose_cq, ibv_create_cq_ex(context, &attr)), *woken;
	struct endpoint *a = ENDPOINT(.context = context, .send_cq = plain);
	void *cookie;

	partner_of(a);
	assert_true(plain->cqe >= 8);
	assert_int_equal(ibv_req_notify_cq(plain, 0), 0);
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(ibv_get_cq_event(attr.channel, &woken, &cookie), 0);
	ibv_ack_cq_events(woken, 1);
	assert_ptr_equal(woken, plain);
	assert_ptr_equal(cookie, context);
}

TEST(unknown_requests_are_refused)
{
	struct ibv_context *context = open_device(0);
	struct ibv_cq_init_attr_ex bad[] = {
		{ .cqe = 0 },
		{ .cqe = (uint32_t)device_limits(context).max_cqe + 1 },
		{ .cqe = 4, .comp_vector = (uint32_t)context->num_comp_vectors },
		{ .cqe = 4, .wc_flags = 1ULL << 40 },
		{ .cqe = 4, .comp_mask = 1 << 20 },
		{ .cqe = 4, .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS, .flags = 1 << 20 },
	};
	struct ibv_poll_cq_attr poll = { .comp_mask = 1 };

	for (size_t i = 0; i < COUNT_OF(bad); i++) {
		note_case("mistake %zu", i);
		expect_failure(ibv_create_cq_ex(context, &bad[i]));
	}
	assert_int_equal(ibv_start_poll(make_cq_ex(context, 4, 0), &poll), EINVAL);
}
