/*
 * A lock between processes. It names its holder, so that it can be taken over from a dead one. The
 * data path only ever tries it: the holder may be stopped in a debugger.
 */
#pragma once

#include "base/spin.h"
#include "fabric/process.h"

enum vb_lock_result {
	VB_LOCK_BUSY,
	VB_LOCK_TAKEN,
	VB_LOCK_INHERITED, /* taken from a dead holder, whose work may be half done */
};

enum vb_lock_result vb_lock_try_contended(struct vb_lock *lock);

/* Spins for about as long as a running holder needs, then gives up. */
static inline enum vb_lock_result vb_lock_try(struct vb_lock *lock)
{
	vb_pid nobody = 0;

	if (vb_likely(atomic_compare_exchange_strong_explicit(
		    &lock->holder, &nobody, vb_self, memory_order_acquire, memory_order_relaxed)))
		return VB_LOCK_TAKEN;
	return vb_lock_try_contended(lock);
}

/* Waits as long as the holder lives. For the control path. */
enum vb_lock_result vb_lock_wait(struct vb_lock *lock);

static inline void vb_lock_release(struct vb_lock *lock)
{
	atomic_store_explicit(&lock->holder, 0, memory_order_release);
}

/* Lets go of an inherited lock without repairing anything: its next holder inherits it too. */
static inline void vb_lock_abandon(struct vb_lock *lock)
{
	atomic_store_explicit(&lock->holder, VB_PID_NEVER_ALIVE, memory_order_release);
}
