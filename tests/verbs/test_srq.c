/* Shared receive queues. */
#include "verbs/pair.h"

static struct ibv_srq *new_srq(void)
{
	return make_srq(make_pd(open_device(0)), 15, 2);
}

static struct pair pair_on(struct ibv_srq *srq, enum ibv_qp_type type)
{
	return pair_connect(
		(struct pair){ ENDPOINT(.type = type), ENDPOINT(.type = type, .srq = srq) });
}

static struct ibv_srq_attr query_srq(struct ibv_srq *srq)
{
	struct ibv_srq_attr attr;

	assert_int_equal(ibv_query_srq(srq, &attr), 0);
	return attr;
}

static int set_limit(struct ibv_srq *srq, uint32_t limit)
{
	return ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = limit }, IBV_SRQ_LIMIT);
}

static void consume(struct pair pair, int count)
{
	while (count--) {
		post_op(pair.a, IBV_WR_SEND, 8);
		finish(pair, IBV_WR_SEND);
	}
}

TEST(an_srq_describes_itself)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_srq_init_attr init = { .srq_context = pd, .attr = { 5, 3, 0 } };
	struct ibv_srq *srq = own_srq(ibv_create_srq(pd, &init));
	struct ibv_srq_attr attr = query_srq(srq);

	assert_true(srq->pd == pd && srq->srq_context == pd && srq->context == pd->context);
	assert_true(init.attr.max_wr >= 5 && init.attr.max_sge >= 3);
	assert_memory_equal(&attr, &init.attr, sizeof(attr));
}

TEST_EACH(qps_take_receives_in_the_order_of_posting, srq_services)
{
	struct ibv_srq *srq = new_srq();
	struct pair pairs[] = { pair_on(srq, row->type), pair_on(srq, row->type) };

	for (uint64_t wr_id = 1; wr_id <= 100; wr_id++) {
		struct pair pair = pairs[random_below(2)];

		while (pairs[0].b->last_wr_id < wr_id + 5)
			post_receive(pairs[0].b, 8);
		post_op(pair.a, IBV_WR_SEND, 8);
		expect_send(pair.a, IBV_WC_SUCCESS);

		struct ibv_wc wc = expect_receive(pair.b, IBV_WC_SUCCESS);

		assert_int_equal(wc.wr_id, wr_id);
		assert_int_equal(wc.qp_num, pair.b->qp->qp_num);
	}
}

TEST(an_unpolled_completion_does_not_hold_up_the_other_slots)
{
	struct ibv_srq *srq = new_srq();
	struct pair slow = pair_on(srq, IBV_QPT_RC), fast = pair_on(srq, IBV_QPT_RC);

	fill_pattern(slow.a->buffer, 8, 1);
	post(slow.a, prepare(slow, IBV_WR_SEND, 8));
	expect_send(slow.a, IBV_WC_SUCCESS);
	for (int i = 0; i < 100; i++)
		expect_delivery(fast.a, fast.b);
	assert_int_equal(expect_receive(slow.b, IBV_WC_SUCCESS).wr_id, 1);
	expect_pattern(slow.b->buffer, 8, 1);
}

TEST(posting_respects_the_srqs_limits)
{
	struct pair pair = pair_on(new_srq(), IBV_QPT_RC);
	struct ibv_srq_attr attr = query_srq(pair.b->srq);
	struct ibv_sge *sges = heap_memory((attr.max_sge + 1) * sizeof(*sges));

	assert_int_equal(try_post_receive(pair.b, 0, sges, (int)attr.max_sge + 1), EINVAL);
	expect_polling_to_free_a_receive(pair, attr.max_wr);
}

TEST(a_qp_with_an_srq_has_no_receive_queue_of_its_own)
{
	struct endpoint *b = pair_on(new_srq(), IBV_QPT_RC).b;
	struct ibv_recv_wr wr = { 0 }, *bad = NULL;

	assert_int_equal(ibv_post_recv(b->qp, &wr, &bad), EINVAL);
	assert_ptr_equal(bad, &wr);
	assert_ptr_equal(b->qp->srq, b->srq);
}

TEST(receives_are_checked_against_the_srqs_pd)
{
	struct ibv_srq *srq = new_srq();
	struct pair pair = { ENDPOINT(), ENDPOINT(.pd = make_pd(srq->context), .srq = srq) };
	struct ibv_mr *of_qp = pair.b->mr;

	pair_connect(pair);
	pair.b->mr = make_mr(srq->pd, pair.b->buffer, pair.b->size, FULL_ACCESS);
	expect_delivery(pair.a, pair.b);
	pair.b->mr = of_qp;
	post(pair.a, prepare(pair, IBV_WR_SEND, 8));
	expect_receive(pair.b, IBV_WC_LOC_PROT_ERR);
}

TEST(every_sender_that_waits_at_an_empty_srq_is_served)
{
	struct ibv_srq *srq = new_srq();
	struct pair pairs[4];

	for (size_t i = 0; i < COUNT_OF(pairs); i++) {
		pairs[i] = pair_on(srq, IBV_QPT_RC);
		post_op(pairs[i].a, IBV_WR_SEND, 8);
	}
	expect_no_completion(pairs[0].a->send_cq);
	for (size_t i = 0; i < COUNT_OF(pairs); i++)
		post_receive(pairs[i].b, 8);
	for (size_t i = 0; i < COUNT_OF(pairs); i++)
		finish(pairs[i], IBV_WR_SEND);
}

TEST(the_limit_event_comes_once_when_fewer_receives_are_left)
{
	struct ibv_srq *srq = new_srq();
	struct pair pair = pair_on(srq, IBV_QPT_RC);

	for (int round = 0; round < 2; round++) {
		for (int i = 0; i < 6; i++)
			post_receive(pair.b, 8);
		assert_int_equal(set_limit(srq, 4), 0);
		assert_int_equal(query_srq(srq).srq_limit, 4);
		consume(pair, 2);
		expect_no_event(srq->context);
		consume(pair, 1);
		assert_ptr_equal(
			expect_event(srq->context, IBV_EVENT_SRQ_LIMIT_REACHED).element.srq, srq);
		assert_int_equal(query_srq(srq).srq_limit, 0);
		consume(pair, 3);
		expect_no_event(srq->context);
	}
}

TEST(the_limit_cannot_exceed_the_size)
{
	struct ibv_srq *srq = new_srq();

	assert_int_equal(set_limit(srq, query_srq(srq).max_wr + 1), EINVAL);
	assert_int_equal(query_srq(srq).srq_limit, 0);
}

TEST(an_srq_can_be_resized_exactly_if_the_device_says_so)
{
	struct ibv_srq *srq = new_srq();
	bool offered = device_limits(srq->context).device_cap_flags & IBV_DEVICE_SRQ_RESIZE;
	int error = ibv_modify_srq(srq, &(struct ibv_srq_attr){ .max_wr = 500 }, IBV_SRQ_MAX_WR);

	assert_int_equal(error == 0, offered);
	assert_int_equal(query_srq(srq).max_wr >= 500, offered);
}

TEST(a_destroyed_srq_takes_its_event_with_it)
{
	struct pair pair = pair_on(new_srq(), IBV_QPT_RC);

	post_receive(pair.b, 8);
	assert_int_equal(set_limit(pair.b->srq, 1), 0);
	consume(pair, 1);
	REQUIRE(readable_within(pair.b->context->async_fd, PATIENCE_MS));
	release(pair.b->qp);
	release(pair.b->srq);
	expect_no_event(pair.b->context);
}

static void expect_last_wqe(const struct endpoint *endpoint)
{
	assert_ptr_equal(expect_event(endpoint->context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp,
			 endpoint->qp);
}

TEST_EACH(a_qp_moved_to_the_error_state_reports_its_last_wqe_and_flushes_none, srq_services)
{
	struct ibv_srq *srq = new_srq();
	struct pair failed = pair_on(srq, row->type), healthy = pair_on(srq, row->type);

	post_receive(failed.b, 8);
	move_to(failed.b, IBV_QPS_ERR);
	expect_last_wqe(failed.b);
	assert_int_equal(try_modify(failed.b, IBV_QPS_ERR, IBV_QP_STATE), 0);
	expect_no_event(srq->context);
	expect_no_completion(failed.b->recv_cq);
	consume(healthy, 1);
}

TEST(a_qp_that_fails_by_itself_reports_its_last_wqe_too)
{
	struct pair pair = pair_on(new_srq(), IBV_QPT_RC);

	fail_a_send(pair.b);
	expect_last_wqe(pair.b);

	reconnect(pair);
	post_receive(pair.b, 4);
	post_op(pair.a, IBV_WR_SEND, 8);
	expect_receive(pair.b, IBV_WC_LOC_LEN_ERR);
	expect_last_wqe(pair.b);

	reconnect(pair);
	pair.a->remote.rkey ^= 1;
	post_op(pair.a, IBV_WR_RDMA_WRITE, 8);
	expect_event(pair.b->context, IBV_EVENT_QP_ACCESS_ERR);
	expect_last_wqe(pair.b);
}
