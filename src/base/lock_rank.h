/*
 * The order in which a thread may take the locks of its process. It may wait only for a lock whose
 * rank is later than that of every lock it holds. Builds with a sanitizer check this.
 */
#pragma once

#include "base/compiler.h"

enum vb_lock_rank {
	/* Held between two calls of the program's, as from ibv_start_poll to ibv_end_poll. */
	VB_RANK_PROGRAM,
	VB_RANK_SERVICE_CALLBACK,
	VB_RANK_CM,
	VB_RANK_MEMBERSHIP,
	VB_RANK_FAULT_PLAN,
	VB_RANK_CONTEXTS,
	VB_RANK_WIRE_RECEIVER,
	VB_RANK_PROGRESS,
	VB_RANK_REQUESTER,
	VB_RANK_WIRE_SERVICE,
	VB_RANK_WIRE_SENDER,
	VB_RANK_CM_BACKLOG,
	VB_RANK_RECEIVE_POST,
	VB_RANK_CQ,
	VB_RANK_CHECK,
	VB_RANK_PEERS,
	VB_RANK_JOIN,
	VB_RANK_TIMERS,
	VB_RANK_ARENAS,
	VB_RANK_MAILBOXES,
	VB_RANK_GUARD_HOLDERS,
	VB_RANK_PAGE_MOVES,
	VB_RANK_REGIONS,
	/* Nothing is taken under these. */
	VB_RANK_LEAF,
	VB_RANKS
};

#ifdef VB_CHECKS_LOCK_RANKS
/* Reports a lock that is out of order, and ends the process as any sanitizer's finding does. */
VB_EXPORT void verbena_rank_check(enum vb_lock_rank rank);
VB_EXPORT void verbena_rank_count(enum vb_lock_rank rank, int change);
#else
#define verbena_rank_check(rank) ((void)0)
#define verbena_rank_count(rank, change) ((void)0)
#endif
