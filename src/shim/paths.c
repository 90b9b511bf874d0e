/* The calls that ask about a file: stat(), access(), readlink(), realpath() and their like. */

/* Fortified headers would define some of these functions themselves. */
#undef _FORTIFY_SOURCE

#include <stdlib.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "shim/intercept.h"

/* libc's names are reserved, and a macro cannot bracket a parameter list.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
 * NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

_Static_assert(sizeof(struct stat) == sizeof(struct stat64), "one record serves both calls");

/* Defines a call that returns -1 on failure. The last arguments are its system call. */
#define ANSWER(type, name, parameters, arguments, at, flags, answer, ...) \
	VB_REAL_CALL(type, name, parameters, arguments, __VA_ARGS__)      \
	VB_INTERCEPT(type, name, parameters, arguments, at, flags, -1, answer)

static int answer_stat(vb_inode inode, void *status)
{
	verbena_sysfs_stat(inode, status);
	return 0;
}

/* Programs built for glibc before 2.33 call the forms with a version. */
#define ANSWER_STAT(name, versioned, record, flags)                                              \
	ANSWER(int, name, (const char *path, struct record *status), (path, status), AT_FDCWD,   \
	       flags, answer_stat(inode, status), SYS_newfstatat, AT_FDCWD, path, status, flags) \
	ANSWER(int, versioned, (int version, const char *path, struct record *status),           \
	       (version, path, status), AT_FDCWD, flags, answer_stat(inode, status),             \
	       SYS_newfstatat, AT_FDCWD, path, status, flags)

#define ANSWER_STAT_AT(name, versioned, record)                                                  \
	ANSWER(int, name, (int at, const char *path, struct record *status, int flags),          \
	       (at, path, status, flags), at, flags, answer_stat(inode, status), SYS_newfstatat, \
	       at, path, status, flags)                                                          \
	ANSWER(int, versioned,                                                                   \
	       (int version, int at, const char *path, struct record *status, int flags),        \
	       (version, at, path, status, flags), at, flags, answer_stat(inode, status),        \
	       SYS_newfstatat, at, path, status, flags)

ANSWER_STAT(stat, __xstat, stat, 0)
ANSWER_STAT(stat64, __xstat64, stat64, 0)
ANSWER_STAT(lstat, __lxstat, stat, AT_SYMLINK_NOFOLLOW)
ANSWER_STAT(lstat64, __lxstat64, stat64, AT_SYMLINK_NOFOLLOW)
ANSWER_STAT_AT(fstatat, __fxstatat, stat)
ANSWER_STAT_AT(fstatat64, __fxstatat64, stat64)

static int unmask(int result, void *status)
{
	vb_inode inode = result ? 0 : vb_stand_in_of(status);

	return inode ? answer_stat(inode, status) : result;
}

#define UNMASK(name, parameters, arguments)                                   \
	VB_REAL_CALL(int, name, parameters, arguments, SYS_fstat, fd, status) \
	VB_EXPORT int name parameters                                         \
	{                                                                     \
		return unmask(real_##name arguments, status);                 \
	}

UNMASK(fstat, (int fd, struct stat *status), (fd, status))
UNMASK(fstat64, (int fd, struct stat64 *status), (fd, status))
UNMASK(__fxstat, (int version, int fd, struct stat *status), (version, fd, status))
UNMASK(__fxstat64, (int version, int fd, struct stat64 *status), (version, fd, status))

static int answer_statx(vb_inode inode, struct statx *extended)
{
	struct stat status;

	verbena_sysfs_stat(inode, &status);
	*extended = (struct statx){ .stx_mask = STATX_BASIC_STATS,
				    .stx_blksize = (uint32_t)status.st_blksize,
				    .stx_nlink = (uint32_t)status.st_nlink,
				    .stx_mode = (uint16_t)status.st_mode,
				    .stx_ino = status.st_ino,
				    .stx_size = (uint64_t)status.st_size,
				    .stx_blocks = (uint64_t)status.st_blocks,
				    .stx_rdev_major = major(status.st_rdev),
				    .stx_rdev_minor = minor(status.st_rdev),
				    .stx_dev_major = major(status.st_dev),
				    .stx_dev_minor = minor(status.st_dev) };
	return 0;
}

ANSWER(int, statx, (int at, const char *path, int flags, unsigned mask, struct statx *status),
       (at, path, flags, mask, status), at, flags, answer_statx(inode, status), SYS_statx, at, path,
       flags, mask, status)

/* Everybody has the rights of others, and R_OK and its like have the values of those bits. */
static int answer_access(vb_inode inode, int mode)
{
	struct stat status;

	verbena_sysfs_stat(inode, &status);
	return (mode_t)mode & ~(status.st_mode & S_IRWXO) ? vb_fail_call(EACCES) : 0;
}

/* The first faccessat system call takes no flags, and older kernels lack the second. */
static long raw_faccessat_number(int flags)
{
	return flags ? SYS_faccessat2 : SYS_faccessat;
}

#define ANSWER_ACCESS(name, flags)                                                            \
	ANSWER(int, name, (const char *path, int mode), (path, mode), AT_FDCWD, 0,            \
	       answer_access(inode, mode), raw_faccessat_number(flags), AT_FDCWD, path, mode, \
	       flags)

ANSWER_ACCESS(access, 0)
ANSWER_ACCESS(eaccess, AT_EACCESS)
ANSWER_ACCESS(euidaccess, AT_EACCESS)
ANSWER(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags), at,
       flags, answer_access(inode, mode), raw_faccessat_number(flags), at, path, mode, flags)

/* `ls -l` complains of a file whose attributes it cannot ask for. */
#define ANSWER_ATTRIBUTES(get, list, flags)                                                       \
	ANSWER(ssize_t, get, (const char *path, const char *key, void *value, size_t size),       \
	       (path, key, value, size), AT_FDCWD, flags, vb_fail_call(ENODATA), SYS_##get, path, \
	       key, value, size)                                                                  \
	ANSWER(ssize_t, list, (const char *path, char *keys, size_t size), (path, keys, size),    \
	       AT_FDCWD, flags, 0, SYS_##list, path, keys, size)

ANSWER_ATTRIBUTES(getxattr, listxattr, 0)
ANSWER_ATTRIBUTES(lgetxattr, llistxattr, AT_SYMLINK_NOFOLLOW)

static ssize_t answer_readlink(vb_inode inode, char *to, size_t size)
{
	char target[VB_SYSFS_TEXT_MAX];

	if (!size || verbena_sysfs_type(inode) != VB_FILE_LINK || verbena_sysfs_read(inode, target))
		return vb_fail_call(EINVAL);
	size = strnlen(target, VB_MIN(size, sizeof(target)));
	memcpy(to, target, size);
	return (ssize_t)size;
}

#define ANSWER_READLINK(name, parameters, arguments, at, flags, room)                   \
	ANSWER(ssize_t, name, parameters, arguments, at, AT_SYMLINK_NOFOLLOW | (flags), \
	       answer_readlink(inode, to, room), SYS_readlinkat, at, path, to, room)

ANSWER_READLINK(readlink, (const char *path, char *to, size_t size), (path, to, size), AT_FDCWD, 0,
		size)
ANSWER_READLINK(readlinkat, (int at, const char *path, char *to, size_t size), (at, path, to, size),
		at, AT_EMPTY_PATH, size)
ANSWER_READLINK(__readlink_chk, (const char *path, char *to, size_t size, size_t room),
		(path, to, size, room), AT_FDCWD, 0, VB_MIN(size, room))
ANSWER_READLINK(__readlinkat_chk, (int at, const char *path, char *to, size_t size, size_t room),
		(at, path, to, size, room), at, AT_EMPTY_PATH, VB_MIN(size, room))

static char *answer_realpath(vb_inode inode, char *to)
{
	char path[VB_SYSFS_PATH_MAX];

	verbena_sysfs_path(inode, path);
	return to ? memcpy(to, path, strlen(path) + 1) : strdup(path);
}

VB_REAL_VERSION("GLIBC_2.3", char *, realpath, (const char *path, char *to), (path, to))
VB_INTERCEPT(char *, realpath, (const char *path, char *to), (path, to), AT_FDCWD, 0, NULL,
	     answer_realpath(inode, to))

VB_REAL_FUNCTION(char *, __realpath_chk, (const char *path, char *to, size_t room),
		 (path, to, room))
VB_INTERCEPT(char *, __realpath_chk, (const char *path, char *to, size_t room), (path, to, room),
	     AT_FDCWD, 0, NULL,
	     room < PATH_MAX ? real___realpath_chk(path, to, room) : answer_realpath(inode, to))

VB_REAL_FUNCTION(char *, canonicalize_file_name, (const char *path), (path))
VB_INTERCEPT(char *, canonicalize_file_name, (const char *path), (path), AT_FDCWD, 0, NULL,
	     answer_realpath(inode, NULL))

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
 * NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses) */
