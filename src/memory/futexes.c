/* Finds the threads that wait on a futex in given pages, from /proc/self/task. */
#include "memory/futexes.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "memory/proc.h"

/* A thread that has run for this long is past the few instructions that queue a waiter. */
#define ENOUGH_RUNNING (50 * VB_MICROSECOND)
#define TIMEOUT (250 * VB_MILLISECOND)

/* Older headers lack these calls, which have the same numbers on every architecture. */
enum {
	CALL_FUTEX_WAITV = 449,
	CALL_FUTEX_WAIT = 455,
};

struct search {
	struct vb_range range;
	bool (*test)(uint64_t address, const void *argument);
	const void *argument;
	uint64_t deadline;
	size_t running_count;
	struct running {
		int thread;
		uint64_t since; /* on its own CPU clock */
	} running[64];
};

enum verdict {
	CLEAR,
	RUNNING,
	FAILED,
};

/* 0 if the thread has ended. The clock's number is the one that pthread_getcpuclockid() gives. */
static uint64_t cpu_time_of(int thread)
{
	struct timespec time = { 0 };

	clock_gettime((clockid_t)(~(unsigned)thread << 3 | 6), &time);
	return (uint64_t)time.tv_sec * VB_SECOND + (uint64_t)time.tv_nsec;
}

static bool passes(const struct search *search, uint64_t address)
{
	return !vb_range_has(search->range, address) || search->test(address, search->argument);
}

static bool call_passes(const struct search *search, long call, const uint64_t *arguments)
{
	switch (call) {
	case SYS_futex:
	case SYS_restart_syscall: /* A timed wait goes on as this, with the same arguments. */
		if (arguments[1] & FUTEX_PRIVATE_FLAG)
			return true;
		if (((int)arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAIT_REQUEUE_PI &&
		    !passes(search, arguments[4]))
			return false;
		return passes(search, arguments[0]);
	case CALL_FUTEX_WAIT:
		return (arguments[3] & FUTEX_PRIVATE_FLAG) || passes(search, arguments[0]);
	case CALL_FUTEX_WAITV:
		return false;
	default:
		return true;
	}
}

/* The file says "running", or gives the number and arguments of the call that the thread is in. */
static enum verdict examine(const struct search *search, int thread)
{
	char path[48], text[256], *at;
	uint64_t arguments[5];

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", thread);
	if (!vb_proc_read(path, text, sizeof(text)))
		return errno == ENOENT || errno == ESRCH ? CLEAR : FAILED;
	if (text[0] == 'r')
		return RUNNING;

	long call = strtol(text, &at, 10);

	for (size_t i = 0; i < VB_COUNT(arguments); i++)
		arguments[i] = strtoull(at, &at, 16);
	return call_passes(search, call, arguments) ? CLEAR : FAILED;
}

/* A thread that is ready to run may have been preempted on its way into the futex's queue. */
static bool await_running(struct search *search)
{
	while (search->running_count) {
		const struct running *last = &search->running[search->running_count - 1];
		bool has_run = cpu_time_of(last->thread) >= last->since + ENOUGH_RUNNING;
		enum verdict verdict = examine(search, last->thread);
		struct timespec pause = vb_timespec(ENOUGH_RUNNING);

		if (verdict == FAILED)
			return false;
		if (verdict == CLEAR || has_run)
			search->running_count--;
		else if (vb_now() > search->deadline)
			return false;
		else
			nanosleep(&pause, NULL);
	}
	return true;
}

static bool thread_passes(int thread, void *argument)
{
	struct search *search = argument;
	enum verdict verdict = examine(search, thread);

	if (verdict != RUNNING)
		return verdict == CLEAR;
	search->running[search->running_count++] = (struct running){ thread, cpu_time_of(thread) };
	return search->running_count < VB_COUNT(search->running) || await_running(search);
}

bool vb_futexes_all(struct vb_range range, bool (*test)(uint64_t address, const void *argument),
		    const void *argument)
{
	struct search search = {
		.range = range, .test = test, .argument = argument, .deadline = vb_now() + TIMEOUT
	};

	return vb_proc_all("/proc/self/task", thread_passes, &search) && await_running(&search);
}

static bool never(uint64_t address VB_UNUSED, const void *argument VB_UNUSED)
{
	return false;
}

bool vb_futexes_none(struct vb_range range)
{
	return vb_futexes_all(range, never, NULL);
}
