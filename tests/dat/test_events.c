/* EVDs and CNOs. */
#include "dat/consumer.h"

#include <pthread.h>
#include <stdatomic.h>

static DAT_RETURN raise_event(DAT_EVD_HANDLE evd, void *pointer)
{
	return dat_evd_post_se(evd,
			       &(DAT_EVENT){ .event_number = DAT_SOFTWARE_EVENT,
					     .event_data.software_event_data.pointer = pointer });
}

TEST(software_events_queue_in_order_up_to_the_length)
{
	DAT_EVD_HANDLE evd = add_evd(open_side(RC), 2, DAT_EVD_SOFTWARE_FLAG);
	DAT_EVENT event;
	DAT_COUNT more;
	char marks[3];

	assert_int_equal(dat_evd_dequeue(evd, &event), DAT_QUEUE_EMPTY);
	ok(raise_event(evd, &marks[0]));
	expect_result(dat_evd_wait(evd, QUIET_US, 2, &event, &more), DAT_TIMEOUT_EXPIRED);
	expect_result(dat_evd_wait(evd, QUIET_US, 3, &event, &more), DAT_INVALID_PARAMETER);
	ok(raise_event(evd, &marks[1]));
	expect_result(raise_event(evd, &marks[2]), DAT_QUEUE_FULL);
	expect_result(dat_evd_resize(evd, 1), DAT_INVALID_STATE);
	ok(dat_evd_resize(evd, 3));
	ok(raise_event(evd, &marks[2]));
	for (int left = 3; left; left--) {
		ok(dat_evd_wait(evd, 0, left, &event, &more));
		assert_ptr_equal(event.event_data.software_event_data.pointer, &marks[3 - left]);
		assert_int_equal(more, left - 1);
	}
}

struct sleeper {
	pthread_t thread;
	DAT_EVD_HANDLE evd;
	DAT_RETURN result;
};

static void *sleep_on_evd(void *argument)
{
	struct sleeper *sleeper = argument;
	DAT_EVENT event;
	DAT_COUNT more;

	sleeper->result = dat_evd_wait(sleeper->evd, DAT_TIMEOUT_INFINITE, 1, &event, &more);
	return NULL;
}

static void start_sleeper(struct sleeper *sleeper, DAT_EVD_HANDLE evd)
{
	DAT_UINT64 values[DCNT_EVD_ALL_COUNTERS];

	sleeper->evd = evd;
	ok(dat_ib_query_counters(evd, DCNT_EVD_ALL_COUNTERS, values, 1));
	REQUIRE(!pthread_create(&sleeper->thread, NULL, sleep_on_evd, sleeper));
	WAIT_UNTIL(!dat_ib_query_counters(evd, DCNT_EVD_ALL_COUNTERS, values, 0) &&
		   values[DCNT_EVD_WAIT_BLOCKED]);
}

static DAT_RETURN join_sleeper(struct sleeper *sleeper)
{
	pthread_join(sleeper->thread, NULL);
	return sleeper->result;
}

TEST(a_sleeper_is_woken_by_a_completion_by_unwaitable_and_by_close)
{
	struct pair pair = connected_pair();
	struct sleeper sleeper;
	DAT_EVENT event;

	ok(dat_ep_post_recv(pair.b->ep, 0, NULL, COOKIE(0), 0));
	start_sleeper(&sleeper, pair.b->receives);
	expect_result(dat_evd_dequeue(pair.b->receives, &event), DAT_INVALID_STATE);
	ok(dat_ep_post_send(pair.a->ep, 0, NULL, COOKIE(0), 0));
	ok(join_sleeper(&sleeper));

	start_sleeper(&sleeper, pair.b->receives);
	ok(dat_evd_set_unwaitable(pair.b->receives));
	expect_result(join_sleeper(&sleeper), DAT_INVALID_STATE);
	ok(dat_evd_clear_unwaitable(pair.b->receives));

	start_sleeper(&sleeper, pair.b->receives);
	release(pair.b);
	expect_result(join_sleeper(&sleeper), DAT_ABORT);
}

TEST(a_cno_names_each_enabled_evd_that_has_an_event)
{
	struct pair pair = connected_pair();
	DAT_EVD_HANDLE software = add_evd(pair.b, 1, DAT_EVD_SOFTWARE_FLAG), evd;
	DAT_CNO_HANDLE cno;

	ok(dat_cno_create(pair.b->ia, DAT_OS_WAIT_PROXY_AGENT_NULL, &cno));
	ok(dat_evd_modify_cno(pair.b->receives, cno));
	ok(dat_evd_modify_cno(software, cno));
	ok(dat_evd_disable(software));
	ok(raise_event(software, NULL));
	expect_result(dat_cno_wait(cno, QUIET_US, &evd), DAT_QUEUE_EMPTY);

	ok(dat_ep_post_recv(pair.b->ep, 0, NULL, COOKIE(1), 0));
	ok(dat_ep_post_send(pair.a->ep, 0, NULL, COOKIE(0), 0));
	ok(dat_cno_wait(cno, PATIENCE_US, &evd));
	assert_ptr_equal(evd, pair.b->receives);
	next_dto(evd, 1, DAT_DTO_SUCCESS);

	ok(dat_evd_enable(software));
	ok(dat_cno_wait(cno, PATIENCE_US, &evd));
	assert_ptr_equal(evd, software);
	expect_result(dat_cno_free(cno), DAT_INVALID_STATE);
	ok(dat_evd_free(software));
	ok(dat_evd_modify_cno(pair.b->receives, NULL));
	ok(dat_cno_free(cno));
}

static void count_dequeued(void *count, DAT_EVD_HANDLE evd)
{
	DAT_EVENT event;

	*(atomic_int *)count += dat_evd_dequeue(evd, &event) == DAT_SUCCESS;
}

TEST(an_agent_is_called_once_each_time_that_it_is_set)
{
	static atomic_int count;
	const DAT_OS_WAIT_PROXY_AGENT agent = { &count, count_dequeued };
	struct pair pair = connected_pair();
	DAT_CNO_HANDLE cno;

	ok(dat_cno_create(pair.b->ia, agent, &cno));
	ok(dat_evd_modify_cno(pair.b->receives, cno));
	for (int i = 0; i < 2; i++) {
		ok(dat_ep_post_recv(pair.b->ep, 0, NULL, COOKIE(0), 0));
		ok(dat_ep_post_send(pair.a->ep, 0, NULL, COOKIE(0), 0));
		next_dto(pair.a->sends, 0, DAT_DTO_SUCCESS);
		WAIT_UNTIL(count == 1);
	}
	sleep_ms(QUIET_MS);
	assert_int_equal(count, 1);
	ok(dat_cno_modify_agent(cno, agent));
	WAIT_UNTIL(count == 2);
}

TEST(an_overflow_is_reported_and_loses_nothing)
{
	struct pair pair = open_pair(RC);

	ok(dat_evd_resize(pair.b->requests, 1));
	dial(pair.a->ep, pair.b, "");
	dial(add_ep(pair.a, RC), pair.b, "");

	DAT_EVENT event = next_event(pair.b->async, DAT_ASYNC_ERROR_EVD_OVERFLOW);

	assert_ptr_equal(event.event_data.asynch_error_event_data.dat_handle, pair.b->requests);
	next_request(pair.b, RC);
	next_request(pair.b, RC);
}
