/* Deregistered pages take no memory and show nothing, even where they cannot move out at once. */
#include "memory/owner.h"
#include "memory/scribbler.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define SIZE (COUNT * PAGE)

enum {
	COUNT = 1100, /* more than one step of a move */
	SEED = 3,
};

static void expect_private_in_child(uint8_t *pages)
{
	int status;

	fill_pattern(pages, SIZE, SEED);

	uint8_t last = pages[SIZE - 1];
	pid_t child = fork();

	if (!child) {
		bool same = pages[SIZE - 1] == last;

		memset(pages, 0xc1, SIZE);
		_exit(!same);
	}
	REQUIRE(waitpid(child, &status, 0) == child && status == 0);
	expect_pattern(pages, SIZE, SEED);
}

static void deregister_beside_thread(const void *unused __attribute__((unused)))
{
	uint8_t *pages = fresh_pages(COUNT);
	struct ibv_mr *mr = enrol(pages, SIZE);
	struct scribbler scribbler;

	scribbler_start(&scribbler, pages, 4);
	release(mr);
	scribbler_stop(&scribbler);
	assert_int_equal(shared_mappings(), 0);
	if (has_full_barrier())
		assert_int_equal(pool_mappings(), 0);
	memset(pages, 1, SIZE);
	assert_int_equal(pooled_bytes(), 0);
	REQUIRE(madvise(pages, SIZE, MADV_DONTNEED) == 0);
	expect_filled(pages, SIZE, 0);
	memset(pages, 2, SIZE);
	assert_int_equal(pooled_bytes(), 0);
}

TEST(pages_deregistered_beside_a_thread_leave_the_pool_for_good)
{
	run_owner_as(PLAIN_OWNER, deregister_beside_thread, NULL);
	run_owner_as(OWNER_WITHOUT_BARRIER, deregister_beside_thread, NULL);
}

/* Nothing moves at the descriptor limit. */
static uint8_t *make_leftover(void)
{
	uint8_t *pages = fresh_pages(COUNT);
	struct ibv_mr *mr = enrol(pages, SIZE);
	struct rlimit limit;

	memset(pages, 1, SIZE);
	REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
	REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }) == 0);
	release(mr);
	expect_private_in_child(pages);
	REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
	assert_int_equal(pooled_bytes(), shares(false) ? SIZE : 0);
	return pages;
}

OWNER_TEST(leftovers_behave_as_private_memory)
{
	uint8_t *pages = make_leftover();

	expect_private_in_child(pages);
	REQUIRE(madvise(pages, SIZE, MADV_DONTNEED) == 0);
	assert_int_equal(pooled_bytes(), 0);
	expect_filled(pages, SIZE, 0);
	fill_pattern(pages, SIZE, SEED);
	pages = mremap(pages, SIZE, 2 * SIZE, MREMAP_MAYMOVE);
	REQUIRE(pages != MAP_FAILED);
	expect_pattern(pages, SIZE, SEED);
	expect_filled(pages + SIZE, SIZE, 0);
	REQUIRE(munmap(pages, 2 * SIZE) == 0);
	assert_int_equal(pooled_bytes(), 0);
}

OWNER_TEST(leftovers_are_freed_when_libc_unmaps_them)
{
	REQUIRE(syscall(SYS_munmap, make_leftover(), SIZE) == 0);
	WAIT_UNTIL(pooled_bytes() == 0);
}

static void cycle(uint8_t *pages, bool shared)
{
	struct ibv_mr *mr = enrol(pages, SIZE);

	assert_int_equal(shared_bytes(pages, SIZE), shared ? SIZE : 0);
	expect_private_in_child(pages);
	release(mr);
	assert_int_equal(shared_mappings(), 0);
	expect_pattern(pages, SIZE, SEED);
}

OWNER_TEST(pages_move_in_a_process_that_is_not_dumpable)
{
	REQUIRE(prctl(PR_SET_DUMPABLE, 0) == 0);
	cycle(fresh_pages(COUNT), shares(false));
}

OWNER_TEST(pages_that_were_locked_while_shared_stay_locked)
{
	uint8_t *pages = fresh_pages(1);
	struct ibv_mr *mr = enrol(pages, PAGE);

	*pages = 1;
	REQUIRE(syscall(SYS_mlock, pages, PAGE) == 0);
	release(mr);
	assert_int_equal(shared_mappings(), 0);
	assert_int_equal(madvise(pages, PAGE, MADV_DONTNEED), -1);
	assert_int_equal(*pages, 1);
}

static void fork_without_proc(const void *unused __attribute__((unused)))
{
	uint8_t *pages = fresh_pages(COUNT);
	int root = open("/", O_PATH);

	REQUIRE(chroot("/dev") == 0);

	struct ibv_mr *mr = enrol(pages, SIZE);

	/* Only shared memory has a backing to remove, and the shim would hide that. */
	assert_int_equal(syscall(SYS_madvise, pages, PAGE, (long)MADV_REMOVE) == 0, shares(false));
	expect_private_in_child(pages);
	release(mr);
	REQUIRE(fchdir(root) == 0 && chroot(".") == 0);
	assert_int_equal(pool_mappings(), 0);
	expect_pattern(pages, SIZE, SEED);
}

TEST(pages_move_and_fork_without_proc)
{
	/* Its user namespace allows chroot(). */
	run_owner_as(OWNER_IN_PID_NAMESPACE, fork_without_proc, NULL);
}

static void *outlive_main(void *main_thread)
{
	REQUIRE(pthread_join(*(pthread_t *)main_thread, NULL) == 0);
	WAIT_UNTIL(access("/proc/self/exe", F_OK) != 0);
	cycle(fresh_pages(COUNT), shares(false));
	finish_owner();
	_exit(0);
}

static void end_main_thread(const void *unused __attribute__((unused)))
{
	static pthread_t main_thread;
	pthread_t thread;

	main_thread = pthread_self();
	REQUIRE(pthread_create(&thread, NULL, outlive_main, &main_thread) == 0);
	pthread_exit(NULL);
}

TEST(pages_move_after_the_main_thread_has_ended)
{
	run_owner_as(PLAIN_OWNER, end_main_thread, NULL);
	run_owner_as(OWNER_ON_OLD_KERNEL, end_main_thread, NULL);
}

/* The rest open a device of their own, so that they can close the process's last. */

struct opening {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
};

static struct opening open_and_register(uint8_t *pages)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct opening opening = { .context = ibv_open_device(devices[0]) };

	ibv_free_device_list(devices);
	REQUIRE(opening.context && (opening.pd = ibv_alloc_pd(opening.context)));
	REQUIRE((opening.mr = ibv_reg_mr(opening.pd, pages, SIZE, FULL_ACCESS)));
	return opening;
}

static void close_all(struct opening opening)
{
	REQUIRE(!ibv_dereg_mr(opening.mr) && !ibv_dealloc_pd(opening.pd));
	REQUIRE(!ibv_close_device(opening.context));
}

static void close_with_leftovers(struct peer *parent __attribute__((unused)),
				 const void *unused __attribute__((unused)))
{
	uint8_t *pages = fresh_pages(COUNT);
	struct opening opening = open_and_register(pages);
	struct rlimit limit;

	REQUIRE(getrlimit(RLIMIT_NOFILE, &limit) == 0);
	REQUIRE(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 0, limit.rlim_max }) == 0);
	close_all(opening);
	expect_private_in_child(pages);
	REQUIRE(setrlimit(RLIMIT_NOFILE, &limit) == 0);
	assert_int_equal(shared_bytes(pages, SIZE), shares(false) ? SIZE : 0);
	assert_int_equal(count_pools(&(size_t){ 0 }), 0);
	expect_private_in_child(pages);
	REQUIRE(madvise(pages, PAGE, MADV_DONTNEED) == 0);
	expect_filled(pages, PAGE, 0);
	fill_pattern(pages, SIZE, SEED);

	opening = open_and_register(pages);
	assert_int_equal(pooled_bytes(), shares(false) ? SIZE : 0);
	close_all(opening);
	assert_int_equal(pool_mappings(), 0);
	expect_pattern(pages, SIZE, SEED);
}

TEST(leftovers_need_no_open_device)
{
	peer_join(peer_start(close_with_leftovers, NULL));
}

static void close_with_remnants(struct peer *parent __attribute__((unused)),
				const void *unused __attribute__((unused)))
{
	uint8_t *pages = fresh_pages(COUNT);
	struct opening opening = open_and_register(pages);
	struct scribbler scribbler;

	refuse_barriers();
	fill_pattern(pages, SIZE, SEED);
	scribbler_start(&scribbler, fresh_pages(1), 1);
	REQUIRE(ibv_dereg_mr(opening.mr) == 0);
	scribbler_stop(&scribbler);
	REQUIRE(!ibv_dealloc_pd(opening.pd) && !ibv_close_device(opening.context));
	assert_int_equal(pool_mappings(), 0);
	expect_pattern(pages, SIZE, SEED);
}

TEST(closing_the_last_device_makes_remnants_anonymous)
{
	peer_join(peer_start(close_with_remnants, NULL));
}
