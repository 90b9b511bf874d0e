/* Macros that define the shim's versions of libc's many calls on paths and descriptors. */
#pragma once

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/next.h"
#include "shim/tree.h"

/* A macro cannot bracket a parameter list. NOLINTBEGIN(bugprone-macro-parentheses) */

/* Defines real_NAME(), which calls what `finder` finds, or before our constructor does `early`. */
#define VB_REAL_FROM(finder, type, name, parameters, arguments, early) \
	static type(*next_##name) parameters;                          \
	__attribute__((constructor)) static void find_##name(void)     \
	{                                                              \
		next_##name = finder;                                  \
	}                                                              \
	static type real_##name parameters                             \
	{                                                              \
		return next_##name ? next_##name arguments : early;    \
	}

/*
 * For a call that an allocator may make, which dlsym() may call in turn, or that libc may hide. The
 * last arguments are the same call as a system call.
 */
#define VB_REAL_CALL(type, name, parameters, arguments, ...)                     \
	VB_REAL_FROM(vb_next_or(#name, NULL), type, name, parameters, arguments, \
		     (type)syscall(__VA_ARGS__))

/* For a function that is more than a system call. */
#define VB_REAL_FUNCTION(type, name, parameters, arguments)                      \
	VB_REAL_FROM(vb_next_or(#name, NULL), type, name, parameters, arguments, \
		     ((type(*) parameters)vb_next_or(#name, NULL))arguments)

/* Before glibc 2.36, dlsym() finds the oldest of a function's versions. */
static inline void *vb_next_version(const char *name, const char *version)
{
	void *found = dlvsym(RTLD_NEXT, name, version);

	if (found)
		return found;
	dlerror();
	return vb_next_or(name, NULL);
}

#define VB_REAL_VERSION(version, type, name, parameters, arguments)                      \
	VB_REAL_FROM(vb_next_version(#name, version), type, name, parameters, arguments, \
		     ((type(*) parameters)vb_next_version(#name, version))arguments)

/*
 * Defines divert_NAME(), one of whose parameters is `path`. For a file of ours it returns `answer`,
 * an expression in `inode`. Its steps are apart, so that other paths pay for no large frame.
 */
#define VB_DIVERT(type, name, parameters, arguments, at, flags, failure, answer)             \
	VB_COLD static type resolve_##name parameters                                        \
	{                                                                                    \
		struct vb_place place;                                                       \
                                                                                             \
		if (!vb_path_resolve(&place, at, path, flags)) {                             \
			path = place.path;                                                   \
			return real_##name arguments;                                        \
		}                                                                            \
		if (place.error) {                                                           \
			errno = place.error;                                                 \
			return failure;                                                      \
		}                                                                            \
                                                                                             \
		const vb_inode inode VB_UNUSED = place.inode;                                \
                                                                                             \
		return answer;                                                               \
	}                                                                                    \
	VB_APART static type screen_##name parameters                                        \
	{                                                                                    \
		return vb_unlikely(vb_path_may_be_ours(at, path)) ? resolve_##name arguments \
								  : real_##name arguments;   \
	}                                                                                    \
	VB_INLINE type divert_##name parameters                                              \
	{                                                                                    \
		return vb_path_is_plainly_other(path) ? real_##name arguments                \
						      : screen_##name arguments;             \
	}

/* The same, exported as NAME. */
#define VB_INTERCEPT(type, name, parameters, arguments, at, flags, failure, answer) \
	VB_DIVERT(type, name, parameters, arguments, at, flags, failure, answer)    \
	VB_EXPORT type name parameters                                              \
	{                                                                           \
		return divert_##name arguments;                                     \
	}

/* NOLINTEND(bugprone-macro-parentheses) */

/* For `return vb_fail_call(ENOTDIR)`. */
static inline int vb_fail_call(int err)
{
	errno = err;
	return -1;
}
