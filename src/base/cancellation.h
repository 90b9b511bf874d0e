/*
 * rdma-core's verbs are single ioctls, so pthread_cancel() never stops one half way. Ours open,
 * read and close files under locks, and libc would act on a cancellation in each of those calls.
 */
#pragma once

#include <pthread.h>

static inline int vb_cancellation_disable(void)
{
	int before;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
	return before;
}

static inline void vb_cancellation_restore(const int *before)
{
	pthread_setcancelstate(*before, NULL);
}

/* Puts off cancellation until the end of the enclosing block. */
#define VB_NO_CANCELLATION                                                                    \
	const int vb_cancel_state __attribute__((cleanup(vb_cancellation_restore), unused)) = \
		vb_cancellation_disable()
