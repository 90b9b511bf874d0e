/* open(), fopen() and their like. For a file of ours the program gets its stand-in. */

/* Fortified headers would define some of these functions themselves. */
#undef _FORTIFY_SOURCE

#include "shim/opening.h"

#include "shim/dat_registry.h"
#include "shim/intercept.h"

/* libc's names are reserved, and a macro cannot bracket a parameter list.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
 * NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static int path_flags(int flags)
{
	return flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0;
}

/*
 * The arguments in brackets come before `flags`. On our machines an optional mode is passed like
 * any other argument, so ours are not variadic. They can then jump to libc's, which saves a return.
 */
#define UNBRACKET(...) __VA_ARGS__
#define OPEN(name, parameters, arguments, at)                                                   \
	static __typeof__(name) *next_##name;                                                   \
	__attribute__((constructor)) static void find_##name(void)                              \
	{                                                                                       \
		next_##name = vb_next_or(#name, NULL);                                          \
	}                                                                                       \
	static int real_##name(UNBRACKET parameters, int flags, mode_t mode)                    \
	{                                                                                       \
		return next_##name ? next_##name(UNBRACKET arguments, flags, mode)              \
				   : (int)syscall(SYS_openat, at, path, flags, mode);           \
	}                                                                                       \
	VB_DIVERT(int, name, (UNBRACKET parameters, int flags, mode_t mode),                    \
		  (UNBRACKET arguments, flags, mode), at, path_flags(flags), -1,                \
		  vb_stand_in_open(inode, flags))                                               \
	VB_EXPORT int shim_##name(UNBRACKET parameters, int flags, mode_t mode) __asm__(#name); \
	int shim_##name(UNBRACKET parameters, int flags, mode_t mode)                           \
	{                                                                                       \
		return divert_##name(UNBRACKET arguments, flags, mode);                         \
	}

OPEN(open, (const char *path), (path), AT_FDCWD)
OPEN(open64, (const char *path), (path), AT_FDCWD)
OPEN(openat, (int at, const char *path), (at, path), at)
OPEN(openat64, (int at, const char *path), (at, path), at)

/* A fortified program calls these when it gives no mode. */
#define OPEN_2(name, parameters, arguments, at)                                        \
	VB_REAL_CALL(int, name, parameters, arguments, SYS_openat, at, path, flags, 0) \
	VB_INTERCEPT(int, name, parameters, arguments, at, path_flags(flags), -1,      \
		     vb_stand_in_open(inode, flags))

OPEN_2(__open_2, (const char *path, int flags), (path, flags), AT_FDCWD)
OPEN_2(__open64_2, (const char *path, int flags), (path, flags), AT_FDCWD)
OPEN_2(__openat_2, (int at, const char *path, int flags), (at, path, flags), at)
OPEN_2(__openat64_2, (int at, const char *path, int flags), (at, path, flags), at)

static int flags_of_mode(const char *mode)
{
	size_t length = strcspn(mode, ",");

	return (*mode == 'r' && !memchr(mode, '+', length) ? O_RDONLY : O_RDWR) |
	       (memchr(mode, 'e', length) ? O_CLOEXEC : 0);
}

static FILE *open_stream(vb_inode inode, const char *mode)
{
	int fd = vb_stand_in_open(inode, flags_of_mode(mode));
	FILE *stream = fd < 0 ? NULL : fdopen(fd, "r");

	if (fd >= 0 && !stream)
		close(fd);
	return stream;
}

VB_REAL_FUNCTION(FILE *, fopen, (const char *path, const char *mode), (path, mode))
VB_DIVERT(FILE *, fopen, (const char *path, const char *mode), (path, mode), AT_FDCWD, 0, NULL,
	  open_stream(inode, mode))

VB_EXPORT FILE *fopen(const char *path, const char *mode)
{
	return vb_is_dat_registry(path) ? vb_open_dat_registry(path) : divert_fopen(path, mode);
}

VB_REAL_FUNCTION(FILE *, fopen64, (const char *path, const char *mode), (path, mode))
VB_INTERCEPT(FILE *, fopen64, (const char *path, const char *mode), (path, mode), AT_FDCWD, 0, NULL,
	     open_stream(inode, mode))

/* Only libc can reopen a stream, so it is given the stand-in by its name under /proc. */
VB_COLD static FILE *reopen_ours(FILE *(*real)(const char *, const char *, FILE *),
				 const char *path, const char *mode, FILE *stream)
{
	struct vb_place place;

	if (!vb_path_resolve(&place, AT_FDCWD, path, 0))
		return real(place.path, mode, stream);

	int fd = place.error ? vb_fail_call(place.error)
			     : vb_stand_in_open(place.inode, flags_of_mode(mode) | O_CLOEXEC);
	int cause = errno;

	/* No descriptor is -1, so a failure closes the stream, as it must. */
	snprintf(place.buffer, sizeof(place.buffer), "/proc/self/fd/%d", fd);
	stream = real(place.buffer, mode, stream);
	if (fd < 0)
		errno = cause;
	else
		close(fd);
	return stream;
}

FILE *vb_reopen(FILE *(*real)(const char *, const char *, FILE *), const char *path,
		const char *mode, FILE *stream)
{
	return vb_path_may_be_ours(AT_FDCWD, path) ? reopen_ours(real, path, mode, stream)
						   : real(path, mode, stream);
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
 * NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses) */
