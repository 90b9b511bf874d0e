/* The states in which a QP stops working: SQD, SQE and ERR. */
#include "verbs/pair.h"

static void start_draining(struct endpoint *endpoint)
{
	endpoint->attr.en_sqd_async_notify = 1;
	assert_int_equal(
		try_modify(endpoint, IBV_QPS_SQD, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY), 0);
}

static void expect_flushed(const struct endpoint *endpoint, struct ibv_cq *cq, uint64_t wr_id)
{
	struct ibv_wc wc = expect_completion(cq, IBV_WC_WR_FLUSH_ERR);

	assert_int_equal(wc.wr_id, wr_id);
	assert_int_equal(wc.qp_num, endpoint->qp->qp_num);
}

TEST_EACH(an_idle_qp_reports_that_it_has_drained, services)
{
	struct endpoint *a = PAIR(.type = row->type).a;

	start_draining(a);
	assert_ptr_equal(expect_event(a->context, IBV_EVENT_SQ_DRAINED).element.qp, a->qp);
	assert_false(query_qp(a->qp).sq_draining);
	expect_no_event(a->context);
}

TEST(draining_is_reported_only_on_request)
{
	struct endpoint *a = PAIR().a;

	move_to(a, IBV_QPS_SQD);
	expect_no_event(a->context);
}

TEST(draining_waits_for_a_message_that_has_begun)
{
	struct pair pair = PAIR();

	post_op(pair.a, IBV_WR_SEND, 8);
	expect_no_completion(pair.a->send_cq);
	start_draining(pair.a);
	expect_no_event(pair.a->context);
	assert_true(query_qp(pair.a->qp).sq_draining);
	post_receive(pair.b, 8);
	expect_event(pair.a->context, IBV_EVENT_SQ_DRAINED);
	finish(pair, IBV_WR_SEND);
}

TEST_EACH(a_drained_qp_receives_but_holds_its_sends_until_rts, services)
{
	struct pair pair = PAIR(.type = row->type);

	move_to(pair.a, IBV_QPS_SQD);
	post(pair.a, prepare(pair, IBV_WR_SEND, 8));
	expect_delivery(pair.b, pair.a);
	expect_no_completion(pair.b->recv_cq);
	move_to(pair.a, IBV_QPS_RTS);
	finish(pair, IBV_WR_SEND);
}

TEST_EACH(after_a_send_error_an_unreliable_qp_flushes_sends_but_receives, unreliable_services)
{
	struct pair pair = PAIR(.type = row->type);

	post_receive(pair.a, 8);
	fail_a_send(pair.a);
	expect_state(pair.a, IBV_QPS_SQE);
	expect_flushed(pair.a, pair.a->send_cq, post_op(pair.a, IBV_WR_SEND, 8));
	post_op(pair.b, IBV_WR_SEND, 8);
	expect_receive(pair.a, IBV_WC_SUCCESS);
	move_to(pair.a, IBV_QPS_RTS);
	expect_delivery(pair.a, pair.b);
}

TEST_EACH(the_error_state_flushes_both_queues_in_order, services)
{
	struct endpoint *a = PAIR(.type = row->type).a;

	move_to(a, IBV_QPS_SQD);
	for (int i = 0; i < 8; i++) {
		struct request request = make_request(a, IBV_WR_SEND, 8);

		request.wr.send_flags = i % 2 ? IBV_SEND_SIGNALED : 0;
		post(a, request);
		post_receive(a, 8);
	}
	move_to(a, IBV_QPS_ERR);
	for (uint64_t wr_id = 1; wr_id <= 16; wr_id++)
		expect_flushed(a, wr_id % 2 ? a->send_cq : a->recv_cq, wr_id);
	expect_no_completion(a->send_cq);
	expect_no_completion(a->recv_cq);
	expect_no_event(a->context);
}

TEST_EACH(work_posted_in_the_error_state_is_flushed, services)
{
	struct pair pair = PAIR(.type = row->type);

	post_receive(pair.b, 8);
	move_to(pair.a, IBV_QPS_ERR);
	for (uint32_t i = 0; i < 3 * pair.a->cap.max_send_wr; i++) {
		expect_flushed(pair.a, pair.a->send_cq, post_op(pair.a, IBV_WR_SEND, 8));
		expect_flushed(pair.a, pair.a->recv_cq, post_receive(pair.a, 8));
	}
	expect_no_completion(pair.b->recv_cq);
}

TEST(receives_are_flushed_from_init_too)
{
	struct endpoint *a = ENDPOINT();

	move_to(a, IBV_QPS_INIT);
	post_receive(a, 8);
	move_to(a, IBV_QPS_ERR);
	expect_flushed(a, a->recv_cq, 1);
}

TEST(a_failure_divides_a_list_into_the_done_and_the_flushed)
{
	struct pair pair = PAIR();
	struct request list[3];
	struct ibv_send_wr *bad;

	memset(pair.a->buffer, 0xff, 8);
	for (size_t i = 0; i < COUNT_OF(list); i++) {
		list[i] = make_request(pair.a, IBV_WR_RDMA_WRITE, 8);
		list[i].wr.wr.rdma.remote_addr += 8 * i;
		list[i].wr.sg_list = &list[i].sge;
		list[i].wr.next = i + 1 < COUNT_OF(list) ? &list[i + 1].wr : NULL;
	}
	list[1].wr.wr.rdma.rkey ^= 1;
	post_receive(pair.a, 8);
	assert_int_equal(ibv_post_send(pair.a->qp, &list[0].wr, &bad), 0);
	assert_int_equal(expect_send(pair.a, IBV_WC_SUCCESS).wr_id, 1);
	assert_int_equal(expect_send(pair.a, IBV_WC_REM_ACCESS_ERR).wr_id, 2);
	expect_flushed(pair.a, pair.a->send_cq, 3);
	expect_flushed(pair.a, pair.a->recv_cq, 4);
	expect_filled(pair.b->buffer, 8, 0xff);
	expect_filled(pair.b->buffer + 8, 16, 0);
}

TEST(a_send_that_waits_for_a_receive_is_flushed)
{
	struct pair pair = PAIR(), behind = PAIR();

	post_op(pair.a, IBV_WR_SEND, 8);
	move_to(pair.a, IBV_QPS_ERR);
	expect_flushed(pair.a, pair.a->send_cq, 1);
	/* Its last try may still be on the wire. That has arrived once a later message has. */
	expect_delivery(behind.a, behind.b);
	post_receive(pair.b, 8);
	expect_no_completion(pair.b->recv_cq);
	expect_state(pair.b, IBV_QPS_RTS);
}

TEST(completions_from_before_the_error_state_stay_and_come_first)
{
	struct pair pair = PAIR();

	fill_pattern(pair.a->buffer, 8, 1);
	post(pair.a, prepare(pair, IBV_WR_SEND, 8));
	expect_send(pair.a, IBV_WC_SUCCESS);
	post_receive(pair.b, 8);
	move_to(pair.b, IBV_QPS_ERR);
	expect_receive(pair.b, IBV_WC_SUCCESS);
	expect_flushed(pair.b, pair.b->recv_cq, 2);
	expect_pattern(pair.b->buffer, 8, 1);
}

TEST_EACH(a_failed_connection_works_again_after_a_reset, services)
{
	struct pair pair = PAIR(.type = row->type);

	for (int round = 0; round < 3; round++) {
		fail_a_send(pair.a);
		reconnect(pair);
		expect_delivery(pair.a, pair.b);
		expect_delivery(pair.b, pair.a);
	}
}
