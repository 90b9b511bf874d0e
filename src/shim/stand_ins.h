/*
 * Real files that stand in for ours wherever the kernel needs one: as a descriptor, and as the
 * working directory. An attribute's is a memfd that holds its text. A directory's is an empty one
 * that has been removed already. Each bears its inode in its time of modification, so it keeps its
 * meaning through dup, fork and exec, and needs no table and no clean-up.
 */
#pragma once

#include <fcntl.h>
#include <stdatomic.h>

#include "provider/sysfs/tree.h"

/* These only spare other paths a system call. Once either says maybe, it always will. */
extern atomic_bool vb_has_made_stand_ins;
extern _Atomic enum vb_whereabouts {
	VB_CWD_UNKNOWN,
	VB_CWD_ELSEWHERE,
	VB_CWD_MAYBE_OURS
} vb_whereabouts;

static inline bool vb_may_be_stand_in(int at)
{
	return at == AT_FDCWD ? vb_whereabouts != VB_CWD_ELSEWHERE : vb_has_made_stand_ins;
}

/* As open() would. */
int vb_stand_in_open(vb_inode inode, int flags);

/* The file that a descriptor or AT_FDCWD stands in for, or 0. Keeps errno. */
vb_inode vb_stand_in_at(int at);

/* The same from what the kernel has said of it. */
vb_inode vb_stand_in_of(const struct stat *status);

/*
 * If the descriptor stands in for an attribute, gives it the present text, and notes that its next
 * read() is due to do the same. Keeps errno.
 */
void vb_stand_in_refresh(int fd);

enum {
	VB_DUE_SLOTS = 1024
};

/* One more than each such descriptor. It is a hint, since the number may have been used again. */
extern _Atomic unsigned vb_due_descriptors[VB_DUE_SLOTS];

static inline _Atomic unsigned *vb_due_slot(int fd)
{
	return &vb_due_descriptors[(unsigned)fd % VB_DUE_SLOTS];
}
