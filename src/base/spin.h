/* Waiting without a kernel queue: a back-off, and a lock for the threads of one process. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"

/* Spins at first, then yields, then sleeps. `*rounds` starts at 0. */
void vb_back_off(unsigned *rounds);

struct vb_spinlock {
	atomic_bool held;
};

void vb_spin_lock_contended(struct vb_spinlock *lock);

static inline bool vb_spin_try_lock(struct vb_spinlock *lock)
{
	return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

static inline void vb_spin_lock(struct vb_spinlock *lock)
{
	if (vb_unlikely(!vb_spin_try_lock(lock)))
		vb_spin_lock_contended(lock);
}

static inline void vb_spin_unlock(struct vb_spinlock *lock)
{
	atomic_store_explicit(&lock->held, false, memory_order_release);
}
