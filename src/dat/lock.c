#include "dat/lock.h"

#include <sched.h>
#include <stdatomic.h>

#include "base/clock.h"

/* About what sleeping and being woken through the worker costs. */
#define SPIN_TIME (50 * VB_MICROSECOND)

enum {
	LONGEST_REST = 63
};

/*
 * Spinning only delays a peer that needs this CPU. So after each spin that fails, a thread goes
 * without for twice as many waits as the last time.
 */
static _Thread_local unsigned rest_length, rest_left;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint kept_out;

void vb_lock(void)
{
	if (vb_likely(!pthread_mutex_trylock(&mutex)))
		return;
	kept_out++;
	pthread_mutex_lock(&mutex);
	kept_out--;
}

void vb_unlock(void)
{
	pthread_mutex_unlock(&mutex);
}

void vb_give_way(void)
{
	if (!atomic_load_explicit(&kept_out, memory_order_relaxed))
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
	uint64_t spin_until = rest_left ? 0 : vb_now() + SPIN_TIME;

	*waiter = (struct vb_waiter){ .wake = PTHREAD_COND_INITIALIZER,
				      .deadline = vb_deadline(timeout) };
	waiter->spin_until = VB_MIN(spin_until, waiter->deadline);
	vb_list_append(waiters, &waiter->node);
}

void vb_waiter_end(struct vb_waiter *waiter)
{
	if (waiter->slept && rest_left)
		rest_left--;
	else if (waiter->spun)
		rest_left = rest_length =
			waiter->slept ? VB_MIN(2 * rest_length + 1, LONGEST_REST) : 0;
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
	vb_give_way();
	return true;
}

void vb_waiter_sleep(struct vb_waiter *waiter)
{
	struct timespec until = vb_timespec(waiter->deadline);
	int cancel_state;

	waiter->slept = true;
	/* A cancelled thread would take the lock, and its place in the list, with it. */
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_cond_clockwait(&waiter->wake, &mutex, CLOCK_MONOTONIC, &until);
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

/* Installed after the handlers of the libraries below, so this lock is taken before theirs. */
__attribute__((constructor)) static void install_hooks(void)
{
	pthread_atfork(vb_lock, vb_unlock, vb_unlock);
}
