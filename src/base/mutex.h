/* A mutex that has a rank. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "base/lock_rank.h"

struct vb_mutex {
	pthread_mutex_t native;
#ifdef VB_CHECKS_LOCK_RANKS
	enum vb_lock_rank rank;
#endif
};

#define VB_MUTEX(rank)                                                         \
	{                                                                      \
		.native = PTHREAD_MUTEX_INITIALIZER, VB_RANK_INITIALIZER(rank) \
	}

static inline void vb_mutex_lock(struct vb_mutex *mutex)
{
	verbena_rank_check(mutex->rank);
	pthread_mutex_lock(&mutex->native);
	verbena_rank_count(mutex->rank, 1);
}

static inline bool vb_mutex_try_lock(struct vb_mutex *mutex)
{
	if (pthread_mutex_trylock(&mutex->native))
		return false;
	verbena_rank_count(mutex->rank, 1);
	return true;
}

static inline void vb_mutex_unlock(struct vb_mutex *mutex)
{
	verbena_rank_count(mutex->rank, -1);
	pthread_mutex_unlock(&mutex->native);
}

/* In a forked child, where the thread that held it may not exist. */
static inline void vb_mutex_reset(struct vb_mutex *mutex)
{
	pthread_mutex_init(&mutex->native, NULL);
}
