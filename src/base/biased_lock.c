/* Grants a lock's favour to a thread, and ends it. */
#include "base/biased_lock.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

enum {
	MOST_DOUBLINGS = 10
};

VB_THREAD_LOCAL char vb_thread_mark;

static atomic_bool is_enabled;

static bool membarrier(int command)
{
	int saved_errno = errno;
	bool is_done = !syscall(SYS_membarrier, command, 0, 0);

	errno = saved_errno;
	return is_done;
}

void vb_biased_locks_enable(void)
{
	if (!is_enabled)
		is_enabled = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void vb_biased_grant(struct vb_biased_lock *lock)
{
	lock->turns = 0;
	if (!is_enabled || (lock->favourite && !vb_biased_favours_us(lock)))
		return;
	lock->favourite = vb_this_thread();
	lock->is_biased = true;
}

/* Afterwards, either we see that the favourite is inside, or it sees that the favour has ended. */
static void fence_other_threads(void)
{
	if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
		return;
	/*
	 * The program has since forbidden the call. No CPU keeps a store to itself for this long.
	 */
	is_enabled = false;

	int saved_errno = errno;
	struct timespec pause = vb_timespec(10 * VB_MILLISECOND);

	while (syscall(SYS_nanosleep, &pause, &pause) && errno == EINTR)
		;
	errno = saved_errno;
}

bool vb_biased_revoke(struct vb_biased_lock *lock)
{
	if (atomic_exchange(&lock->is_biased, false)) {
		fence_other_threads();
		lock->revocations += lock->revocations < MOST_DOUBLINGS;
	}
	if (!lock->is_inside)
		return true;
	vb_spin_unlock(&lock->spin);
	return false;
}

void vb_biased_lock_contended(struct vb_biased_lock *lock)
{
	unsigned rounds = 0;

	do {
		while (atomic_load_explicit(&lock->spin.held, memory_order_relaxed) ||
		       atomic_load_explicit(&lock->is_inside, memory_order_relaxed))
			vb_back_off(&rounds);
	} while (!vb_biased_try_lock(lock));
}
