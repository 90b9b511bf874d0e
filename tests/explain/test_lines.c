/* A line must reach the program's stderr, whatever that is now, and harm nothing else. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/listen.h"

static int real_stderr;

static int restore_stderr(void *unused)
{
	(void)unused;
	return (dup2(real_stderr, STDERR_FILENO) < 0) | close(real_stderr);
}

static struct endpoint *open_and_save_stderr(void)
{
	struct endpoint *endpoint = ENDPOINT();

	REQUIRE((real_stderr = dup(STDERR_FILENO)) >= 0);
	defer(restore_stderr, &real_stderr);
	return endpoint;
}

static void cause_a_line(struct endpoint *endpoint)
{
	assert_int_equal(try_modify(endpoint, IBV_QPS_INIT, IBV_QP_STATE), EINVAL);
}

static off_t size_of_stderr(void)
{
	struct stat status;

	REQUIRE(!fstat(STDERR_FILENO, &status));
	return status.st_size;
}

TEST(a_file_that_takes_the_number_of_a_closed_stderr_is_left_alone)
{
	struct endpoint *endpoint = open_and_save_stderr();

	close(STDERR_FILENO);
	assert_int_equal(memfd_create("journal", 0), STDERR_FILENO);
	REQUIRE(!fcntl(STDERR_FILENO, F_SETFL, O_APPEND));
	cause_a_line(endpoint);
	assert_int_equal(size_of_stderr(), 0);
}

TEST(a_socket_that_takes_the_number_of_a_closed_stderr_is_left_alone)
{
	struct endpoint *endpoint = open_and_save_stderr();
	int ends[2];
	char byte;

	close(STDERR_FILENO);
	REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends));
	assert_int_equal(ends[0], STDERR_FILENO);
	cause_a_line(endpoint);
	assert_int_equal(read(ends[1], &byte, 1), -1);
	close(ends[1]);
}

TEST(a_file_that_freopen_makes_stderr_gets_the_line)
{
	struct endpoint *endpoint = open_and_save_stderr();
	int log = memfd_create("log", 0);
	char path[32];

	snprintf(path, sizeof(path), "/proc/self/fd/%d", log);
	REQUIRE(freopen(path, "w", stderr) && !setvbuf(stderr, NULL, _IONBF, 0));
	close(log);
	cause_a_line(endpoint);
	assert_true(size_of_stderr() > 0);
}

TEST(a_pipe_that_nobody_reads_raises_no_signal)
{
	struct endpoint *endpoint = open_and_save_stderr();
	sigset_t broken, before, pending;
	int ends[2];

	REQUIRE(!pipe(ends) && dup2(ends[1], STDERR_FILENO) >= 0);
	close(ends[0]);
	close(ends[1]);
	/* Blocked, it would stay pending even if the test's runner ignores it. */
	sigemptyset(&broken);
	sigaddset(&broken, SIGPIPE);
	pthread_sigmask(SIG_BLOCK, &broken, &before);
	cause_a_line(endpoint);
	sigpending(&pending);
	assert_false(sigismember(&pending, SIGPIPE));
	pthread_sigmask(SIG_SETMASK, &before, NULL);
}

int main(int argc, char **argv)
{
	return run_suite(argc, argv);
}
