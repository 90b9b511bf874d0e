/* Waits for a lock between processes, or takes it over from a dead holder. */
#include "fabric/lock.h"

#include "fabric/dying.h"

enum {
	TRY_SPINS = 64
};

VB_APART enum vb_lock_result vb_lock_try_contended(struct vb_lock *lock)
{
	for (int spin = 0; spin < TRY_SPINS; spin++) {
		vb_pid holder = atomic_load_explicit(&lock->holder, memory_order_relaxed);

		if ((!holder || vb_process_is_gone(holder)) &&
		    atomic_compare_exchange_strong(&lock->holder, &holder, vb_self))
			return holder ? VB_LOCK_INHERITED : VB_LOCK_TAKEN;
		vb_cpu_relax();
	}
	return VB_LOCK_BUSY;
}

enum vb_lock_result vb_lock_wait(struct vb_lock *lock)
{
	enum vb_lock_result result;
	unsigned rounds = 0;

	while ((result = vb_lock_try(lock)) == VB_LOCK_BUSY)
		vb_back_off(&rounds);
	return result;
}
