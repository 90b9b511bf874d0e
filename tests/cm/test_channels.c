/* Event channels: waiting on them, and moving ids between them. */
#include "cm/cm.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <unistd.h>

TEST(a_channel_is_readable_exactly_while_it_has_events)
{
	struct rdma_event_channel *channel = make_channel();

	assert_false(readable_within(channel->fd, 0));

	struct rdma_cm_id *first = resolving_on(channel), *second = resolving_on(channel);

	assert_ptr_equal(expect_cm_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED).cm.id, first);
	assert_ptr_equal(expect_cm_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED).cm.id, second);
	assert_false(readable_within(channel->fd, 0));
}

TEST(a_nonblocking_channel_says_eagain)
{
	struct rdma_event_channel *channel = make_channel();
	struct rdma_cm_event *event;

	set_nonblocking(channel->fd);
	expect_errno(rdma_get_cm_event(channel, &event), EAGAIN);
	resolving_on(channel);
	expect_cm_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
	expect_errno(rdma_get_cm_event(channel, &event), EAGAIN);
}

TEST(edge_triggered_epoll_wakes_for_each_new_event)
{
	struct rdma_event_channel *channel = make_channel();
	struct epoll_event watch = { .events = EPOLLIN | EPOLLET };
	int epoll = epoll_create1(EPOLL_CLOEXEC);

	expect_ok(epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &watch));
	assert_int_equal(epoll_wait(epoll, &watch, 1, 0), 0);
	for (int i = 0; i < 3; i++) {
		resolving_on(channel);
		assert_int_equal(epoll_wait(epoll, &watch, 1, PATIENCE_MS), 1);
	}
	close(epoll);
}

static void do_nothing(int number)
{
	(void)number;
}

static void wait_under_a_timer(struct peer *parent, const void *argument)
{
	struct sigaction action = { .sa_handler = do_nothing };
	struct itimerval often = { .it_interval.tv_usec = 2000, .it_value.tv_usec = 2000 };
	struct rdma_event_channel *channel = make_channel();
	struct rdma_cm_event *event;

	(void)parent, (void)argument;
	expect_ok(sigaction(SIGALRM, &action, NULL));
	expect_ok(setitimer(ITIMER_REAL, &often, NULL));
	assert_int_equal(rdma_get_cm_event(channel, &event), -1);
	REQUIRE(errno == EINTR);
	expect_ok(setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL));
}

TEST(a_signal_interrupts_the_wait)
{
	peer_join(peer_start(wait_under_a_timer, NULL));
}

TEST(destroying_an_id_takes_back_its_events)
{
	struct rdma_event_channel *channel = make_channel();

	release(resolving_on(channel));
	assert_false(readable_within(channel->fd, 0));
}

struct held_event {
	struct rdma_cm_event *event;
	struct rdma_cm_id *id;
	atomic_bool destroyed;
};

static void destroy_or_acknowledge(size_t index, void *argument)
{
	struct held_event *held = argument;

	if (index) {
		expect_ok(rdma_destroy_id(held->id));
		held->destroyed = true;
		return;
	}
	sleep_ms(QUIET_MS);
	REQUIRE(!held->destroyed);
	expect_ok(rdma_ack_cm_event(held->event));
}

TEST(destroying_an_id_waits_for_its_events_to_be_acknowledged)
{
	struct held_event held = { .id = resolving_on(make_channel()) };

	expect_ok(rdma_get_cm_event(held.id->channel, &held.event));
	disown(held.id);
	run_threads(2, destroy_or_acknowledge, &held);
}

TEST(migration_moves_only_that_ids_events)
{
	struct rdma_event_channel *from = make_channel(), *to = make_channel();
	struct rdma_cm_id *moved = resolving_on(from), *left = resolving_on(from);

	expect_ok(rdma_migrate_id(moved, to));
	assert_ptr_equal(moved->channel, to);
	assert_ptr_equal(expect_cm_event(to, RDMA_CM_EVENT_ADDR_RESOLVED).cm.id, moved);
	assert_ptr_equal(expect_cm_event(from, RDMA_CM_EVENT_ADDR_RESOLVED).cm.id, left);
	expect_ok(rdma_resolve_route(moved, RESOLVE_MS));
	expect_cm_event(to, RDMA_CM_EVENT_ROUTE_RESOLVED);
	expect_no_cm_event(from);
}

TEST(a_listener_migrates_with_its_waiting_requests)
{
	struct rdma_event_channel *to = make_channel();
	struct rdma_cm_id *listener = listen_on(RDMA_PS_TCP, local_host());
	struct rdma_event_channel *from = listener->channel;

	start_connecting(local_host(), port_of(listener), NULL);
	REQUIRE(readable_within(from->fd, PATIENCE_MS));
	expect_ok(rdma_migrate_id(listener, to));
	assert_false(readable_within(from->fd, 0));
	assert_ptr_equal(expect_cm_event(to, RDMA_CM_EVENT_CONNECT_REQUEST).cm.id->channel, to);
}

TEST(an_id_migrates_to_synchronous_use_and_back)
{
	struct rdma_cm_id *id = make_id(RDMA_PS_TCP);
	struct rdma_event_channel *channel = id->channel;

	expect_ok(rdma_migrate_id(id, NULL));
	expect_ok(try_resolve(id, local_host(), 7000));
	assert_non_null(id->verbs);
	expect_no_cm_event(channel);
	expect_ok(rdma_migrate_id(id, channel));
	expect_ok(rdma_resolve_route(id, RESOLVE_MS));
	expect_cm_event(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

TEST(the_device_list_holds_the_context_that_ids_use)
{
	int count = 0;
	struct ibv_context **contexts = rdma_get_devices(&count);

	REQUIRE(contexts && count >= 1);
	assert_null(contexts[count]);
	assert_ptr_equal(listen_on(RDMA_PS_TCP, local_host())->verbs, contexts[0]);
	rdma_free_devices(contexts);
}

TEST(events_have_names)
{
	assert_string_equal(rdma_event_str(RDMA_CM_EVENT_REJECTED), "RDMA_CM_EVENT_REJECTED");
	assert_string_equal(rdma_event_str(RDMA_CM_EVENT_TIMEWAIT_EXIT),
			    "RDMA_CM_EVENT_TIMEWAIT_EXIT");
	assert_string_equal(rdma_event_str((enum rdma_cm_event_type)99), "UNKNOWN EVENT");
}
