/*
 * The files that a kernel would have made for our devices under /sys and /dev. The tree is stored
 * nowhere: the shim and `--sysfs mount` ask for each file when a program does.
 */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "base/compiler.h"

/* Our PCI devices have a domain of their own, so that none clashes with a device of the host's. */
#define VB_PCI_DOMAIN "5642"

enum {
	VB_SYSFS_NAME_MAX = 64,
	VB_SYSFS_PATH_MAX = 256,
	VB_SYSFS_TEXT_MAX = 1024
};

/* Names a file, in the same way in every process of a node. It has 31 bits, and 0 is none. */
typedef uint32_t vb_inode;

#define VB_SYSFS_ROOT ((vb_inode)1)

enum vb_file_type {
	VB_FILE_NONE,
	VB_FILE_HOSTS, /* a directory of the host's, on the way to ours */
	VB_FILE_DIRECTORY,
	VB_FILE_ATTRIBUTE,
	VB_FILE_LINK,
	VB_FILE_DEVICE
};

/* Takes any number. The other functions need one that has a type. */
VB_EXPORT enum vb_file_type verbena_sysfs_type(vb_inode inode);

VB_EXPORT vb_inode verbena_sysfs_parent(vb_inode inode);

/* A directory's entries, without . and .., by position. 0 after the last. */
VB_EXPORT vb_inode verbena_sysfs_child(vb_inode directory, unsigned position,
				       char name[VB_SYSFS_NAME_MAX]);

/* The entry that has a name, which needs no terminator; or 0. */
VB_EXPORT vb_inode verbena_sysfs_find(vb_inode directory, const char *name, size_t length);

/* The absolute path, without links. That of the root is empty. */
VB_EXPORT void verbena_sysfs_path(vb_inode inode, char path[VB_SYSFS_PATH_MAX]);

VB_EXPORT void verbena_sysfs_stat(vb_inode inode, struct stat *status);

/* An attribute's text as it is now, or a link's target. Returns 0 or an errno value. */
VB_EXPORT int verbena_sysfs_read(vb_inode inode, char text[VB_SYSFS_TEXT_MAX]);

/* How many bytes that gave. One file is not text. */
VB_EXPORT size_t verbena_sysfs_length(vb_inode inode, const char *text);
