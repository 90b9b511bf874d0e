#include "memory/kinds.h"

#include <pthread.h>
#include <sys/shm.h>

#define SIZE (KIND_PAGES * PAGE)

enum {
	LARGEST_PAGE = 65536,
	ROOM = (KIND_PAGES + 1) * LARGEST_PAGE,
	HUGE_PAGE = 2 << 20,
};

typedef void use_pages(uint8_t *pages);

static uint8_t *aligned(uint8_t *bytes, size_t alignment)
{
	return bytes + -(uintptr_t)bytes % alignment;
}

static void lend_heap(use_pages *use)
{
	uint8_t *pages = aligned_alloc(PAGE, SIZE);

	REQUIRE(pages);
	use(pages);
	free(pages);
}

static void lend_mapping(use_pages *use)
{
	use(fresh_pages(KIND_PAGES));
}

static void lend_huge_pages(use_pages *use)
{
	uint8_t *pages = aligned(fresh_pages(2 * (size_t)HUGE_PAGE / PAGE), HUGE_PAGE);

	/* A kernel without them leaves ordinary pages. */
	REQUIRE(madvise(pages, HUGE_PAGE, MADV_HUGEPAGE) == 0 || errno == EINVAL);
	use(pages);
}

static void lend_static(use_pages *use)
{
	static uint8_t zeroed[2 * ROOM];

	/* The first page of .bss is part of the file. */
	use(aligned(zeroed + ROOM, PAGE));
}

static void lend_initialised_static(use_pages *use)
{
	static uint8_t initialised[ROOM] = { 1 };

	use(aligned(initialised, PAGE));
}

static void lend_stack(use_pages *use)
{
	uint8_t local[ROOM];

	use(aligned(local, PAGE));
}

struct loan {
	uint8_t *pages;
	pthread_barrier_t barrier;
};

static void *hold_stack(void *argument)
{
	struct loan *loan = argument;
	uint8_t local[ROOM];

	loan->pages = aligned(local, PAGE);
	pthread_barrier_wait(&loan->barrier);
	pthread_barrier_wait(&loan->barrier);
	loan->pages = NULL;
	return NULL;
}

static void lend_thread_stack(use_pages *use)
{
	struct loan loan;
	pthread_t thread;

	pthread_barrier_init(&loan.barrier, NULL, 2);
	REQUIRE(pthread_create(&thread, NULL, hold_stack, &loan) == 0);
	pthread_barrier_wait(&loan.barrier);
	use(loan.pages);
	pthread_barrier_wait(&loan.barrier);
	pthread_join(thread, NULL);
}

static void lend_file(use_pages *use, int sharing)
{
	int fd = memfd_create("file", 0);

	REQUIRE(fd >= 0 && ftruncate(fd, (off_t)SIZE) == 0);

	uint8_t *pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, sharing, fd, 0);

	REQUIRE(pages != MAP_FAILED && close(fd) == 0);
	use(pages);
}

static void lend_private_file(use_pages *use)
{
	lend_file(use, MAP_PRIVATE);
}

static void lend_shared_file(use_pages *use)
{
	lend_file(use, MAP_SHARED);
}

static void lend_shared_anonymous(use_pages *use)
{
	use(map_memory(SIZE, MAP_SHARED));
}

static void lend_segment(use_pages *use)
{
	int id = shmget(IPC_PRIVATE, SIZE, 0600);
	uint8_t *pages = shmat(id, NULL, 0);

	REQUIRE(shmctl(id, IPC_RMID, NULL) == 0);
	use(pages);
	REQUIRE(shmdt(pages) == 0);
}

const struct kind kinds[KIND_COUNT] = {
	{ "heap", lend_heap, .shareable = true },
	{ "mmap", lend_mapping, .shareable = true, .own_mapping = true },
	{ "huge_pages", lend_huge_pages, .shareable = true, .own_mapping = true },
	{ "static", lend_static, .shareable = true },
	{ "initialised_static", lend_initialised_static, .shareable = false },
	{ "stack", lend_stack, .shareable = false },
	{ "thread_stack", lend_thread_stack, .shareable = false },
	{ "private_file", lend_private_file, .own_mapping = true },
	{ "shared_file", lend_shared_file, .own_mapping = true },
	{ "shared_anonymous", lend_shared_anonymous, .shareable = false },
	{ "sysv", lend_segment, .shareable = false },
	{ "read_only", lend_mapping, .own_mapping = true, .read_only = true },
};
