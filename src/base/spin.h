/* Waiting without a kernel queue: a back-off, and a lock for the threads of one process. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"
#include "base/lock_rank.h"

/* Spins at first, then yields, then sleeps. `*rounds` starts at 0. */
void vb_back_off(unsigned *rounds);

struct vb_spinlock {
	atomic_bool held;
#ifdef VB_CHECKS_LOCK_RANKS
	uint8_t rank; /* enum vb_lock_rank */
#endif
};

#define VB_SPINLOCK(rank)                                \
	{                                                \
		.held = false, VB_RANK_INITIALIZER(rank) \
	}

static inline void vb_spin_init(struct vb_spinlock *lock, enum vb_lock_rank rank VB_UNUSED)
{
	*lock = (struct vb_spinlock)VB_SPINLOCK(rank);
}

void vb_spin_lock_contended(struct vb_spinlock *lock);

static inline bool vb_spin_try_lock(struct vb_spinlock *lock)
{
	if (atomic_exchange_explicit(&lock->held, true, memory_order_acquire))
		return false;
	verbena_rank_count(lock->rank, 1);
	return true;
}

static inline void vb_spin_lock(struct vb_spinlock *lock)
{
	verbena_rank_check(lock->rank);
	if (vb_unlikely(!vb_spin_try_lock(lock)))
		vb_spin_lock_contended(lock);
}

static inline void vb_spin_unlock(struct vb_spinlock *lock)
{
	verbena_rank_count(lock->rank, -1);
	atomic_store_explicit(&lock->held, false, memory_order_release);
}
