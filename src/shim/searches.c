/* scandir() and glob(). libc's own read directories by calls that the shim cannot see. */
#include <glob.h>
#include <stdlib.h>

#include "base/cancellation.h"
#include "shim/intercept.h"
#include "shim/listings.h"

/* libc's names are reserved, and a macro cannot bracket a parameter list.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
 * NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

typedef int entry_filter(const struct dirent *);
typedef int entry_order(const struct dirent **, const struct dirent **);

static int compare_entries(const void *one, const void *other, void *order)
{
	return (*(entry_order **)order)((const struct dirent **)one, (const struct dirent **)other);
}

static bool add_copy(struct dirent ***list, size_t count, const struct dirent *entry)
{
	struct dirent **grown = reallocarray(*list, count + 1, sizeof(struct dirent *));

	if (!grown)
		return false;
	*list = grown;
	grown[count] = calloc(1, VB_MAX(sizeof(*entry), entry->d_reclen));
	return grown[count] && memcpy(grown[count], entry, vb_dirent_size(entry));
}

static int collect(DIR *stream, struct dirent ***result, entry_filter *filter, entry_order *order)
{
	struct dirent **list = NULL;
	size_t count = 0;

	for (const struct dirent *entry; (entry = readdir(stream));) {
		if (filter && !filter(entry))
			continue;
		if (!add_copy(&list, count, entry)) {
			while (count)
				free(list[--count]);
			free(list);
			return vb_fail_call(ENOMEM);
		}
		count++;
	}
	if (order && count)
		qsort_r(list, count, sizeof(struct dirent *), compare_entries, &order);
	*result = list;
	return (int)count;
}

static int scan(int at, const char *path, void *result, entry_filter *filter, entry_order *order)
{
	VB_NO_CANCELLATION;
	int fd = openat(at, path, O_RDONLY | O_DIRECTORY | O_NONBLOCK | O_CLOEXEC);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);
	int count = stream ? collect(stream, result, filter, order) : -1;

	if (stream)
		closedir(stream);
	else if (fd >= 0)
		close(fd);
	return count;
}

#define SCAN(name, parameters, arguments, at)                                 \
	VB_REAL_FUNCTION(int, name, parameters, arguments)                    \
	VB_EXPORT int name parameters                                         \
	{                                                                     \
		return vb_listing_may_be_ours(at, path)                       \
			       ? scan(at, path, list, (entry_filter *)filter, \
				      (entry_order *)order)                   \
			       : real_##name arguments;                       \
	}

#define SCAN_BOTH(name, name_at, record)                                                     \
	SCAN(name,                                                                           \
	     (const char *path, struct record ***list, int (*filter)(const struct record *), \
	      int (*order)(const struct record **, const struct record **)),                 \
	     (path, list, filter, order), AT_FDCWD)                                          \
	SCAN(name_at,                                                                        \
	     (int at, const char *path, struct record ***list,                               \
	      int (*filter)(const struct record *),                                          \
	      int (*order)(const struct record **, const struct record **)),                 \
	     (at, path, list, filter, order), at)

SCAN_BOTH(scandir, scandirat, dirent)
SCAN_BOTH(scandir64, scandirat64, dirent64)

static void *open_listing(const char *path)
{
	return opendir(path);
}

static struct dirent *read_listing(void *stream)
{
	return readdir(stream);
}

static void close_listing(void *stream)
{
	closedir(stream);
}

typedef int glob_complaint(const char *path, int err);
typedef int glob_function(const char *pattern, int flags, glob_complaint *complain, glob_t *found);

/* A wildcard can lead anywhere, so glob() is always told to use the shim's functions. */
static int glob_through_shim(glob_function *real, const char *pattern, int flags,
			     glob_complaint *complain, glob_t *found)
{
	if (!found || (flags & GLOB_ALTDIRFUNC))
		return real(pattern, flags, complain, found);
	found->gl_opendir = open_listing;
	found->gl_readdir = read_listing;
	found->gl_closedir = close_listing;
	found->gl_stat = stat;
	found->gl_lstat = lstat;

	int result = real(pattern, flags | GLOB_ALTDIRFUNC, complain, found);

	found->gl_flags &= ~GLOB_ALTDIRFUNC;
	return result;
}

/*
 * glibc 2.27 began to call a program's gl_lstat, which older programs leave unset. So each caller
 * must reach the version that it was built for. glob64() is the same function on our machines.
 */
#define GLOB(age, version, binding)                                                                \
	VB_REAL_FROM(vb_next_version("glob", version), int, age##_glob,                            \
		     (const char *pattern, int flags, glob_complaint *complain, glob_t *found),    \
		     (pattern, flags, complain, found),                                            \
		     ((glob_function *)vb_next_version("glob", version))(pattern, flags, complain, \
									 found))                   \
	GLOB_AS(glob, age, binding version)                                                        \
	GLOB_AS(glob64, age, binding version)

#define GLOB_AS(name, age, suffix)                                                            \
	VB_EXPORT int verbena_shim_##age##_##name(const char *pattern, int flags,             \
						  glob_complaint *complain, glob_t *found)    \
	{                                                                                     \
		return glob_through_shim(real_##age##_glob, pattern, flags, complain, found); \
	}                                                                                     \
	__asm__(".symver verbena_shim_" #age "_" #name ", " #name suffix);

GLOB(old, VB_LIBC_VERSION, "@")
GLOB(new, "GLIBC_2.27", "@@")

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
 * NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses) */
