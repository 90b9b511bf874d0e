/* Making and recognising the real files that stand in for ours. */
#include "shim/stand_ins.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/cancellation.h"

/* The nanoseconds of every stand-in's time. The seconds are its inode. */
#define MARK 564200013L

atomic_bool vb_has_made_stand_ins;
_Atomic enum vb_whereabouts vb_whereabouts;
_Atomic unsigned vb_due_descriptors[VB_DUE_SLOTS];

static bool mark(int fd, vb_inode inode)
{
	return !futimens(fd, (struct timespec[]){ { .tv_nsec = UTIME_OMIT }, { inode, MARK } });
}

/* Writing changes the time, so the mark comes last. */
static bool fill(int fd, vb_inode inode, const char *text)
{
	ssize_t length = (ssize_t)verbena_sysfs_length(inode, text);

	*vb_due_slot(fd) = (unsigned)fd + 1;
	return pwrite(fd, text, (size_t)length, 0) == length && !ftruncate(fd, length) &&
	       mark(fd, inode);
}

static int close_unless(bool is_good, int fd)
{
	int cause = errno;

	if (is_good || fd < 0)
		return fd;
	close(fd);
	errno = cause;
	return -1;
}

static int open_file(vb_inode inode, int flags)
{
	char text[VB_SYSFS_TEXT_MAX] = "";
	int err = flags & O_PATH ? 0 : verbena_sysfs_read(inode, text);

	/* Linux opens such a file and fails the read with EINVAL, as it does for an epoll's. */
	if (err == EINVAL)
		return epoll_create1(flags & O_CLOEXEC);
	if (err) {
		errno = err;
		return -1;
	}

	int fd = memfd_create("verbena-sysfs", flags & O_CLOEXEC ? MFD_CLOEXEC : 0);

	return close_unless(fd >= 0 && fill(fd, inode, text), fd);
}

static int open_directory_in(const char *place, vb_inode inode, int flags)
{
	char path[VB_SYSFS_PATH_MAX];

	errno = ENOENT;
	if (!place || *place != '/' ||
	    snprintf(path, sizeof(path), "%s/.verbena-sysfs-XXXXXX", place) >= (int)sizeof(path) ||
	    !mkdtemp(path))
		return -1;

	int fd = (int)syscall(SYS_openat, AT_FDCWD, path,
			      O_RDONLY | O_DIRECTORY | O_NOFOLLOW | (flags & O_CLOEXEC));
	int cause = errno;

	rmdir(path);
	errno = cause;
	/* Not every file system keeps nanoseconds. */
	return close_unless(
		fd >= 0 && !fchmod(fd, 0555) && mark(fd, inode) && vb_stand_in_at(fd) == inode, fd);
}

static int open_directory(vb_inode inode, int flags)
{
	const char *const places[] = { "/dev/shm", getenv("VERBENA_DIR"), getenv("TMPDIR"),
				       "/tmp" };
	int fd = -1;

	for (size_t i = 0; fd < 0 && i < VB_COUNT(places); i++)
		fd = open_directory_in(places[i], inode, flags);
	return fd;
}

static int refusal(enum vb_file_type type, int flags)
{
	bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);

	if ((flags & O_CREAT) && (flags & O_EXCL))
		return EEXIST;
	if ((flags & O_DIRECTORY) && type != VB_FILE_DIRECTORY)
		return ENOTDIR;
	if (flags & O_PATH)
		return 0;
	switch (type) {
	case VB_FILE_LINK:
		return ELOOP;
	case VB_FILE_DEVICE:
		/*
		 * No driver is behind it, and a library that wrote commands to it must not go on.
		 */
		return ENXIO;
	case VB_FILE_DIRECTORY:
		return writes || (flags & O_CREAT) ? EISDIR : 0;
	default:
		return writes ? EACCES : 0;
	}
}

int vb_stand_in_open(vb_inode inode, int flags)
{
	VB_NO_CANCELLATION;
	enum vb_file_type type = verbena_sysfs_type(inode);
	int before = errno, err = refusal(type, flags);

	if (err) {
		errno = err;
		return -1;
	}
	vb_has_made_stand_ins = true;

	int fd = type == VB_FILE_DIRECTORY ? open_directory(inode, flags) : open_file(inode, flags);

	if (fd >= 0)
		errno = before;
	return fd;
}

vb_inode vb_stand_in_of(const struct stat *status)
{
	vb_inode inode = (vb_inode)status->st_mtim.tv_sec;

	if (vb_likely(status->st_mtim.tv_nsec != MARK) || status->st_nlink)
		return 0;

	int before = errno;
	bool exists = verbena_sysfs_type(inode) != VB_FILE_NONE;

	errno = before;
	return exists ? inode : 0;
}

vb_inode vb_stand_in_at(int at)
{
	enum vb_whereabouts unknown = VB_CWD_UNKNOWN;
	int before = errno;
	struct stat status;
	bool is_open = !syscall(SYS_newfstatat, at, "", &status, AT_EMPTY_PATH);
	vb_inode inode = is_open ? vb_stand_in_of(&status) : 0;

	if (at == AT_FDCWD)
		atomic_compare_exchange_strong(&vb_whereabouts, &unknown,
					       inode ? VB_CWD_MAYBE_OURS : VB_CWD_ELSEWHERE);
	errno = before;
	return inode;
}

void vb_stand_in_refresh(int fd)
{
	vb_inode inode = fd < 0 ? 0 : vb_stand_in_at(fd);

	if (!inode)
		return;

	VB_NO_CANCELLATION;
	char text[VB_SYSFS_TEXT_MAX] = "";
	int before = errno;

	if (verbena_sysfs_type(inode) == VB_FILE_ATTRIBUTE) {
		if (verbena_sysfs_read(inode, text))
			*text = '\0';
		fill(fd, inode, text);
	}
	errno = before;
}
