/*
 * What a hostile card may do, and the list in which a user chooses among it.
 *
 * A list has items with commas between them:
 *
 *   NAME       this behaviour. With no such item, the list starts from "all".
 *   all        every behaviour except those that have to be named
 *   no-NAME    not this one
 *   @PROCESS[:QUEUE[:FIRST[-LAST]]]
 *              only these subjects are treated badly, as in @3fa2:qp1:5-9. There may be many.
 *
 * A subject is what one decision is about. Its name is the same in each run of a program:
 *
 *   PROCESS    four hex digits, from the program's name, its number of arguments, its MPI rank and
 *              the forks that led to it. Processes that agree in all those are treated alike.
 *   QUEUE      qpN, cqN or mrN: the process's Nth object of that kind, from 1. cm1 stands for the
 *              connection manager's messages, and wire1 for the packets that the process receives
 *   FIRST      from 1: a QP's Nth send request, a CQ's Nth completion, or the Nth such message
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

#define VB_HOSTILE_VARIABLE "VERBENA_HOSTILE" /* a list; unset or empty for a friendly card */

/* If a failure needs only one of several, the first of those in this order describes it best. */
enum vb_behaviour {
	VB_JUNK_FIELDS,
	VB_STALE_PAGES,
	VB_FULL_TIMERS,
	VB_SHORT_POLL,
	VB_SLOW_FLUSH,
	VB_ARM_RACE,
	VB_EMPTY_EVENT,
	VB_EARLY_DATA,
	VB_DISCONNECT_ORDER,
	VB_REPLY_FIRST,
	VB_RELAXED_ORDER,
	VB_LATE_ANSWER,
	VB_LATE_LANDING,
	VB_LATE_FETCH,
	VB_PASS_READ,
	VB_QP_ORDER,
	VB_CUT_OFF,
	VB_EARLY_COMPLETION,
	VB_BEHAVIOURS
};

/* The texts are whole sentences. */
struct vb_behaviour_info {
	const char *name;
	const char *does;
	const char *rule; /* that allows it */
	const char *cure;
	bool must_be_named;
};

extern const struct vb_behaviour_info vb_behaviours[VB_BEHAVIOURS];

static inline uint32_t vb_behaviour_bit(enum vb_behaviour behaviour)
{
	return UINT32_C(1) << behaviour;
}

enum vb_subject_kind {
	VB_SUBJECT_QP,
	VB_SUBJECT_CQ,
	VB_SUBJECT_MR,
	VB_SUBJECT_CM,
	VB_SUBJECT_WIRE,
	VB_SUBJECT_KINDS
};

extern const char *const vb_subject_kinds[VB_SUBJECT_KINDS];

/* One item that starts with '@'. */
struct vb_subject_range {
	uint16_t process;
	enum vb_subject_kind kind;
	uint32_t queue; /* 0 for all of the process's, of any kind */
	uint64_t first, last;
};

struct vb_hostile_list {
	uint32_t behaviours;		 /* a bit for each */
	struct vb_subject_range *ranges; /* the caller frees it. With none, all are subjects */
	size_t range_count;
};

/* The error names the item and what would be valid. After one there is nothing to free. */
bool vb_hostile_list_parse(struct vb_hostile_list *list, const char *text, struct vb_error *error);
