#include "base/lock_rank.h"

#ifdef VB_CHECKS_LOCK_RANKS
#include <stdlib.h>

#include "base/error.h"

static VB_THREAD_LOCAL int held[VB_RANKS];

void verbena_rank_check(enum vb_lock_rank rank)
{
	for (int later = rank; rank != VB_RANK_PROGRAM && later < VB_RANKS; later++) {
		if (held[later]) {
			vb_log("lock of rank %d taken under one of rank %d: see base/lock_rank.h",
			       rank, later);
			abort();
		}
	}
}

/* A forked child frees locks that another thread of its parent held. */
void verbena_rank_count(enum vb_lock_rank rank, int change)
{
	held[rank] = VB_MAX(held[rank] + change, 0);
}
#endif
