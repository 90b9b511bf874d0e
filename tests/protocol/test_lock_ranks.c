/* The check of the order of locks, which only builds with a sanitizer have. */
#include "base/mutex.h"
#include "base/spin.h"
#include "support/harness.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef VB_CHECKS_LOCK_RANKS
static const struct nesting {
	const char *name;
	enum vb_lock_rank outer, inner;
	const char *report;
} nestings[] = {
	{ "in order", VB_RANK_CM, VB_RANK_CQ, NULL },
	{ "inverted", VB_RANK_CQ, VB_RANK_CM, "the CM lock is taken under the CQ lock" },
	{ "of one rank", VB_RANK_CQ, VB_RANK_CQ, "the CQ lock is taken under the CQ lock" },
};

TEST_EACH(only_a_lock_out_of_order_is_reported, nestings)
{
	int output = memfd_create("stderr", 0), status;
	char text[256] = "";
	pid_t child = fork();

	if (!child) {
		struct vb_mutex outer = VB_MUTEX(row->outer);
		struct vb_spinlock inner = VB_SPINLOCK(row->inner);

		setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
		dup2(output, STDERR_FILENO);
		vb_mutex_lock(&outer);
		vb_spin_lock(&inner);
		_exit(0);
	}
	REQUIRE(waitpid(child, &status, 0) == child);
	REQUIRE(pread(output, text, sizeof(text) - 1, 0) >= 0);
	close(output);
	if (row->report)
		REQUIRE(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT &&
			strstr(text, row->report));
	else
		REQUIRE(!status && !*text);
}
#else
TEST(a_rank_takes_no_room_where_it_is_not_checked)
{
	assert_int_equal(sizeof(struct vb_spinlock), sizeof(atomic_bool));
	assert_int_equal(sizeof(struct vb_mutex), sizeof(pthread_mutex_t));
}
#endif
