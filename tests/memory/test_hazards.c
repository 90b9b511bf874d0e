/* Pages that the kernel has pinned, or on which a thread waits, do not move: neither in nor out. */
#include "memory/owner.h"

#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#define SIZE (8 * PAGE)

enum {
	SEED = 5
};

/* What the program has under way while its pages are registered or deregistered. */
struct hazard {
	const char *name;
	bool (*is_possible)(void); /* NULL if it always is */
	void (*begin)(uint8_t *pages);
	void (*finish)(uint8_t *pages); /* checks that it had its effect, and ends it */
	bool threaded;
};

static pthread_t thread;
static atomic_int thread_id;
static atomic_bool stop;

static bool is_in_futex(int id)
{
	char path[64], text[32] = "";

	(void)snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", id);

	int fd = open(path, O_RDONLY);

	REQUIRE(fd >= 0 && read(fd, text, sizeof(text) - 1) > 0 && close(fd) == 0);
	return strtol(text, NULL, 10) == SYS_futex;
}

static void start_waiter(void *(*body)(void *), void *argument)
{
	REQUIRE(pthread_create(&thread, NULL, body, argument) == 0);
	WAIT_UNTIL(thread_id && is_in_futex(thread_id));
}

static void join_thread(void)
{
	WAIT_UNTIL(pthread_tryjoin_np(thread, NULL) == 0);
}

static void *wait_on_semaphore(void *semaphore)
{
	thread_id = gettid();
	REQUIRE(sem_wait(semaphore) == 0);
	return NULL;
}

static void begin_semaphore(uint8_t *pages)
{
	REQUIRE(sem_init((void *)(pages + PAGE), 1, 0) == 0);
	start_waiter(wait_on_semaphore, pages + PAGE);
}

static void finish_semaphore(uint8_t *pages)
{
	REQUIRE(sem_post((void *)(pages + PAGE)) == 0);
	join_thread();
}

static void *wait_on_mutex(void *mutex)
{
	thread_id = gettid();
	REQUIRE(pthread_mutex_lock(mutex) == 0 && pthread_mutex_unlock(mutex) == 0);
	return NULL;
}

static void begin_mutex(void *mutex, int robustness, int protocol)
{
	pthread_mutexattr_t attributes;

	pthread_mutexattr_init(&attributes);
	pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attributes, robustness);
	pthread_mutexattr_setprotocol(&attributes, protocol);
	REQUIRE(pthread_mutex_init(mutex, &attributes) == 0 && pthread_mutex_lock(mutex) == 0);
	start_waiter(wait_on_mutex, mutex);
}

static void begin_robust_mutex(uint8_t *pages)
{
	begin_mutex(pages, PTHREAD_MUTEX_ROBUST, PTHREAD_PRIO_NONE);
}

static void begin_inheriting_mutex(uint8_t *pages)
{
	begin_mutex(pages, PTHREAD_MUTEX_STALLED, PTHREAD_PRIO_INHERIT);
}

static void finish_mutex(uint8_t *pages)
{
	REQUIRE(pthread_mutex_unlock((void *)pages) == 0);
	join_thread();
}

static int file;

static int open_direct(void)
{
	return open("/var/tmp", O_TMPFILE | O_RDWR | O_DIRECT, 0600);
}

static bool has_direct_files(void)
{
	int fd = open_direct();

	return fd >= 0 && close(fd) == 0;
}

static void make_direct_file(uint8_t *pages)
{
	file = open_direct();
	fill_pattern(pages, SIZE, SEED);
	REQUIRE(write(file, pages, SIZE) == (ssize_t)SIZE);
	memset(pages, 0, SIZE);
}

static void *keep_reading(void *pages)
{
	while (!stop) {
		memset(pages, 1, SIZE);
		REQUIRE(pread(file, pages, SIZE, 0) == (ssize_t)SIZE);
		expect_pattern(pages, SIZE, SEED);
	}
	return NULL;
}

static void begin_direct_reads(uint8_t *pages)
{
	make_direct_file(pages);
	REQUIRE(pthread_create(&thread, NULL, keep_reading, pages) == 0);
}

static void finish_direct_reads(uint8_t *pages __attribute__((unused)))
{
	stop = true;
	join_thread();
	close(file);
}

static aio_context_t aio;

static bool has_aio(void)
{
	aio_context_t context = 0;

	return has_direct_files() && !syscall(SYS_io_setup, 1L, &context) &&
	       !syscall(SYS_io_destroy, context);
}

static void begin_aio(uint8_t *pages)
{
	make_direct_file(pages);

	struct iocb request = { .aio_fildes = (uint32_t)file,
				.aio_buf = (uintptr_t)pages,
				.aio_nbytes = SIZE };

	REQUIRE(syscall(SYS_io_setup, 1L, &aio) == 0);
	REQUIRE(syscall(SYS_io_submit, aio, 1L, (struct iocb *[]){ &request }) == 1);
	close(file);
}

static void finish_aio(uint8_t *pages)
{
	struct io_event event;

	REQUIRE(syscall(SYS_io_getevents, aio, 1L, 1L, &event, NULL) == 1);
	expect_pattern(pages, SIZE, SEED);
	REQUIRE(syscall(SYS_io_destroy, aio) == 0);
}

static int ring;
static struct io_uring_params layout;

static bool has_io_uring(void)
{
	int fd = (int)syscall(SYS_io_uring_setup, 1L, &(struct io_uring_params){ 0 });

	return fd >= 0 && close(fd) == 0;
}

static void begin_ring(uint8_t *pages __attribute__((unused)))
{
	ring = (int)syscall(SYS_io_uring_setup, 1L, &layout);
	REQUIRE(ring >= 0);
}

static void fix_buffer(uint8_t *pages)
{
	REQUIRE(syscall(SYS_io_uring_register, (long)ring, (long)IORING_REGISTER_BUFFERS,
			&(struct iovec){ pages, SIZE }, 1L) == 0);
}

static void begin_fixed_buffer(uint8_t *pages)
{
	begin_ring(pages);
	fix_buffer(pages);
}

static void *map_ring(off_t part)
{
	void *start = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, ring, part);

	REQUIRE(start != MAP_FAILED);
	return start;
}

static void finish_fixed_buffer(uint8_t *pages)
{
	uint8_t *queue = map_ring(IORING_OFF_SQ_RING), *bytes = heap_memory(SIZE);
	struct io_uring_sqe *entry = map_ring(IORING_OFF_SQES);
	int source = memfd_create("source", 0);

	fill_pattern(bytes, SIZE, SEED);
	REQUIRE(write(source, bytes, SIZE) == (ssize_t)SIZE);
	*entry = (struct io_uring_sqe){ .opcode = IORING_OP_READ_FIXED,
					.fd = source,
					.addr = (uintptr_t)pages,
					.len = (uint32_t)SIZE };
	atomic_store((atomic_uint *)(void *)(queue + layout.sq_off.tail), 1);
	REQUIRE(syscall(SYS_io_uring_enter, (long)ring, 1L, 1L, (long)IORING_ENTER_GETEVENTS, NULL,
			0L) == 1);
	expect_pattern(pages, SIZE, SEED);
	REQUIRE(syscall(SYS_io_uring_register, (long)ring, (long)IORING_UNREGISTER_BUFFERS, NULL,
			0L) == 0);
	REQUIRE(!munmap(queue, PAGE) && !munmap(entry, PAGE) && !close(ring) && !close(source));
}

static void fix_buffer_and_finish(uint8_t *pages)
{
	fix_buffer(pages);
	finish_fixed_buffer(pages);
}

static const struct hazard hazards[] = {
	{ "semaphore", NULL, begin_semaphore, finish_semaphore, true },
	{ "robust_mutex", NULL, begin_robust_mutex, finish_mutex, true },
	{ "inheriting_mutex", NULL, begin_inheriting_mutex, finish_mutex, true },
	{ "direct_read", has_direct_files, begin_direct_reads, finish_direct_reads, true },
	{ "aio", has_aio, begin_aio, finish_aio, false },
	{ "fixed_buffer", has_io_uring, begin_fixed_buffer, finish_fixed_buffer, false },
	{ "unmapped_ring", has_io_uring, begin_ring, fix_buffer_and_finish, false },
};

static void register_during(const void *row)
{
	const struct hazard *hazard = row;
	uint8_t *pages = fresh_pages(SIZE / PAGE);

	hazard->begin(pages);

	struct ibv_mr *mr = enrol(pages, SIZE);

	assert_int_equal(shared_bytes(pages, SIZE), 0);
	hazard->finish(pages);
	expect_reachable(mr, pages, SIZE);
}

static bool another_region_frees(uint8_t *pages)
{
	release(enrol(pages, SIZE));
	return shared_mappings() == 0;
}

static void deregister_during(const void *row)
{
	const struct hazard *hazard = row;
	uint8_t *pages = fresh_pages(SIZE / PAGE);
	struct ibv_mr *mr = enrol(pages, SIZE);

	hazard->begin(pages);
	release(mr);
	assert_int_equal(shared_bytes(pages, SIZE), shares(false) ? SIZE : 0);
	hazard->finish(pages);
	WAIT_UNTIL(another_region_frees(pages));
}

static void run_if_possible(const struct hazard *hazard, void (*body)(const void *row))
{
	if (hazard->is_possible && !hazard->is_possible()) {
		skip();
		return;
	}
	run_owner_as(PLAIN_OWNER, body, hazard);
	run_owner_as(OWNER_ON_OLD_KERNEL, body, hazard);
	if (hazard->threaded)
		run_owner_as(OWNER_WITHOUT_BARRIER, body, hazard);
}

TEST_EACH(pages_in_use_do_not_move_in, hazards)
{
	run_if_possible(row, register_during);
}

TEST_EACH(pages_in_use_do_not_move_out, hazards)
{
	run_if_possible(row, deregister_during);
}

OWNER_TEST(a_waiter_elsewhere_does_not_keep_pages_from_moving)
{
	uint8_t *pages = fresh_pages(SIZE / PAGE), *elsewhere = fresh_pages(2);

	begin_semaphore(elsewhere);

	struct ibv_mr *mr = enrol(pages, SIZE);

	assert_int_equal(shared_bytes(pages, SIZE), shares(true) ? SIZE : 0);
	release(mr);
	assert_int_equal(shared_mappings(), 0);
	finish_semaphore(elsewhere);
}

static void *keep_waiting_on(void *argument)
{
	sem_t *semaphores = argument;

	while (!stop) {
		REQUIRE(sem_wait(&semaphores[0]) == 0 && sem_post(&semaphores[1]) == 0);
		for (uint64_t end = now_us() + random_below(300); now_us() < end;)
			;
	}
	return NULL;
}

static void take_turn(sem_t *semaphores)
{
	REQUIRE(sem_post(&semaphores[0]) == 0);
	WAIT_UNTIL(sem_trywait(&semaphores[1]) == 0);
}

static void race_with_waiter(const void *unused __attribute__((unused)))
{
	sem_t *semaphores = (void *)fresh_pages(1);

	REQUIRE(sem_init(&semaphores[0], 1, 0) == 0 && sem_init(&semaphores[1], 1, 0) == 0);

	struct ibv_mr *mr = enrol(semaphores, PAGE);

	REQUIRE(pthread_create(&thread, NULL, keep_waiting_on, semaphores) == 0);
	for (int round = 0; round < 50; round++) {
		take_turn(semaphores);
		release(mr);
		take_turn(semaphores);
		mr = enrol(semaphores, PAGE);
	}
	stop = true;
	REQUIRE(sem_post(&semaphores[0]) == 0);
	join_thread();
}

TEST(a_waiter_that_arrives_during_a_move_is_woken)
{
	if (has_full_barrier())
		run_owner_as(PLAIN_OWNER, race_with_waiter, NULL);
	run_owner_as(OWNER_WITHOUT_BARRIER, race_with_waiter, NULL);
}
