/* The queue of asynchronous events. Most kinds of event are tested with their causes. */
#include "verbs/pair.h"

#include <stdatomic.h>

static struct endpoint *srq_user(struct ibv_srq *srq)
{
	struct endpoint *endpoint = ENDPOINT(.srq = srq);

	move_to(endpoint, IBV_QPS_INIT);
	return endpoint;
}

static struct ibv_srq *any_srq(void)
{
	return make_srq(make_pd(open_device(0)), 4, 1);
}

static void expect_empty_queue(struct ibv_context *context)
{
	struct ibv_async_event event;

	assert_false(readable_within(context->async_fd, QUIET_MS));
	set_nonblocking(context->async_fd);
	assert_int_equal(ibv_get_async_event(context, &event), -1);
	assert_int_equal(errno, EAGAIN);
}

TEST(healthy_traffic_raises_no_event)
{
	struct pair pair = PAIR();

	expect_delivery(pair.a, pair.b);
	expect_empty_queue(pair.a->context);
	expect_empty_queue(pair.b->context);
}

static const struct operation first_requests[] = { OPERATION(RC, SEND), OPERATION(RC, RDMA_WRITE),
						   OPERATION(RC, RDMA_READ), OPERATION(UC, SEND) };

TEST_EACH(the_first_request_in_rtr_establishes_communication, first_requests)
{
	struct pair pair = UNCONNECTED_PAIR(.type = row->type);

	for (int connection = 0; connection < 2; connection++) {
		connect_to(pair.a, endpoint_address(pair.b));
		aim_at(pair.b, endpoint_address(pair.a));
		move_to(pair.b, IBV_QPS_RTR);
		for (int i = 0; i < 2; i++) {
			post(pair.a, prepare(pair, row->opcode, 8));
			finish(pair, row->opcode);
		}
		assert_ptr_equal(expect_event(pair.b->context, IBV_EVENT_COMM_EST).element.qp,
				 pair.b->qp);
		expect_no_event(pair.b->context);
		move_to(pair.a, IBV_QPS_RESET);
		move_to(pair.b, IBV_QPS_RESET);
	}
}

TEST(many_events_queue_up_in_order_on_their_own_context)
{
	struct ibv_context *bystander = open_device(0);
	struct ibv_srq *srq = any_srq();
	struct endpoint *users[100];

	for (size_t i = 0; i < COUNT_OF(users); i++)
		users[i] = srq_user(srq);
	for (size_t i = COUNT_OF(users); i--;)
		move_to(users[i], IBV_QPS_ERR);
	for (size_t i = COUNT_OF(users); i--;)
		assert_ptr_equal(
			expect_event(srq->context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp,
			users[i]->qp);
	expect_empty_queue(srq->context);
	expect_empty_queue(bystander);
}

TEST(a_destroyed_qp_takes_only_its_own_events_with_it)
{
	struct ibv_srq *srq = any_srq();
	struct endpoint *gone = srq_user(srq), *kept = srq_user(srq);

	move_to(gone, IBV_QPS_ERR);
	move_to(kept, IBV_QPS_ERR);
	REQUIRE(readable_within(srq->context->async_fd, PATIENCE_MS));
	release(gone->qp);
	srq_user(srq);
	assert_ptr_equal(expect_event(srq->context, IBV_EVENT_QP_LAST_WQE_REACHED).element.qp,
			 kept->qp);
	expect_empty_queue(srq->context);
}

struct held_event {
	struct ibv_async_event event;
	struct ibv_cq *cq; /* set if it is a completion event */
	struct ibv_qp *qp;
	atomic_bool acknowledged;
};

static void destroy_or_acknowledge(size_t index, void *argument)
{
	struct held_event *held = argument;

	if (index) {
		REQUIRE((held->cq ? ibv_destroy_cq(held->cq) : ibv_destroy_qp(held->qp)) == 0);
		REQUIRE(held->acknowledged);
		return;
	}
	sleep_ms(QUIET_MS);
	held->acknowledged = true;
	if (held->cq)
		ibv_ack_cq_events(held->cq, 1);
	else
		ibv_ack_async_event(&held->event);
}

TEST(destroying_a_qp_waits_until_its_events_are_acknowledged)
{
	struct endpoint *user = srq_user(any_srq());
	struct held_event held = { .qp = user->qp };

	move_to(user, IBV_QPS_ERR);
	assert_int_equal(ibv_get_async_event(user->context, &held.event), 0);
	disown(user->qp);
	run_threads(2, destroy_or_acknowledge, &held);
}

TEST(destroying_a_cq_waits_until_its_events_are_acknowledged)
{
	struct pair pair = PAIR(.channel = true);
	struct held_event held = { 0 };
	void *context;

	assert_int_equal(ibv_req_notify_cq(pair.b->recv_cq, 0), 0);
	expect_delivery(pair.a, pair.b);
	assert_int_equal(ibv_get_cq_event(pair.b->channel, &held.cq, &context), 0);
	release(pair.b->qp);
	disown(held.cq);
	run_threads(2, destroy_or_acknowledge, &held);
}
