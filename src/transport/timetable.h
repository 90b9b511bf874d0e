/*
 * When each stage of a request is due, for a QP whose requests do not finish at once: the card is
 * hostile, or the path takes time. All is decided as a request is posted. A hostile card's times
 * are ticks of transport/pace.h, and a path's are nanoseconds. Call with the requester's lock.
 */
#pragma once

#include "transport/requester.h"

enum {
	VB_MOST_PIECES = 3
};

/* What the driver of link/local/scheduled.h has done of one request. */
struct vb_course {
	struct vb_execution execution;
	enum vb_outcome outcome;
	uint32_t psn, after;
	uint32_t landed;   /* bytes from the start that have gone ahead of the execution */
	uint32_t withheld; /* bytes from the start that follow it */
	uint64_t target;   /* the address of those, in their owner */
	uint64_t answer_due, completion_due;
	uint8_t piece;
	bool owes_answer, looped_back, waits_to_be_oldest;
};

/* How far a request has come on its path. */
enum vb_leg {
	VB_ARRIVED,
	VB_AWAITING_LINK, /* `not_before` is when it was posted */
	VB_TRAVELLING
};

struct vb_timing {
	struct vb_subject subject; /* with only the behaviours that strike it */
	uint64_t arrivals[VB_MOST_PIECES];
	uint8_t pieces;
	enum vb_leg leg;
	uint64_t not_before;  /* nanoseconds; for its next attempt, and then for its completion */
	uint64_t answer_time; /* nanoseconds on the way back */
	char *copy;	      /* its bytes, read early; or a READ's result, to be stored late */
	uint32_t copy_length;
	struct vb_course course;
};

/* What that driver has done of the whole queue. Positions: completed <= answered <= executed. */
struct vb_cursors {
	uint32_t answered, executed;
	uint32_t halted_until; /* a request before this has failed, so no more may start */
	uint32_t next_psn;
	unsigned open_fetches, unpassable_fetches, withheld_writes;
	bool reads_were_passed;
	struct vb_send_wqe *late_write; /* has completed, but not landed. Its bytes are inline */
	uint64_t late_write_due;
};

/* See transport/transit.h. */
struct vb_transit {
	uint32_t departed;     /* a position in the send queue */
	uint64_t link_free_at; /* when the last byte of the request before it has left */
	uint64_t next_due;     /* the soonest time that this run has waited for, or 0 */
	uint64_t lateness;     /* with which this run saw an arrival, or 0 */
	bool is_polled;
};

struct vb_timetable {
	uint32_t released, planned; /* positions in the send queue */
	uint32_t mask;	      /* the queue's, which a forked child may no longer be able to read */
	uint32_t fetches_end; /* the position after the last READ or atomic */
	uint32_t barrier;     /* no buffer is read until those before it have completed */
	uint64_t last_arrival;
	bool has_failed; /* a request has completed in error, so those behind it are flushed */
	struct vb_cursors cursors;
	struct vb_transit transit;
	struct vb_timing timings[];
};

/* The send queue of a tag-matching QP is the device's own, and peers post to it. */
bool vb_timetable_is_possible(const struct vb_requester *requester);

/* For a new QP, and whenever it has been modified. Sets `is_timed` on a hostile card. */
void vb_timetable_configure(struct vb_requester *requester);

/* Plans all that has been posted. If there is no memory, `requester->timetable` stays NULL. */
void vb_timetable_plan(struct vb_requester *requester, struct vb_guard *guard);

/* Frees what belongs to requests that have completed. */
void vb_timetable_release(struct vb_requester *requester);

/* For a QP that is reset or destroyed. */
void vb_timetable_forget(struct vb_requester *requester);

/* For a request that is in the queue and has been planned. */
static inline struct vb_timing *vb_timing_of(const struct vb_requester *requester,
					     const struct vb_send_wqe *wqe)
{
	const struct vb_sq_record *sq = &requester->qp->sq;

	return &requester->timetable
			->timings[(vb_arena_ref(requester->arena, wqe) - sq->ring) / sq->stride];
}

static inline bool vb_timing_has(const struct vb_timing *timing, enum vb_behaviour behaviour)
{
	return vb_subject_suffers(&timing->subject, behaviour);
}

/* Gives `copy` room for the whole message. False if that would take too much memory. */
bool vb_timing_reserve_copy(struct vb_timing *timing, uint32_t length);

/* Reads the request's buffer now, if it can. vb_requester_prepare() then finds the copy. */
void vb_timetable_fetch(struct vb_requester *requester, struct vb_guard *guard,
			const struct vb_send_wqe *wqe);

/* Adds a step of a request to the journal. `also` has behaviours that struck only at this step. */
void vb_timetable_note(const struct vb_requester *requester, const struct vb_send_wqe *wqe,
		       const char *event, uint32_t also, const char *text);

/* Whether a timer that the oldest request has started is to run for as long as a card's would. */
bool vb_timetable_takes_full_time(const struct vb_requester *requester);

/* Each of the rest has the QP run again, if it says no. */

/* For the wire, which sends a whole request at once. True for a QP that has no timetable. */
bool vb_timetable_lets_go(struct vb_requester *requester, const struct vb_send_wqe *wqe);

/* For the wire: whether the acknowledgement that has come for the oldest request may be taken. */
bool vb_timetable_lets_complete(struct vb_requester *requester);

/* For a QP in ERR. */
bool vb_timetable_lets_flush(struct vb_requester *requester);
