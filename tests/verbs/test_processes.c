/* Living inside someone else's process: forks, signals and idleness. */
#include "verbs/pair.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static void receive_one(struct peer *parent, const void *context)
{
	struct endpoint *b = ENDPOINT(.context = (struct ibv_context *)context);

	connect_peer(b, parent);
	post_receive(b, 9000);
	expect_receive(b, IBV_WC_SUCCESS);
	expect_pattern(b->buffer, 9000, 1);
	peer_linger(parent);
}

static void send_one(struct peer *receiver)
{
	struct endpoint *a = ENDPOINT();

	connect_peer(a, receiver);
	fill_pattern(a->buffer, 9000, 1);
	post_op(a, IBV_WR_SEND, 9000);
	expect_send(a, IBV_WC_SUCCESS);
	peer_join(receiver);
}

TEST(a_forked_child_opens_the_device_beside_its_parent)
{
	struct pair pair = PAIR();

	send_one(peer_start(receive_one, NULL));
	expect_delivery(pair.a, pair.b);
}

TEST(a_forked_child_makes_objects_on_an_inherited_context)
{
	struct pair pair = PAIR();

	send_one(peer_start(receive_one, pair.a->context));
	expect_delivery(pair.a, pair.b);
}

static void time_out(struct peer *parent, const void *argument)
{
	struct pair pair = UNCONNECTED_PAIR();

	(void)parent;
	(void)argument;
	give_up_quickly(pair.a);
	connect_to(pair.a, endpoint_address(pair.b));
	post_op(pair.a, IBV_WR_SEND, 8);
	expect_send(pair.a, IBV_WC_RETRY_EXC_ERR);
}

TEST(a_forked_child_has_timers_of_its_own_and_none_of_its_parents)
{
	struct pair pair = PAIR();

	post_op(pair.a, IBV_WR_SEND, 8);

	struct peer *child = peer_start(time_out, NULL);

	post_receive(pair.b, 8);
	post_receive(pair.b, 8);
	peer_join(child);
	finish(pair, IBV_WR_SEND);
	expect_no_completion(pair.b->recv_cq);
}

static void run_exit_handlers(struct peer *parent, const void *argument)
{
	(void)parent;
	(void)argument;
	exit(EXIT_SUCCESS);
}

TEST(a_childs_exit_leaves_the_parents_objects_alone)
{
	struct pair pair = PAIR();

	peer_join(peer_start(run_exit_handlers, NULL));
	expect_delivery(pair.a, pair.b);
	send_one(peer_start(receive_one, NULL));
}

TEST(forking_needs_no_preparation)
{
	assert_int_equal(ibv_fork_init(), 0);
	assert_int_equal(ibv_is_fork_initialized(), IBV_FORK_UNNEEDED);
}

/* A thread that did not block the signal would take it, and the process would die. */
static void block_a_signal_late(struct peer *parent, const void *argument)
{
	struct pair pair = PAIR();
	sigset_t set;

	(void)parent;
	(void)argument;
	expect_delivery(pair.a, pair.b);
	sigemptyset(&set);
	sigaddset(&set, SIGUSR2);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	REQUIRE(kill(getpid(), SIGUSR2) == 0);
	sleep_ms(QUIET_MS);
	assert_int_equal(sigwaitinfo(&set, NULL), SIGUSR2);
}

TEST(the_librarys_threads_take_no_signal)
{
	peer_join(peer_start(block_a_signal_late, NULL));
}

static uint64_t context_switches_in(const char *status_path)
{
	FILE *status = fopen(status_path, "re");
	uint64_t count = 0;
	char line[256];

	REQUIRE(status);
	while (fgets(line, sizeof(line), status))
		if (strstr(line, "ctxt_switches:"))
			count += strtoull(strchr(line, ':') + 1, NULL, 10);
	(void)fclose(status);
	return count;
}

/* A number that grows whenever any thread of the process runs. */
static uint64_t activity_of(pid_t pid)
{
	struct timespec used;
	clockid_t clock;
	char pattern[64];
	glob_t threads;

	REQUIRE(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0);

	uint64_t activity = (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec;

	(void)snprintf(pattern, sizeof(pattern), "/proc/%d/task/*/status", pid);
	REQUIRE(glob(pattern, 0, NULL, &threads) == 0);
	for (size_t i = 0; i < threads.gl_pathc; i++)
		activity += context_switches_in(threads.gl_pathv[i]);
	globfree(&threads);
	return activity;
}

static bool stays_asleep(pid_t pid)
{
	uint64_t before = activity_of(pid);

	for (int i = 0; i < 30; i++) {
		sleep_ms(10);
		if (activity_of(pid) != before)
			return false;
	}
	return true;
}

static void work_then_idle(struct peer *parent, const void *argument)
{
	struct endpoint *a = ENDPOINT(.channel = true);

	(void)argument;
	connect_peer(a, parent);
	post_op(a, IBV_WR_SEND, 8);
	peer_sync(parent);
	expect_send(a, IBV_WC_SUCCESS);
	post_receive(a, 8);
	assert_int_equal(ibv_req_notify_cq(a->recv_cq, 0), 0);
	peer_sync(parent);
	peer_linger(parent);
}

TEST(an_idle_process_with_a_connected_qp_never_runs)
{
	struct peer *peer = peer_start(work_then_idle, NULL);
	struct endpoint *b = ENDPOINT();

	connect_peer(b, peer);
	peer_sync(peer);
	post_receive(b, 8);
	peer_sync(peer);
	WAIT_UNTIL(stays_asleep(peer_pid(peer)));
}
