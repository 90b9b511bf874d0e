/* The harness must notice failures in peers and threads, or tests would pass in vain. */
#include "support/harness.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void fail_in_peer(struct peer *parent, const void *argument)
{
	(void)parent;
	assert_non_null(argument);
}

static void fail_in_thread(size_t index, void *argument)
{
	(void)argument;
	assert_int_equal(index, 0);
}

static void join_a_failing_peer(void)
{
	peer_start(fail_in_peer, NULL);
	peers_join_all();
}

static void listen_to_a_failing_peer(void)
{
	peer_hear(peer_start(fail_in_peer, NULL));
}

static void run_a_failing_thread(void)
{
	run_threads(2, fail_in_thread, NULL);
}

static const struct {
	const char *name;
	void (*body)(void);
} failures[] = {
	{ "joined peer", join_a_failing_peer },
	{ "awaited peer", listen_to_a_failing_peer },
	{ "thread", run_a_failing_thread },
};

TEST_EACH(a_failure_reaches_the_test, failures)
{
	int status = 0;
	pid_t child = fork();

	REQUIRE(child >= 0);
	if (child == 0) {
		int quiet = open("/dev/null", O_WRONLY | O_CLOEXEC);

		dup2(quiet, STDOUT_FILENO);
		dup2(quiet, STDERR_FILENO);
		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0, 0 });
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		row->body();
		_exit(EXIT_SUCCESS);
	}
	REQUIRE(waitpid(child, &status, 0) == child);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}
