/* Lists, locks and reserves storage for the files of a fabric. */
#include "fabric/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/explain.h"

#define QUIET_AFTER_LINE (10 * VB_SECOND)

static void explain_no_room(uint64_t size)
{
	static _Atomic uint64_t quiet_until;
	static const char cure[] =
		"enlarge it (docker run --shm-size), or set VERBENA_DIR to another";

	vb_note_reason("the fabric's file system has no room for %" PRIu64 " more bytes; %s", size,
		       cure);
	if (vb_now() < quiet_until)
		return;
	quiet_until = vb_now() + QUIET_AFTER_LINE;
	vb_explain(
		"pid %d (%s): the fabric's file system, usually /dev/shm, is full and has no room "
		"for %" PRIu64 " more bytes of queues; %s",
		getpid(), program_invocation_short_name, size, cure);
}

int vb_file_reserve(int fd, uint64_t offset, uint64_t size)
{
	int err;

	do
		err = posix_fallocate(fd, (off_t)offset, (off_t)size);
	while (err == EINTR);
	return err;
}

int vb_file_reserve_or_explain(int fd, uint64_t offset, uint64_t size)
{
	int err = vb_file_reserve(fd, offset, size);

	if (err == ENOSPC || err == EDQUOT)
		explain_no_room(size);
	return err;
}

bool vb_file_try_lock(int fd, int byte, short type)
{
	return !fcntl(fd, F_OFD_SETLK,
		      &(struct flock){ .l_type = type, .l_start = byte, .l_len = 1 });
}

bool vb_file_is_locked(int fd, int byte, short type)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };

	return fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type != F_UNLCK;
}

bool vb_file_hold(int fd)
{
	return vb_file_try_lock(fd, 0, F_RDLCK);
}

bool vb_file_is_held(int directory_fd, const char *name)
{
	int fd = openat(directory_fd, name, O_RDWR | O_NOFOLLOW | O_CLOEXEC);

	/*
	 * If we cannot tell, say that it is held, because the caller destroys a file that is not.
	 */
	if (fd < 0)
		return errno != ENOENT;

	bool held = vb_file_is_locked(fd, 0, F_WRLCK);

	close(fd);
	return held;
}

bool vb_directory_find(int directory_fd, const char *prefix,
		       bool (*visit)(int directory_fd, const char *name))
{
	int fd = openat(directory_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	_Alignas(struct dirent64) char entries[4096];
	bool found = false;
	ssize_t size;

	if (fd < 0)
		return false;
	while (!found && (size = getdents64(fd, entries, sizeof(entries))) > 0) {
		for (ssize_t at = 0; !found && at < size;) {
			const struct dirent64 *entry = (const void *)(entries + at);

			found = !strncmp(entry->d_name, prefix, strlen(prefix)) &&
				visit(directory_fd, entry->d_name);
			at += entry->d_reclen;
		}
	}
	close(fd);
	return found;
}
