#include "memory/threads.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/spin.h"
#include "fabric/guard.h"

#define GUARD_PATIENCE (10 * VB_MILLISECOND)

bool vb_threads_alone(void)
{
	/* "." and "..", then one link for each thread. */
	const nlink_t two_threads = 4;
	struct stat tasks;

	return !stat("/proc/self/task", &tasks) && tasks.st_nlink == two_threads;
}

/* libc keeps a thread's list of robust mutexes at the top of its stack. */
static bool has_stack_in(pid_t thread, struct vb_range range)
{
	uint64_t list = 0;
	size_t size;

	if (thread <= 0 || thread == getpid())
		return false;
	return syscall(SYS_get_robust_list, (long)thread, &list, &size) ||
	       vb_range_has(range, list);
}

/* In the procfs of another PID namespace, our threads have numbers that mean nothing here. */
static bool is_procfs_ours(void)
{
	char number[16] = "";

	return readlink("/proc/self", number, sizeof(number) - 1) > 0 &&
	       strtol(number, NULL, 10) == getpid();
}

bool vb_threads_stack_in(struct vb_range range)
{
	_Alignas(struct dirent64) char entries[2048];
	int fd = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	bool found = fd < 0 || !is_procfs_ours();

	for (ssize_t size; !found && (size = getdents64(fd, entries, sizeof(entries))) > 0;) {
		for (ssize_t at = 0; !found && at < size;) {
			const struct dirent64 *entry = (const void *)(entries + at);

			found = has_stack_in((pid_t)strtol(entry->d_name, NULL, 10), range);
			at += entry->d_reclen;
		}
	}
	vb_close(&fd);
	return found;
}

static bool moves_on(const struct vb_guard *guard, uint64_t deadline)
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
	uint64_t deadline = vb_now() + GUARD_PATIENCE;
	uint32_t count = atomic_load(&vb_fabric->guard_count);

	for (const struct vb_guard *guard = vb_fabric->guards; count--; guard++) {
		if (guard != vb_own_guard && atomic_load(&guard->owner) == vb_self &&
		    !moves_on(guard, deadline))
			return false;
	}
	return true;
}
