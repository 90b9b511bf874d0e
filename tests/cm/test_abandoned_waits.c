/*
 * Threads that are cancelled, or left waiting on a channel that is destroyed. Not for TSan, which
 * reports any descriptor that is closed under a reader.
 */
#include "cm/cm.h"

#include <pthread.h>

static void *wait_for_ever(void *channel)
{
	struct rdma_cm_event *event;

	rdma_get_cm_event(channel, &event);
	return NULL;
}

static pthread_t start_waiting(struct rdma_event_channel *channel)
{
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, wait_for_ever, channel), 0);
	return thread;
}

static void expect_still_waiting(pthread_t thread)
{
	void *result;

	sleep_ms(QUIET_MS);
	assert_int_equal(pthread_cancel(thread), 0);
	assert_int_equal(pthread_join(thread, &result), 0);
	assert_ptr_equal(result, PTHREAD_CANCELED);
}

TEST(a_waiting_thread_can_be_cancelled)
{
	struct rdma_event_channel *channel = make_channel();

	expect_still_waiting(start_waiting(channel));
	resolving_on(channel);
	expect_cm_event(channel, RDMA_CM_EVENT_ADDR_RESOLVED);
}

TEST(a_thread_waits_on_when_its_channel_is_destroyed)
{
	struct rdma_event_channel *channel = make_channel();
	pthread_t thread = start_waiting(channel);

	sleep_ms(QUIET_MS);
	release(channel);
	expect_still_waiting(thread);
}

/* rping's event thread, when it loses the processor just after its last acknowledgement. */
TEST(a_thread_that_comes_late_to_a_destroyed_channel_waits_too)
{
	struct rdma_event_channel *channel = make_channel(), *successor;

	release(channel);
	successor = make_channel();
	resolving_on(successor);
	expect_still_waiting(start_waiting(channel));
	expect_cm_event(successor, RDMA_CM_EVENT_ADDR_RESOLVED);
}

TEST(the_thread_that_destroyed_a_channel_is_refused)
{
	struct rdma_event_channel *channel = make_channel();
	struct rdma_cm_event *event;

	release(channel);
	expect_errno(rdma_get_cm_event(channel, &event), EBADF);
}

static void expect_bad_channel(size_t index, void *channel)
{
	struct rdma_cm_event *event;

	(void)index;
	expect_errno(rdma_get_cm_event(channel, &event), EBADF);
}

TEST(a_destroyed_nonblocking_channel_holds_no_thread)
{
	struct rdma_event_channel *channel = make_channel();

	set_nonblocking(channel->fd);
	release(channel);
	run_threads(1, expect_bad_channel, channel);
}

TEST(the_memory_of_destroyed_channels_is_used_again)
{
	struct rdma_event_channel *first = make_channel(), *later = NULL;

	release(first);
	for (int i = 0; i < 1000 && later != first; i++)
		release(later = make_channel());
	assert_ptr_equal(later, first);
}
