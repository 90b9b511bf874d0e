/* The one lock over all of the provider's state, and waiting under it. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/list.h"
#include "dat/calls.h"

void vb_lock(void);
void vb_unlock(void);

static inline void vb_unlock_at_exit(const bool *scope VB_UNUSED)
{
	vb_unlock();
}

/* Holds the lock until the end of the block. */
#define VB_LOCKED \
	const bool locked_ VB_UNUSED __attribute__((cleanup(vb_unlock_at_exit))) = (vb_lock(), true)

/* Lets any thread that is blocked on the lock run. Call it after a poll that found nothing. */
void vb_yield_lock(void);

/* A thread in a wait call. It lives on that thread's stack, so it outlasts what it waits for. */
struct vb_waiter {
	struct vb_list node;
	pthread_cond_t wake;
	uint64_t spin_until, deadline;
	bool spun, slept;
	bool aborted; /* the object is gone */
};

void vb_waiter_begin(struct vb_waiter *waiter, struct vb_list *waiters, DAT_TIMEOUT timeout);
void vb_waiter_end(struct vb_waiter *waiter);

/* Lets go of the lock for a moment. False, without doing so, once it is time to sleep. */
bool vb_waiter_spin(struct vb_waiter *waiter);
void vb_waiter_sleep(struct vb_waiter *waiter);
bool vb_waiter_expired(const struct vb_waiter *waiter);

void vb_waiters_wake(struct vb_list *waiters);
void vb_waiters_abort(struct vb_list *waiters);

/* The moment at which a timeout that starts now ends. */
uint64_t vb_deadline(DAT_TIMEOUT timeout);
