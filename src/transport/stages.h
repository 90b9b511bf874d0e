/*
 * The stages of a request between two QPs that one process can reach: fetch, travel, execute,
 * answer and complete. They hold the rules; a driver decides only when each runs. The wire runs the
 * same rules packet by packet, from sequence.h, responder.h, answer.h and retry.h.
 *
 * A driver holds the requester's lock, asks vb_schedule_admit(), and runs the stages in order. Once
 * one fails it skips to vb_stage_answer(). What a stage looks up lasts until the guard is dropped,
 * so a driver that pauses drops it, and later repeats fetch and travel, which change nothing when
 * they succeed.
 */
#pragma once

#include "transport/grh.h"
#include "transport/requester.h"

/* One attempt at a request. */
struct vb_attempt {
	struct vb_requester *requester;
	const struct vb_send_wqe *wqe;
	struct vb_execution *execution; /* outlives the attempt */
	uint32_t psn;			/* of its first packet */
	uint32_t after;			/* see vb_requester_place() */

	/* For a driver that spreads a request out. It sets them before vb_stage_execute(). */
	uint32_t skipped; /* bytes at the start of a WRITE, which vb_stage_land() is to land */
	char *staging;	  /* where a READ's result waits for vb_stage_store(); or NULL */

	struct vb_request request;
	struct vb_responder responder;
	enum vb_outcome landing; /* why a READ's answer will not be stored */
	uint8_t min_rnr_timer;
	bool is_duplicate;
	bool answers_elsewhere; /* the responder is connected to another QP */
	bool answer_is_lost;	/* the path back is cut */
	bool looped_back;	/* it may have completed a receive on the requester's own send CQ */
	union vb_grh grh;
	struct vb_spans data;
};

/*
 * For the oldest request. For a later one the driver then sets `wqe`'s own `execution` and `psn`.
 */
void vb_attempt_begin(struct vb_attempt *attempt, struct vb_requester *requester,
		      struct vb_guard *guard, const struct vb_send_wqe *wqe);

/* Makes the local checks, and finds the request's bytes. `request.data` then leads to them. */
enum vb_outcome vb_stage_fetch(struct vb_attempt *attempt);

/* Finds the responder, and checks that it would accept the request's packets. */
enum vb_outcome vb_stage_travel(struct vb_attempt *attempt);

/* The responder does what is asked. It happens once, however often the request is tried. */
enum vb_outcome vb_stage_execute(struct vb_attempt *attempt);

/* What the requester learns of `outcome`, which is how the earlier stages ended. */
enum vb_outcome vb_stage_answer(struct vb_attempt *attempt, enum vb_outcome outcome);

/* For the oldest request. Drops the guard's names. False if it has to be tried again. */
bool vb_stage_complete(struct vb_attempt *attempt, enum vb_outcome outcome);

/* The rest of the stages are only for a driver that spreads a request out. */

/*
 * After travel. Lands some bytes of a WRITE or a SEND, and does not execute it. A SEND's land only
 * if it is sure which receive it will take, and vb_stage_execute() lands them all again.
 */
enum vb_outcome vb_stage_land(struct vb_attempt *attempt, uint32_t start, uint32_t end);

/* In place of travel, for a request that has been executed. */
enum vb_outcome vb_stage_return(struct vb_attempt *attempt);

/* After that: replaces a READ's result with the bytes that are there now. */
enum vb_outcome vb_stage_read_again(struct vb_attempt *attempt);

/* Stores a READ's result from `staging`. */
enum vb_outcome vb_stage_store(struct vb_attempt *attempt);

/*
 * Whether any request to this responder, which has been found, would pass through travel and answer
 * untouched. That holds until the fabric's count of changes moves, so a driver may remember it.
 */
bool vb_stages_are_plain(struct vb_requester *requester, const struct vb_qp_record *peer);
