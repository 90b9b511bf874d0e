/*
 * The order in which a thread may take the locks of its process. It may wait only for a lock whose
 * rank is later than that of every lock it holds. Builds with a sanitizer check this.
 */
#pragma once

#include "base/compiler.h"

#define VB_LOCK_RANKS(X)                                                                       \
	/* Held between two calls of the program's, as from ibv_start_poll to ibv_end_poll. */ \
	X(PROGRAM)                                                                             \
	X(DAT)                                                                                 \
	X(RSOCKET)                                                                             \
	X(RSOCKET_TABLE)                                                                       \
	X(MEMBERSHIP)                                                                          \
	X(SERVICE_CALLBACK)                                                                    \
	X(CM)                                                                                  \
	X(FAULT_PLAN)                                                                          \
	X(PACE)                                                                                \
	X(CONTEXTS)                                                                            \
	X(WIRE_RECEIVER)                                                                       \
	X(PROGRESS)                                                                            \
	X(REQUESTER)                                                                           \
	X(WIRE_SERVICE)                                                                        \
	X(WIRE_SENDER)                                                                         \
	X(WIRE_WINDOWS)                                                                        \
	X(WIRE_ACK)                                                                            \
	X(CM_BACKLOG)                                                                          \
	X(RECEIVE_POST)                                                                        \
	X(CQ)                                                                                  \
	X(CHECK)                                                                               \
	X(DEVTOOLS)                                                                            \
	X(TRACE)                                                                               \
	X(PEERS)                                                                               \
	X(JOIN)                                                                                \
	X(TIMERS)                                                                              \
	X(ARENAS)                                                                              \
	X(MAILBOXES)                                                                           \
	X(GUARD_HOLDERS)                                                                       \
	X(PAGE_MOVES)                                                                          \
	X(REGIONS)                                                                             \
	/* Nothing is taken under these. */                                                    \
	X(LEAF)

#define VB_RANK_ENUMERATOR(name) VB_RANK_##name,
enum vb_lock_rank {
	VB_LOCK_RANKS(VB_RANK_ENUMERATOR) VB_RANKS
};

#ifdef VB_CHECKS_LOCK_RANKS
/* Reports a lock that is out of order, and ends the process as any sanitizer's finding does. */
VB_SHARED void verbena_rank_check(enum vb_lock_rank rank);
VB_SHARED void verbena_rank_count(enum vb_lock_rank rank, int change);
#define VB_RANK_INITIALIZER(value) .rank = (value)
#else
#define VB_RANK_INITIALIZER(value)
#define verbena_rank_check(rank) ((void)0)
#define verbena_rank_count(rank, change) ((void)0)
#endif
