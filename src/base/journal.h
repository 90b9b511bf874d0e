/*
 * The file in which every process of a hostile run notes what the card did, for `verbena explore`.
 *
 * Whoever wants one makes an empty file and names it in VB_JOURNAL_VARIABLE. Each line is a JSON
 * object, added with one write(), so a crash or a hang loses nothing. Most lines are events:
 *
 *   {"time": 81234567, "pid": 7, "process": "3fa2", "queue": "qp1", "number": 5, "event": "post",
 *    "behaviours": ["late-fetch"], "qpn": 291, "opcode": "SEND", "length": 64, "wr_id": "0x1",
 *    "stack": 2, "text": "is posted"}
 *
 *   time          nanoseconds of CLOCK_MONOTONIC
 *   process, queue, number   the subject, as base/behaviours.h names it
 *   event         "post", "land", "answer" or "complete" for the steps of a request, and
 *                 "decision" for all else
 *   behaviours    those that were applied to the subject. A request that is spared has none, and is
 *                 noted all the same
 *   qpn, opcode, length, wr_id   only for a request
 *   stack         only if the program's own call led to the event
 *   text          what happened, to follow the subject's name in a timeline
 *
 * A stack's frames, innermost first, are given once for each pid, before the first use:
 *
 *   {"pid": 7, "stack": 2, "frames": [{"function": "main", "module": "/bin/x", "offset": 4711}]}
 *
 * A function that has no known name has "". A process stops after VB_JOURNAL_MOST_EVENTS events.
 */
#pragma once

#include "base/hostile.h"

#define VB_JOURNAL_VARIABLE "VERBENA_JOURNAL"

enum {
	VB_JOURNAL_MOST_EVENTS = 200000
};

struct vb_journal_request {
	const char *opcode;
	uint64_t wr_id;
	uint32_t qpn, length;
};

struct vb_journal_event {
	const struct vb_subject *subject;
	const char *name; /* NULL for "decision" */
	uint32_t behaviours;
	const struct vb_journal_request *request; /* or NULL */
	bool has_stack;				  /* the program's own call led to it */
};

/* NULL if no journal is kept. */
extern const char *vb_journal_path;

/* Reads the environment. */
void vb_journal_start(void);

/* Does nothing if no journal is kept. Keeps errno. */
void vb_journal_note(const struct vb_journal_event *event, const char *text);

/* The same for a decision about a subject that is not a request. */
static inline void vb_journal_decision(const struct vb_subject *subject,
				       enum vb_behaviour behaviour, bool has_stack,
				       const char *text)
{
	if (vb_unlikely(vb_journal_path))
		vb_journal_note(
			&(struct vb_journal_event){ .subject = subject,
						    .behaviours = vb_behaviour_bit(behaviour),
						    .has_stack = has_stack },
			text);
}
