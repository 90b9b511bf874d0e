/* The provider's one lock, and how a thread spins and then sleeps while it waits for an event. */
#include "dat/lock.h"

#include <sched.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/lifecycle.h"
#include "base/mutex.h"

/* A waiter spins for about as long as it would take to sleep and be woken by the worker. */
#define SPIN_TIME (50 * VB_MICROSECOND)

enum {
	MAX_SPIN_BACKOFF = 63
};

/*
 * Spinning delays a peer that needs this CPU. So after each spin that finds nothing, a thread skips
 * spinning for twice as many waits as it did the last time.
 */
static _Thread_local unsigned spin_backoff, waits_without_spin;

static struct vb_mutex mutex = VB_MUTEX(VB_RANK_DAT);
static atomic_uint blocked_threads;

void vb_lock(void)
{
	if (vb_likely(vb_mutex_try_lock(&mutex)))
		return;
	blocked_threads++;
	vb_mutex_lock(&mutex);
	blocked_threads--;
}

void vb_unlock(void)
{
	vb_mutex_unlock(&mutex);
}

void vb_yield_lock(void)
{
	if (!atomic_load_explicit(&blocked_threads, memory_order_relaxed))
		return;
	vb_unlock();
	sched_yield();
	vb_lock();
}

uint64_t vb_deadline(DAT_TIMEOUT timeout)
{
	return timeout == DAT_TIMEOUT_INFINITE ? VB_NEVER : vb_now() + timeout * VB_MICROSECOND;
}

void vb_waiter_begin(struct vb_waiter *waiter, struct vb_list *waiters, DAT_TIMEOUT timeout)
{
	uint64_t spin_until = waits_without_spin ? 0 : vb_now() + SPIN_TIME;

	*waiter = (struct vb_waiter){ .wake = PTHREAD_COND_INITIALIZER,
				      .deadline = vb_deadline(timeout) };
	waiter->spin_until = VB_MIN(spin_until, waiter->deadline);
	vb_list_append(waiters, &waiter->node);
}

void vb_waiter_end(struct vb_waiter *waiter)
{
	if (waiter->slept && waits_without_spin)
		waits_without_spin--;
	else if (waiter->spun)
		waits_without_spin = spin_backoff =
			waiter->slept ? VB_MIN(2 * spin_backoff + 1, MAX_SPIN_BACKOFF) : 0;
	if (!waiter->aborted)
		vb_list_remove(&waiter->node);
	pthread_cond_destroy(&waiter->wake);
}

bool vb_waiter_spin(struct vb_waiter *waiter)
{
	if (vb_now() >= waiter->spin_until)
		return false;
	waiter->spun = true;
	vb_cpu_relax();
	vb_yield_lock();
	return true;
}

void vb_waiter_sleep(struct vb_waiter *waiter)
{
	struct timespec until = vb_timespec(waiter->deadline);
	int cancel_state;

	waiter->slept = true;
	/* A thread that was cancelled here would keep the lock and stay in the list of waiters. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_cond_clockwait(&waiter->wake, &mutex.native, CLOCK_MONOTONIC, &until);
	pthread_setcancelstate(cancel_state, NULL);
}

bool vb_waiter_expired(const struct vb_waiter *waiter)
{
	return vb_now() >= waiter->deadline;
}

void vb_waiters_wake(struct vb_list *waiters)
{
	vb_list_for_each(node, waiters)
		pthread_cond_signal(&vb_container_of(node, struct vb_waiter, node)->wake);
}

void vb_waiters_abort(struct vb_list *waiters)
{
	vb_waiters_wake(waiters);
	for (struct vb_list *node; (node = vb_list_take(waiters));)
		vb_container_of(node, struct vb_waiter, node)->aborted = true;
}

/* The lock is held across a fork, so that the child never gets state that is half changed. */
__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_DAT, &(struct vb_lifecycle_hooks){ .prepare = vb_lock,
									 .parent = vb_unlock,
									 .child = vb_unlock });
}
