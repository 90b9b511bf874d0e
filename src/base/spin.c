/* The back-off, and waiting for a spinlock that is held. */
#include "base/spin.h"

#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum {
	SPIN_ROUNDS = 128,
	YIELD_ROUNDS = SPIN_ROUNDS + 256,
	SHORT_SLEEP_ROUNDS = YIELD_ROUNDS + 64
};

void vb_back_off(unsigned *rounds)
{
	if (*rounds < SPIN_ROUNDS) {
		vb_cpu_relax();
	} else if (*rounds < YIELD_ROUNDS) {
		sched_yield();
	} else {
		struct timespec pause = vb_timespec(
			*rounds < SHORT_SLEEP_ROUNDS ? 50 * VB_MICROSECOND : VB_MILLISECOND);

		/* The libc call is a cancellation point, and callers hold locks. */
		syscall(SYS_nanosleep, &pause, NULL);
	}
	if (*rounds < SHORT_SLEEP_ROUNDS)
		++*rounds;
}

VB_APART void vb_spin_lock_contended(struct vb_spinlock *lock)
{
	unsigned rounds = 0;

	do {
		while (atomic_load_explicit(&lock->held, memory_order_relaxed))
			vb_back_off(&rounds);
	} while (!vb_spin_try_lock(lock));
}
