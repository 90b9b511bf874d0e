/* chdir() and getcwd(). A program that enters a directory of ours is really in its stand-in. */

/* Fortified headers would define some of these functions themselves. */
#undef _FORTIFY_SOURCE

#include <stdlib.h>

#include "shim/intercept.h"

/* libc's names are reserved, and a macro cannot bracket a parameter list.
 * NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
 * NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

VB_REAL_CALL(int, fchdir, (int fd), (fd), SYS_fchdir, fd)

VB_EXPORT int fchdir(int fd)
{
	if (vb_has_made_stand_ins && vb_stand_in_at(fd))
		vb_whereabouts = VB_CWD_MAYBE_OURS;
	return real_fchdir(fd);
}

static int enter(vb_inode inode)
{
	int fd = vb_stand_in_open(inode, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return -1;

	int result = fchdir(fd);

	close(fd);
	return result;
}

VB_REAL_CALL(int, chdir, (const char *path), (path), SYS_chdir, path)
VB_INTERCEPT(int, chdir, (const char *path), (path), AT_FDCWD, 0, -1, enter(inode))

/* The kernel has no name for a directory that has been removed, which a stand-in is. */
static char *name_if_ours(char *kernels_answer, char *to, size_t size)
{
	vb_inode inode = kernels_answer || errno != ENOENT ? 0 : vb_stand_in_at(AT_FDCWD);
	char path[VB_SYSFS_PATH_MAX];

	if (!inode)
		return kernels_answer;
	verbena_sysfs_path(inode, path);

	size_t needed = strlen(path) + 1;

	if (size && size < needed) {
		errno = ERANGE;
		return NULL;
	}
	if (!to)
		to = malloc(VB_MAX(size, needed));
	return to ? memcpy(to, path, needed) : NULL;
}

#define NAME_DIRECTORY(name, parameters, arguments, to, size)         \
	VB_REAL_FUNCTION(char *, name, parameters, arguments)         \
	VB_EXPORT char *name parameters                               \
	{                                                             \
		return name_if_ours(real_##name arguments, to, size); \
	}

NAME_DIRECTORY(getcwd, (char *to, size_t size), (to, size), to, size)
NAME_DIRECTORY(__getcwd_chk, (char *to, size_t size, size_t room), (to, size, room), to, size)
NAME_DIRECTORY(get_current_dir_name, (void), (), NULL, 0)

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
 * NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses) */
