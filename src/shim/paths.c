/* The calls that ask about a path. Where the kernel finds nothing, our devices' tree answers. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "shim/next.h"
#include "shim/tree.h"

/* libc's names are reserved, and a macro cannot bracket a parameter list.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
 * NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/*
 * Defines `name`, one of whose parameters is `path`. The last arguments are the same call as a
 * system call: for use before our constructor has run, and where libc has hidden the function.
 */
#define ANSWER(type, name, parameters, arguments, ...)                                   \
	static type(*next_##name) parameters;                                            \
	__attribute__((constructor)) static void find_##name(void)                       \
	{                                                                                \
		next_##name = vb_next_or(#name, NULL);                                   \
	}                                                                                \
	static type ask_##name parameters                                                \
	{                                                                                \
		return next_##name ? next_##name arguments : (type)syscall(__VA_ARGS__); \
	}                                                                                \
	VB_EXPORT type name parameters                                                   \
	{                                                                                \
		struct vb_node node;                                                     \
		type result = ask_##name arguments;                                      \
                                                                                         \
		if (result >= 0 || errno != ENOENT || !vb_tree_find(path, &node))        \
			return result;                                                   \
		path = node.stand_in;                                                    \
		return ask_##name arguments;                                             \
	}

/* Programs built for glibc before 2.33 call the forms with a version. */
#define ANSWER_STAT(name, versioned, record, flags)                                    \
	ANSWER(int, name, (const char *path, struct record *status), (path, status),   \
	       SYS_newfstatat, AT_FDCWD, path, status, flags)                          \
	ANSWER(int, versioned, (int version, const char *path, struct record *status), \
	       (version, path, status), SYS_newfstatat, AT_FDCWD, path, status, flags)

#define ANSWER_STAT_AT(name, versioned, record)                                           \
	ANSWER(int, name, (int at, const char *path, struct record *status, int flags),   \
	       (at, path, status, flags), SYS_newfstatat, at, path, status, flags)        \
	ANSWER(int, versioned,                                                            \
	       (int version, int at, const char *path, struct record *status, int flags), \
	       (version, at, path, status, flags), SYS_newfstatat, at, path, status, flags)

/* `ls -l` complains of a file whose attributes it cannot ask for. */
#define ANSWER_ATTRIBUTES(get, list)                                                           \
	ANSWER(ssize_t, get, (const char *path, const char *key, void *value, size_t size),    \
	       (path, key, value, size), SYS_##get, path, key, value, size)                    \
	ANSWER(ssize_t, list, (const char *path, char *keys, size_t size), (path, keys, size), \
	       SYS_##list, path, keys, size)

/* The first faccessat system call takes no flags, and older kernels lack the second. */
static long raw_faccessat_number(int flags)
{
	return flags ? SYS_faccessat2 : SYS_faccessat;
}

ANSWER_STAT(stat, __xstat, stat, 0)
ANSWER_STAT(stat64, __xstat64, stat64, 0)
ANSWER_STAT(lstat, __lxstat, stat, AT_SYMLINK_NOFOLLOW)
ANSWER_STAT(lstat64, __lxstat64, stat64, AT_SYMLINK_NOFOLLOW)
ANSWER_STAT_AT(fstatat, __fxstatat, stat)
ANSWER_STAT_AT(fstatat64, __fxstatat64, stat64)
ANSWER(int, statx, (int at, const char *path, int flags, unsigned mask, struct statx *status),
       (at, path, flags, mask, status), SYS_statx, at, path, flags, mask, status)
ANSWER(int, access, (const char *path, int mode), (path, mode), SYS_faccessat, AT_FDCWD, path, mode)
ANSWER(int, faccessat, (int at, const char *path, int mode, int flags), (at, path, mode, flags),
       raw_faccessat_number(flags), at, path, mode, flags)
ANSWER_ATTRIBUTES(getxattr, listxattr)
ANSWER_ATTRIBUTES(lgetxattr, llistxattr)

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
 * NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses) */
