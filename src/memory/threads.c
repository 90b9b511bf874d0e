/* Finds out whether the program has other threads, and where their stacks are. */
#include "memory/threads.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/spin.h"
#include "fabric/guard.h"
#include "memory/proc.h"

#define GUARD_TIMEOUT (10 * VB_MILLISECOND)
#define EXIT_TIMEOUT (20 * VB_MILLISECOND)

static bool service_ended;

/* Returns 0 on failure. The directory has two links of its own, and one for each thread. */
static nlink_t count_threads(void)
{
	struct stat tasks;

	return vb_proc_stat("/proc/self/task", &tasks) ? tasks.st_nlink - 2 : 0;
}

bool vb_threads_main_ended(void)
{
	char program[2];

	return gettid() != getpid() &&
	       !vb_proc_read_link("/proc/self/exe", program, sizeof(program)) && errno == ENOENT;
}

bool vb_threads_alone(void)
{
	/* The main thread stays in the count after it has ended. */
	nlink_t expected = (service_ended ? 1U : 2U) + vb_threads_main_ended();

	return count_threads() == expected;
}

void vb_threads_note_service(bool running)
{
	service_ended = !running;
}

void vb_threads_await_alone(void)
{
	uint64_t deadline = vb_now() + EXIT_TIMEOUT;

	for (unsigned rounds = 0; !vb_threads_alone() && vb_now() < deadline;)
		vb_back_off(&rounds);
}

/* libc keeps a thread's list of robust mutexes at the top of its stack. */
static bool has_stack_elsewhere(int thread, void *range)
{
	uint64_t list = 0;
	size_t size;

	if (thread == getpid())
		return true;
	return !syscall(SYS_get_robust_list, (long)thread, &list, &size) &&
	       !vb_range_has(*(struct vb_range *)range, list);
}

/* In the procfs of another PID namespace, our threads have numbers that mean nothing here. */
static bool is_procfs_ours(void)
{
	char number[16];

	return vb_proc_read_link("/proc/self", number, sizeof(number)) &&
	       strtol(number, NULL, 10) == getpid();
}

bool vb_threads_stack_in(struct vb_range range)
{
	return !is_procfs_ours() || !vb_proc_all("/proc/self/task", has_stack_elsewhere, &range);
}

static bool await_guard_exit(const struct vb_guard *guard, uint64_t deadline)
{
	uint64_t first = atomic_load(&guard->state);
	unsigned rounds = 0;

	while ((first & VB_GUARD_COUNT_MASK) &&
	       atomic_load(&guard->state) / VB_GUARD_SECTION == first / VB_GUARD_SECTION) {
		if (vb_now() > deadline)
			return false;
		vb_back_off(&rounds);
	}
	return true;
}

bool vb_threads_leave_guards(void)
{
	uint64_t deadline = vb_now() + GUARD_TIMEOUT;
	uint32_t count = atomic_load(&vb_fabric->guard_count);

	for (const struct vb_guard *guard = vb_fabric->guards; count--; guard++) {
		if (guard != vb_own_guard && atomic_load(&guard->owner) == vb_self &&
		    !await_guard_exit(guard, deadline))
			return false;
	}
	return true;
}
