/*
 * Each kind of memory, crossed with each thing that a program may do to it. The judge is the
 * kernel: what the program observes must equal what it observes in the same memory, unregistered.
 */
#include "memory/kinds.h"
#include "memory/scribbler.h"

#include <sys/wait.h>

/* Actions take the first half. Another thread may be writing to the second. */
#define HALF (KIND_PAGES / 2 * PAGE)

enum {
	EDGE = 104, /* the region starts and ends within a page */
	SEED = 7,
};

enum moment {
	NEVER_REGISTERED,
	WHILE_REGISTERED,
	WHILE_REGISTERED_TWICE,
	AFTER_DEREGISTRATION,
};

struct action {
	const char *name;
	void (*act)(uint8_t *pages);
	bool needs_own_mapping; /* and leaves the pages out of the region's reach */
};

static const struct kind *kind;
static const struct action *action;
static enum moment moment;
static bool threaded;
static uint64_t observed;

static void observe(uint64_t value)
{
	observed = (observed ^ value) * UINT64_C(0x100000001b3) + 1;
}

static void observe_call(long result)
{
	observe(result < 0 ? (uint64_t)errno : 0);
}

static void observe_bytes(const uint8_t *bytes, size_t length)
{
	for (size_t at = 0; at < length; at += 61)
		observe(bytes[at]);
}

static int protection(void)
{
	return kind->read_only ? PROT_READ : PROT_READ | PROT_WRITE;
}

static void overwrite(uint8_t *pages, size_t length, uint8_t byte)
{
	if (!kind->read_only)
		memset(pages, byte, length);
}

static void wait_for(pid_t child)
{
	int status;

	REQUIRE(child > 0 && waitpid(child, &status, 0) == child);
	observe((uint64_t)status);
}

/* The parent writes first, then the child looks and writes. */
static void fork_and_write(uint8_t *pages)
{
	uint64_t *childs_view = shared_memory(sizeof(*childs_view));
	int gate[2];
	char go = 0;

	REQUIRE(pipe(gate) == 0);

	pid_t child = fork();

	if (!child) {
		observe_call(read(gate[0], &go, 1));
		observe_bytes(pages, HALF);
		*childs_view = observed;
		overwrite(pages, HALF, 0xc1);
		_exit(0);
	}
	overwrite(pages, HALF / 2, 0xa1);
	REQUIRE(write(gate[1], &go, 1) == 1);
	wait_for(child);
	observe(*childs_view);
	close(gate[0]);
	close(gate[1]);
}

static void fork_without_pages(uint8_t *pages)
{
	observe_call(madvise(pages + PAGE, 2 * PAGE, MADV_DONTFORK));

	pid_t child = fork();

	if (!child)
		_exit((msync(pages + PAGE, PAGE, MS_ASYNC) ? 0 : 1) | (pages[4 * PAGE] & 0xfe));
	wait_for(child);
	observe_call(madvise(pages + PAGE, 2 * PAGE, MADV_DOFORK));
}

static void discard(uint8_t *pages)
{
	observe_call(madvise(pages, HALF - 2 * PAGE, MADV_DONTNEED));
}

static void free_lazily(uint8_t *pages)
{
	observe_call(madvise(pages + PAGE, 2 * PAGE, MADV_FREE));
	/* Until they are written again, their bytes are anybody's guess. */
	REQUIRE(mprotect(pages, HALF, PROT_READ | PROT_WRITE) == 0);
	memset(pages + PAGE, 0xf1, 2 * PAGE);
	REQUIRE(mprotect(pages, HALF, protection()) == 0);
}

static void remove_backing(uint8_t *pages)
{
	observe_call(madvise(pages + PAGE, 2 * PAGE, MADV_REMOVE));
}

static void read_into(uint8_t *pages)
{
	int fd = memfd_create("source", 0);

	REQUIRE(pwrite(fd, "bytes", 5, (off_t)(2 * PAGE)) == 5);
	observe_call(read(fd, pages + PAGE / 2, 3 * PAGE));
	close(fd);
}

static void protect(uint8_t *pages)
{
	observe_call(mprotect(pages, HALF, PROT_READ));
	read_into(pages);
	fork_without_pages(pages);
	observe_call(mprotect(pages, HALF, protection()));
}

static void map_zeros_at(uint8_t *pages, size_t length)
{
	REQUIRE(mmap(pages, length, protection(), MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
		pages);
}

static void map_over(uint8_t *pages)
{
	map_zeros_at(pages + PAGE, 3 * PAGE);
	overwrite(pages + PAGE, PAGE, 0x0e);
}

static void unmap_and_reuse(uint8_t *pages)
{
	observe_call(munmap(pages + PAGE, 3 * PAGE));
	observe_call(msync(pages + PAGE, PAGE, MS_ASYNC));
	map_over(pages);
}

static void grow_elsewhere(uint8_t *pages)
{
	observe_call(mremap(pages, HALF, 2 * HALF, 0) == MAP_FAILED ? -1 : 0);

	uint8_t *moved = mremap(pages, HALF, HALF + PAGE, MREMAP_MAYMOVE);

	REQUIRE(moved != MAP_FAILED && moved != pages);
	map_zeros_at(pages, HALF);
	/* In a file, the growth would be the page that the other thread writes to. */
	observe_bytes(moved, kind->shareable ? HALF + PAGE : HALF);
	fork_and_write(moved);
	discard(moved);
	observe_bytes(moved, HALF);
}

static const struct action actions[] = {
	{ "fork", fork_and_write, false },	  { "dontfork", fork_without_pages, false },
	{ "dontneed", discard, false },		  { "madv_free", free_lazily, false },
	{ "madv_remove", remove_backing, false }, { "read", read_into, false },
	{ "mprotect", protect, false },		  { "mmap_fixed", map_over, true },
	{ "munmap", unmap_and_reuse, true },	  { "mremap", grow_elsewhere, true },
};

static struct ibv_mr *register_pages(uint8_t *start, size_t length)
{
	return make_mr(owner->pd, start, length,
		       kind->read_only ? IBV_ACCESS_REMOTE_READ : FULL_ACCESS);
}

static void act_while_registered(uint8_t *pages, struct ibv_mr *mr)
{
	struct ibv_mr *second =
		moment == WHILE_REGISTERED_TWICE ? register_pages(pages + PAGE, 3 * PAGE) : NULL;
	uint8_t *saved = heap_memory(HALF);

	action->act(pages);
	if (!action->needs_own_mapping && !kind->read_only) {
		memcpy(saved, pages, HALF);
		expect_reachable(mr, pages + EDGE, HALF - EDGE);
		memcpy(pages, saved, HALF);
	}
	release(saved);
	release(mr);
	if (second)
		release(second);
}

static void act_on(uint8_t *pages)
{
	bool scribbling = threaded && !kind->read_only;
	struct scribbler scribbler;
	struct ibv_mr *mr = NULL;

	fill_pattern(pages, HALF, SEED);
	REQUIRE(mprotect(pages, 2 * HALF, protection()) == 0);
	if (scribbling)
		scribbler_start(&scribbler, pages + HALF, KIND_PAGES / 2);
	if (moment != NEVER_REGISTERED)
		mr = register_pages(pages + EDGE, 2 * (HALF - EDGE));
	if (moment == AFTER_DEREGISTRATION)
		release(mr);
	if (moment == WHILE_REGISTERED || moment == WHILE_REGISTERED_TWICE)
		act_while_registered(pages, mr);
	else
		action->act(pages);
	if (scribbling)
		scribbler_stop(&scribbler);
	observe_bytes(pages, HALF);
	assert_int_equal(shared_mappings(), 0);
}

static uint64_t observation_at(enum moment when)
{
	moment = when;
	observed = 0;
	kind->lend(act_on);
	return observed;
}

static void compare_moments(const void *unused)
{
	(void)unused;

	uint64_t expected = observation_at(NEVER_REGISTERED);

	for (enum moment when = WHILE_REGISTERED; when <= AFTER_DEREGISTRATION; when++) {
		if (observation_at(when) != expected)
			FAIL("%s on %s memory shows at moment %d", action->name, kind->name, when);
	}
}

static void cross(const struct action *row, bool with_thread, enum owner_setting setting,
		  size_t kind_count)
{
	action = row;
	threaded = with_thread;
	for (kind = kinds; kind < kinds + kind_count; kind++) {
		note_case("%s memory", kind->name);
		if (kind->own_mapping || !action->needs_own_mapping)
			run_owner_as(setting, compare_moments, NULL);
	}
}

TEST_EACH(registering_is_invisible, actions)
{
	cross(row, false, PLAIN_OWNER, KIND_COUNT);
}

TEST_EACH(registering_is_invisible_beside_a_writer, actions)
{
	cross(row, true, PLAIN_OWNER, KIND_COUNT);
}

TEST_EACH(registering_is_invisible_on_an_old_kernel, actions)
{
	cross(row, false, OWNER_ON_OLD_KERNEL, 2);
}
