/* The table of kept descriptors. It takes no lock, because the shim reads it inside close(). */
#include "base/descriptor.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cancellation.h"
#include "base/compiler.h"

enum {
	MAX_KEPT = 16384,
	/* The shim does not guard higher numbers, but each use is still checked. */
	GUARDED_NUMBERS = 32768,
	/* Higher would make the kernel's table, and so each fork, larger for little gain. */
	PREFERRED_NUMBER = 512,
	/*
	 * Every epoll and timer descriptor has the same inode, so ours get a mark: an I/O signal
	 * that libc reserves, which no program can choose. Without O_ASYNC it is never sent.
	 */
	MARK = __SIGRTMIN + 1,
	ASIDE_STACK_SIZE = 128 << 10,
	ASIDE_FREE_NUMBERS = 3,
};

static struct entry {
	atomic_bool is_taken;
	bool is_marked;
	_Atomic int number;
	struct vb_file_id file;
} entries[MAX_KEPT]; /* slot 0 stands for none */

static _Atomic uint16_t slot_of_number[GUARDED_NUMBERS];
static _Atomic int highest_number = -1;

/* Not libc's fstat(), so that a sanitizer takes the check of a number for no use of it. */
static bool examine(int fd, struct stat *status)
{
	return !syscall(SYS_fstat, (long)fd, status);
}

struct vb_file_id vb_file_id_of(int fd)
{
	struct stat status = { 0 };

	examine(fd, &status);
	return (struct vb_file_id){ status.st_dev, status.st_ino };
}

bool vb_names_file(int fd, struct vb_file_id id)
{
	struct vb_file_id now = vb_file_id_of(fd);

	if (now.inode && now.inode == id.inode && now.device == id.device)
		return true;
	errno = EBADF;
	return false;
}

static void close_quietly(int fd)
{
	VB_NO_CANCELLATION;
	int saved_errno = errno;

	close(fd);
	errno = saved_errno;
}

void vb_close_if_same(int fd, struct vb_file_id id)
{
	int saved_errno = errno;

	if (vb_names_file(fd, id) && !vb_descriptor_is_kept(fd))
		close_quietly(fd);
	errno = saved_errno;
}

static bool is_intact(const struct entry *entry, int fd)
{
	return vb_names_file(fd, entry->file) && (!entry->is_marked || fcntl(fd, F_GETSIG) == MARK);
}

static void assign_number(unsigned slot, int fd)
{
	entries[slot].number = fd;
	if (fd >= GUARDED_NUMBERS)
		return;

	/* The kernel gave the number out again, so whoever had it has been closed. */
	unsigned earlier = atomic_exchange(&slot_of_number[fd], (uint16_t)slot);
	int seen = highest_number;

	if (earlier)
		entries[earlier].number = -1;
	while (seen < fd && !atomic_compare_exchange_weak(&highest_number, &seen, fd))
		;
}

static void unguard(unsigned slot, int fd)
{
	uint16_t expected = (uint16_t)slot;

	if (fd >= 0 && fd < GUARDED_NUMBERS)
		atomic_compare_exchange_strong(&slot_of_number[fd], &expected, 0);
}

struct vb_descriptor vb_descriptor_keep_in_place(int fd)
{
	struct stat status = { 0 };

	if (fd < 0 || !examine(fd, &status))
		return (struct vb_descriptor){ 0 };
	for (unsigned slot = 1; slot < MAX_KEPT; slot++) {
		struct entry *entry = &entries[slot];

		if (entry->is_taken || atomic_exchange(&entry->is_taken, true))
			continue;
		entry->file = (struct vb_file_id){ status.st_dev, status.st_ino };
		entry->is_marked = !(status.st_mode & S_IFMT) && !fcntl(fd, F_SETSIG, MARK);
		assign_number(slot, fd);
		return (struct vb_descriptor){ slot };
	}
	close_quietly(fd);
	errno = EMFILE;
	return (struct vb_descriptor){ 0 };
}

/* A copy of `fd` above the numbers that the program is likely to use, or -1. */
static int duplicate_high(int fd, int command)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return fcntl(fd, command, (int)VB_MIN(limit.rlim_cur / 2, PREFERRED_NUMBER));
}

struct vb_descriptor vb_descriptor_keep(int fd)
{
	int high = fd < 0 || fd >= PREFERRED_NUMBER ? -1 : duplicate_high(fd, F_DUPFD_CLOEXEC);

	if (high < 0)
		return vb_descriptor_keep_in_place(fd);
	close_quietly(fd);
	return vb_descriptor_keep_in_place(high);
}

int vb_descriptor_number(struct vb_descriptor kept)
{
	const struct entry *entry = &entries[kept.slot];
	int fd = kept.slot ? entry->number : -1;

	if (fd >= 0 && is_intact(entry, fd))
		return fd;
	errno = EBADF;
	return -1;
}

void vb_descriptor_close(struct vb_descriptor *kept)
{
	int saved_errno = errno;
	unsigned slot = kept->slot;

	if (!slot)
		return;

	int fd = vb_descriptor_number(*kept);

	kept->slot = 0;
	unguard(slot, entries[slot].number);
	if (fd >= 0)
		close_quietly(fd);
	entries[slot].is_taken = false;
	errno = saved_errno;
}

bool vb_descriptor_is_kept(int fd)
{
	unsigned slot = fd >= 0 && fd <= highest_number ? slot_of_number[fd] : 0;

	if (!slot)
		return false;

	int saved_errno = errno;
	bool kept = is_intact(&entries[slot], fd);

	errno = saved_errno;
	return kept;
}

int vb_descriptor_next_kept(unsigned first)
{
	for (long fd = first; fd <= highest_number; fd++) {
		if (vb_descriptor_is_kept((int)fd))
			return (int)fd;
	}
	return -1;
}

void vb_descriptor_vacate(int fd)
{
	unsigned slot = slot_of_number[fd];
	int command = fcntl(fd, F_GETFD) & FD_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD;
	int moved = duplicate_high(fd, command);

	if (moved < 0)
		moved = fcntl(fd, command, STDERR_FILENO + 1);
	unguard(slot, fd);
	if (moved >= 0)
		assign_number(slot, moved);
	else
		entries[slot].number = -1;
}

/* Sanitizers take a call of clone() for a fork, but leave this name of it alone. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
int __clone(int (*body)(void *), void *stack, int flags, void *argument, ...);

struct aside {
	void (*task)(void *argument);
	void *argument;
};

static int run_task(void *argument)
{
	const struct aside *aside = argument;

	/* Closing these copies touches nothing of the program's, not even its record locks. */
	for (int fd = STDERR_FILENO + 1, freed = 0; freed < ASIDE_FREE_NUMBERS; fd++) {
		if (!vb_descriptor_is_kept(fd)) {
			syscall(SYS_close, (long)fd);
			freed++;
		}
	}
	syscall(SYS_close, (long)STDIN_FILENO);
	aside->task(aside->argument);
	return 0;
}

bool vb_run_aside(void (*task)(void *argument), void *argument)
{
	VB_NO_CANCELLATION;
	struct aside aside = { task, argument };
	sigset_t all, before;
	long stack = syscall(SYS_mmap, 0L, (long)ASIDE_STACK_SIZE, (long)(PROT_READ | PROT_WRITE),
			     (long)(MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK), -1L, 0L);

	if (stack == -1)
		return false;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	/* CLONE_VFORK holds the caller until the thread has ended. */
	bool ran = __clone(run_task, (char *)stack + ASIDE_STACK_SIZE,
			   CLONE_VM | CLONE_SIGHAND | CLONE_THREAD | CLONE_VFORK, &aside) > 0;

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	syscall(SYS_munmap, stack, (long)ASIDE_STACK_SIZE);
	return ran;
}
