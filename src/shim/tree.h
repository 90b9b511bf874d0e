/* Following a program's path into the tree of our devices, and perhaps out of it again. */
#pragma once

#include <limits.h>
#include <string.h>

#include "shim/stand_ins.h"

/* Where a path leads. */
struct vb_place {
	vb_inode inode;	  /* if to a file of ours */
	int error;	  /* if to nothing, in a directory of ours */
	const char *path; /* otherwise, what to give the kernel */
	char buffer[PATH_MAX];
};

/* Whether a path has a name that one of ours may have in a directory of the host's. */
static inline bool vb_path_has_our_name(const char *path)
{
	/* Each such name has one of these characters, and one search for them is the cheapest. */
	return strpbrk(path, "b:") &&
	       (strstr(path, "infiniband") || strstr(path, VB_PCI_DOMAIN ":"));
}

/* Settles most absolute paths from two bytes, with no call. */
static inline bool vb_path_is_plainly_other(const char *path)
{
	enum {
		UNMAPPED_BYTES = 4096
	};

	/* libc declares its paths not to be NULL, but programs probe for system calls with one. */
	__asm__("" : "+r"(path));
	return (uintptr_t)path < UNMAPPED_BYTES ||
	       (path[0] == '/' && path[1] != 's' && path[1] != 'd' && path[1] != '/' &&
		path[1] != '.');
}

/* Makes no system call. If it says no, the path is the kernel's alone. */
static inline bool vb_path_may_be_ours(int at, const char *path)
{
	return !vb_path_is_plainly_other(path) &&
	       ((*path != '/' && vb_may_be_stand_in(at)) || vb_path_has_our_name(path));
}

/*
 * `flags` may have AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH. False if the kernel is to answer. Keeps
 * errno.
 */
bool vb_path_resolve(struct vb_place *place, int at, const char *path, int flags);

/* If a real directory is one of the host's that has entries of ours, its inode; or 0. */
vb_inode vb_host_directory_at(int at, const char *path);
