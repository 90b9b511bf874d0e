/* Checks the order of locks, in builds with a sanitizer. */
#include "base/lock_rank.h"

#ifdef VB_CHECKS_LOCK_RANKS
#include <sanitizer/common_interface_defs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define NAME_OF(name) #name,
static const char *const names[] = { VB_LOCK_RANKS(NAME_OF) };

static VB_THREAD_LOCAL int held[VB_RANKS];

void verbena_rank_check(enum vb_lock_rank rank)
{
	for (int later = rank; rank != VB_RANK_PROGRAM && later < VB_RANKS; later++) {
		if (held[later]) {
			dprintf(STDERR_FILENO,
				"verbena: the %s lock is taken under the %s lock, against the "
				"order in base/lock_rank.h\n",
				names[rank], names[later]);
			__sanitizer_print_stack_trace();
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
