/* Processes that change their user or their root directory, or are not dumpable. */
#include "host/habits.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static void become_undumpable(void)
{
	REQUIRE(!prctl(PR_SET_DUMPABLE, 0));
}

/* It has no /proc and no /dev/shm, and is on every system. */
static void change_root(void)
{
	REQUIRE(!chroot("/usr/share") && !chdir("/"));
}

static void jail(void)
{
	change_root();
	become_nobody();
}

static const struct change {
	const char *name;
	void (*make)(void);
	bool needs_root, comes_first;
} changes[] = {
	{ "not dumpable, before opening", become_undumpable, false, true },
	{ "not dumpable, after opening", become_undumpable, false, false },
	{ "setuid, before opening", become_nobody, true, true },
	{ "setuid, after opening", become_nobody, true, false },
	{ "chroot, before opening", change_root, true, true },
	{ "chroot, after opening", change_root, true, false },
	{ "both, before opening", jail, true, true },
	{ "both, after opening", jail, true, false },
};

static void trade_both_ways(struct peer *peer, bool goes_first)
{
	static const int sharings[] = { MAP_PRIVATE, MAP_SHARED };

	for (size_t i = 0; i < COUNT_OF(sharings); i++) {
		struct endpoint *endpoint = endpoint_with(sharings[i]);

		connect_peer(endpoint, peer);
		(goes_first ? request_everything : answer_everything)(endpoint, peer);
		(goes_first ? answer_everything : request_everything)(endpoint, peer);
	}
}

static void use_device_in_child(struct peer *parent, const void *argument)
{
	(void)argument;
	trade_both_ways(parent, true);
}

static void change_and_trade(struct peer *parent, const void *argument)
{
	const struct change *change = argument;

	if (!change->comes_first)
		endpoint_with(MAP_PRIVATE);
	change->make();
	trade_both_ways(parent, true);
	assert_int_equal(release_all(), 0);
	/* It has left the fabric now, and both it and its children find the way back. */
	trade_both_ways(parent, true);
	trade_both_ways(peer_start(use_device_in_child, NULL), false);
}

TEST_EACH(a_process_that_changes_stays_in_its_fabric, changes)
{
	if (row->needs_root)
		skip_unless_root();

	struct peer *changed = peer_start(change_and_trade, row);

	trade_both_ways(changed, false);
	trade_both_ways(changed, false);
}

static void drop_root_between_uses(struct peer *parent, const void *argument)
{
	(void)argument;
	use_device();
	become_nobody();
	use_device();
	peer_sync(parent);
	trade_both_ways(parent, true);
}

TEST(a_fabric_that_nobody_uses_waits_for_a_process_that_dropped_root)
{
	skip_unless_root();

	struct peer *dropped = peer_start(drop_root_between_uses, NULL);

	peer_sync(dropped);
	use_device();
	trade_both_ways(dropped, false);
}

static int count_others_memories(void)
{
	char own[48];

	(void)snprintf(own, sizeof(own), "/proc/%d/task/%d/mem", getpid(), getpid());
	return count_in_proc("fd", "/mem") - count_in_proc("fd", "/memfd:") -
	       count_in_proc("fd", own);
}

static void drop_root_while_connected(struct peer *parent, const void *argument)
{
	(void)argument;
	trade_both_ways(parent, true);
	assert_int_equal(count_others_memories(), 1);
	become_nobody();
	REQUIRE(!prctl(PR_SET_DUMPABLE, 1));
	assert_int_equal(count_others_memories(), 0);
	trade_both_ways(parent, true);
	assert_int_equal(count_others_memories(), 0);
	assert_int_equal(release_all(), 0);
	trade_both_ways(parent, true);
	assert_int_equal(count_others_memories(), 0);
	peer_sync(parent);
}

TEST(another_user_never_holds_a_descriptor_of_all_our_memory)
{
	skip_unless_root();

	struct peer *dropped = peer_start(drop_root_while_connected, NULL);

	for (int i = 0; i < 3; i++)
		trade_both_ways(dropped, false);
	peer_sync(dropped);
}

static void be_an_undumpable_target(struct peer *parent, const void *argument)
{
	(void)argument;
	become_undumpable();

	struct endpoint *endpoint = endpoint_with(MAP_SHARED);

	connect_peer(endpoint, parent);
	peer_sync(parent);
	expect_pattern(endpoint->buffer, LONG_MESSAGE, 5);
}

TEST(a_write_that_needs_its_stopped_target_finishes_when_that_goes_on)
{
	struct peer *target = peer_start(be_an_undumpable_target, NULL);
	struct endpoint *endpoint = endpoint_with(MAP_PRIVATE);

	connect_peer(endpoint, target);
	fill_pattern(endpoint->buffer, LONG_MESSAGE, 5);
	peer_stop(target);
	post_op(endpoint, IBV_WR_RDMA_WRITE, LONG_MESSAGE);
	peer_continue(target);
	expect_send(endpoint, IBV_WC_SUCCESS);
	peer_sync(target);
}
