/*
 * A spinlock that costs its usual holder no atomic instruction. Once one thread has taken it many
 * times running, that favourite only sets a flag. Any other thread first ends the favour, and pays
 * for the favourite's missing fence with membarrier(2).
 */
#pragma once

#include "base/spin.h"

enum {
	/*
	 * Ending the favour takes microseconds, which this many turns have saved many times over.
	 */
	VB_TURNS_TO_FAVOUR = 4096
};

struct vb_biased_lock {
	struct vb_spinlock spin;
	atomic_bool is_biased;
	atomic_bool is_inside; /* the favourite has it, without `spin` */
	/* Set once, so that only one thread ever writes `is_inside`. */
	const void *_Atomic favourite;
	const void *last_holder; /* under `spin`, like the rest */
	unsigned turns;
	unsigned revocations; /* each doubles the turns that the favour takes to win */
};

extern VB_THREAD_LOCAL char vb_thread_mark;

/* Tells threads apart as pthread_self() does, without a call. */
static inline const void *vb_this_thread(void)
{
	return &vb_thread_mark;
}

/* Until this is called, no lock is biased. In a process with threads it takes milliseconds. */
void vb_biased_locks_enable(void);

static inline void vb_biased_init(struct vb_biased_lock *lock, enum vb_lock_rank rank)
{
	*lock = (struct vb_biased_lock){ 0 };
	vb_spin_init(&lock->spin, rank);
}

static inline bool vb_biased_favours_us(const struct vb_biased_lock *lock)
{
	return atomic_load_explicit(&lock->favourite, memory_order_relaxed) == vb_this_thread();
}

static inline bool vb_biased_enter(struct vb_biased_lock *lock)
{
	if (!vb_biased_favours_us(lock) ||
	    !atomic_load_explicit(&lock->is_biased, memory_order_relaxed) ||
	    atomic_load_explicit(&lock->is_inside, memory_order_relaxed))
		return false;
	atomic_store_explicit(&lock->is_inside, true, memory_order_relaxed);
	atomic_signal_fence(memory_order_seq_cst);
	if (vb_likely(atomic_load_explicit(&lock->is_biased, memory_order_acquire))) {
		verbena_rank_count(lock->spin.rank, 1);
		return true;
	}
	atomic_store_explicit(&lock->is_inside, false, memory_order_release);
	return false;
}

/* With `spin`: ends the favour. False, with `spin` released, if the favourite is still inside. */
VB_COLD bool vb_biased_revoke(struct vb_biased_lock *lock);

VB_COLD void vb_biased_lock_contended(struct vb_biased_lock *lock);
VB_COLD void vb_biased_grant(struct vb_biased_lock *lock);

static inline bool vb_biased_try_lock(struct vb_biased_lock *lock)
{
	if (vb_biased_enter(lock))
		return true;
	if (!vb_spin_try_lock(&lock->spin))
		return false;
	return vb_likely(!atomic_load_explicit(&lock->is_biased, memory_order_relaxed) &&
			 !atomic_load_explicit(&lock->is_inside, memory_order_acquire)) ||
	       vb_biased_revoke(lock);
}

static inline void vb_biased_lock(struct vb_biased_lock *lock)
{
	verbena_rank_check(lock->spin.rank);
	if (vb_unlikely(!vb_biased_try_lock(lock)))
		vb_biased_lock_contended(lock);
}

static inline void vb_biased_unlock(struct vb_biased_lock *lock)
{
	if (vb_biased_favours_us(lock) &&
	    atomic_load_explicit(&lock->is_inside, memory_order_relaxed)) {
		verbena_rank_count(lock->spin.rank, -1);
		atomic_store_explicit(&lock->is_inside, false, memory_order_release);
		return;
	}
	lock->turns = lock->last_holder == vb_this_thread() ? lock->turns + 1 : 0;
	lock->last_holder = vb_this_thread();
	if (vb_unlikely(lock->turns >> lock->revocations >= VB_TURNS_TO_FAVOUR))
		vb_biased_grant(lock);
	vb_spin_unlock(&lock->spin);
}
