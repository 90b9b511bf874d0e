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
 *   event         "post", "fetch", "land", "answer" or "complete" for the steps of a request, and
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

#define VB_JOURNAL_VARIABLE "VERBENA_JOURNAL"

enum {
	VB_JOURNAL_MOST_EVENTS = 200000
};
