/*
 * A process counts as dead once its service thread has ended, but another of its threads may still
 * be in the kernel, finishing a copy to somebody's memory. So such a thread marks its guard with a
 * robust futex of its own, which the kernel clears when that thread has ended too.
 */
#pragma once

#include "fabric/process.h"

/* Bracket a system call that copies to or from registered memory. They do not nest. */
void vb_kernel_copy_begin(void);
void vb_kernel_copy_end(void);

static inline bool vb_guard_is_copying(const struct vb_guard *guard)
{
	return atomic_load(&guard->copier) & FUTEX_TID_MASK;
}

/* Whether a process is dead, and can change nothing any more. */
bool vb_process_is_gone(vb_pid id);
