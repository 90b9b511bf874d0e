/* Takes each request through its arrival, its answer and its completion, as they fall due. */
#include "link/local/scheduled.h"

#include <stdlib.h>

#include "base/clock.h"
#include "link/local/local.h"
#include "transport/retry.h"
#include "transport/schedule.h"
#include "transport/sequence.h"
#include "transport/stages.h"
#include "transport/transit.h"
#include "transport/write_target.h"

enum {
	/* Long enough for the next request to arrive first, even if that is bulky. */
	PASSING_TICKS = 100,
	LONGEST_LATE_WRITE = 1 << 20,
};

struct run {
	struct vb_requester *requester;
	struct vb_sq_record *sq;
	struct vb_cursors *cursors;
	struct vb_guard *guard;
	bool wake_me;
	bool hurries;	 /* the QP has stopped, so what has been executed ends at once */
	bool is_waiting; /* for something other than a tick */
};

/* One request, while a step of it is taken. */
struct step {
	struct run *run;
	uint32_t position;
	const struct vb_send_wqe *wqe;
	const struct vb_operation *operation;
	struct vb_timing *timing;
	struct vb_course *course;
};

static struct step step_at(struct run *run, uint32_t position)
{
	const struct vb_send_wqe *wqe = vb_sq_slot(run->requester->arena, run->sq, position);
	struct vb_timing *timing = &run->requester->timetable->timings[position & run->sq->mask];

	return (struct step){ run,    position,	      wqe, &vb_operations[wqe->opcode],
			      timing, &timing->course };
}

static bool is_oldest(const struct step *step)
{
	return step->position == step->run->sq->completed;
}

static void note(const struct step *step, const char *event, uint32_t also, const char *text)
{
	vb_timetable_note(step->run->requester, step->wqe, event, also, text);
}

static void begin(const struct step *step, struct vb_attempt *attempt)
{
	vb_attempt_begin(attempt, step->run->requester, step->run->guard, step->wqe);
	attempt->execution = &step->course->execution;
	attempt->psn = step->course->psn;
}

static bool has_reached(struct run *run, uint64_t tick)
{
	return run->hurries || vb_pace_has_reached(&run->requester->paced, tick);
}

static bool has_waited(const struct step *step)
{
	struct run *run = step->run;

	if (run->hurries || vb_transit_is_over(run->requester, step->timing))
		return true;
	run->is_waiting = true;
	return false;
}

static uint64_t after_delay(const struct step *step, enum vb_behaviour behaviour, bool is_long)
{
	return vb_pace_after(vb_pace_now(),
			     vb_subject_delay(&step->timing->subject, behaviour, is_long));
}

/* Requests also complete without us: when they are flushed, and when they fail as the oldest. */
static void follow_completions(struct run *run)
{
	struct vb_cursors *cursors = run->cursors;
	uint32_t completed = run->sq->completed;

	if ((int32_t)(completed - cursors->answered) > 0) {
		cursors->answered = completed;
		cursors->open_fetches = cursors->unpassable_fetches = cursors->withheld_writes = 0;
		cursors->reads_were_passed = false;
	}
	if ((int32_t)(completed - cursors->executed) > 0)
		cursors->executed = completed;
	if ((int32_t)(completed - cursors->halted_until) > 0)
		cursors->halted_until = completed;
	vb_timetable_release(run->requester);
}

/* The request has ended in `outcome`, and only its completion is left. */
static void conclude(const struct step *step, enum vb_outcome outcome)
{
	uint32_t *halted_until = &step->run->cursors->halted_until;

	step->course->outcome = outcome;
	if (outcome && (int32_t)(step->position - *halted_until) >= 0)
		*halted_until = step->position + 1;
	if (vb_timing_has(step->timing, VB_REPLY_FIRST)) {
		step->course->completion_due = after_delay(step, VB_REPLY_FIRST, true);
		step->course->looped_back = true;
	}
}

/* False if it has to be tried again. Its failure is nobody's to hear of. */
static bool land_late_write(struct run *run)
{
	struct vb_send_wqe *wqe = run->cursors->late_write;
	struct vb_attempt attempt;

	vb_attempt_begin(&attempt, run->requester, run->guard, wqe);

	enum vb_outcome outcome = vb_stage_fetch(&attempt);

	attempt.request.is_replay = true;
	if (!outcome)
		outcome = vb_stage_return(&attempt);
	if (!outcome)
		outcome = vb_stage_land(&attempt, 0, wqe->length);
	vb_guard_drop_all(run->guard);
	if (outcome == VB_BUSY) {
		run->is_waiting = true;
		return false;
	}
	free(wqe);
	run->cursors->late_write = NULL;
	return true;
}

/* A copy of the request that can outlive its completion; or NULL. */
static struct vb_send_wqe *detach(const struct vb_attempt *attempt)
{
	uint32_t length = attempt->wqe->length;
	struct vb_send_wqe *wqe =
		length <= LONGEST_LATE_WRITE ? malloc(sizeof(*wqe) + length) : NULL;

	if (!wqe)
		return NULL;
	*wqe = *attempt->wqe;
	wqe->flags = IBV_SEND_INLINE;
	if (!vb_spans_copy(&(struct vb_span){ .bytes = (char *)wqe->sges, .length = length },
			   attempt->request.data, length))
		return wqe;
	free(wqe);
	return NULL;
}

/* Cards write whole cache lines, so a message is cut only between two. */
static uint32_t cut_before(const struct step *step, uint32_t offset)
{
	const struct vb_qp_record *qp = step->run->requester->qp;
	bool is_write = step->operation->action == VB_ACTION_WRITE;
	uint64_t start = is_write ? step->wqe->remote.address : 0;

	/* The last packet does not land unless it finds a receive. */
	if (is_write && step->operation->has_immediate)
		return vb_before_last_segment(qp, offset + 1);
	return offset - (uint32_t)VB_MIN((start + offset) % VB_CACHE_LINE, offset);
}

static bool overlaps_withheld(const struct step *step, uint64_t target)
{
	for (uint32_t position = step->run->cursors->answered; position != step->position;
	     position++) {
		const struct vb_course *earlier = step_at(step->run, position).course;

		if (earlier->withheld && target < earlier->target + earlier->withheld &&
		    earlier->target < target + step->wqe->length)
			return true;
	}
	return false;
}

/* How many bytes of a WRITE land after its end, and after later WRITEs. */
static uint32_t bytes_to_withhold(const struct step *step)
{
	uint32_t all_but_last_line = cut_before(step, step->wqe->length - 1);

	if (all_but_last_line && vb_subject_draw(&step->timing->subject, VB_RELAXED_ORDER) % 32)
		return all_but_last_line;
	return step->run->cursors->withheld_writes ? 0 : step->wqe->length;
}

enum arrival {
	ARRIVED, /* or failed */
	PART_LANDED,
	BLOCKED
};

static enum vb_outcome execute_write(const struct step *step, struct vb_attempt *attempt,
				     const struct vb_write_target *target)
{
	struct run *run = step->run;
	struct vb_course *course = step->course;
	struct vb_send_wqe *late = NULL;
	uint32_t withheld = 0;

	if (target->is_open && vb_timing_has(step->timing, VB_EARLY_COMPLETION))
		late = detach(attempt);
	if (!late && target->is_relaxed && vb_timing_has(step->timing, VB_RELAXED_ORDER))
		withheld = bytes_to_withhold(step);
	attempt->skipped = late ? step->wqe->length : VB_MAX(withheld, course->landed);

	enum vb_outcome outcome = vb_stage_execute(attempt);

	if (outcome || !course->execution.is_done) {
		free(late);
	} else if (late) {
		run->cursors->late_write = late;
		run->cursors->late_write_due =
			after_delay(step, VB_EARLY_COMPLETION, true) + 2 * (uint64_t)PASSING_TICKS;
		note(step, NULL, vb_behaviour_bit(VB_EARLY_COMPLETION),
		     "is acknowledged before its bytes land");
	} else if (withheld > course->landed) {
		course->withheld = withheld;
		course->target = target->address;
		if (!vb_timing_has(step->timing, VB_LATE_FETCH))
			vb_timetable_fetch(run->requester, run->guard, step->wqe);
	}
	return outcome;
}

/* For a request that has found its responder, and that is neither executed nor a duplicate. */
static enum arrival deliver(const struct step *step, struct vb_attempt *attempt,
			    enum vb_outcome *outcome)
{
	struct vb_cursors *cursors = step->run->cursors;
	struct vb_timing *timing = step->timing;
	struct vb_course *course = step->course;
	struct vb_write_target target = { 0 };

	if (step->wqe->opcode == IBV_WR_RDMA_WRITE && vb_hostile_behaviours)
		target = vb_write_target_of(&attempt->responder, &attempt->request);
	if (cursors->withheld_writes &&
	    (!target.is_relaxed || overlaps_withheld(step, target.address)))
		return BLOCKED;
	if (step->operation->action != VB_ACTION_READ && cursors->open_fetches)
		cursors->reads_were_passed = true;

	/* Bytes that land out of order come in two pieces already. */
	if (target.is_relaxed && vb_timing_has(timing, VB_RELAXED_ORDER))
		course->piece = timing->pieces - 1;
	while (course->piece + 1 < timing->pieces &&
	       timing->arrivals[course->piece + 1] <= vb_pace_now())
		course->piece++;
	if (course->piece + 1 < timing->pieces) {
		uint32_t end =
			cut_before(step, step->wqe->length / timing->pieces * (course->piece + 1U));

		if (end > course->landed &&
		    (*outcome = vb_stage_land(attempt, course->landed, end)))
			return ARRIVED;
		course->landed = VB_MAX(course->landed, end);
		course->piece++;
		return PART_LANDED;
	}
	if (step->operation->action == VB_ACTION_READ)
		attempt->staging = timing->copy;
	*outcome = step->operation->action == VB_ACTION_WRITE
			   ? execute_write(step, attempt, &target)
			   : vb_stage_execute(attempt);
	return ARRIVED;
}

/* 0 if the result of a READ or an atomic is to be stored at once. */
static uint64_t draw_answer_due(const struct step *step)
{
	uint64_t due = 0;

	if (vb_timing_has(step->timing, VB_LATE_ANSWER))
		due = after_delay(step, VB_LATE_ANSWER, false);
	if (vb_subject_is_struck(&step->timing->subject, VB_PASS_READ))
		due = VB_MAX(due, after_delay(step, VB_PASS_READ, false) + PASSING_TICKS);
	return due;
}

/* The request has been executed, or has failed for good. */
static void pass_execution(const struct step *step, const struct vb_attempt *attempt,
			   enum vb_outcome outcome)
{
	struct vb_requester *requester = step->run->requester;
	struct vb_cursors *cursors = step->run->cursors;
	struct vb_course *course = step->course;

	if (is_oldest(step))
		vb_requester_stop_waiting(requester);
	cursors->executed++;
	if (vb_is_connected(requester->qp->type))
		cursors->next_psn = vb_psn_after(requester->qp, course->psn, step->wqe->length);
	course->after = attempt->looped_back ? vb_cq_view_position(requester->cq) : attempt->after;
	step->timing->not_before =
		step->timing->answer_time ? vb_now() + step->timing->answer_time : 0;
	course->owes_answer = !outcome && (course->owes_answer || course->withheld);
	if (outcome) {
		note(step, "land", 0, "fails");
	} else if (course->withheld) {
		cursors->withheld_writes++;
		course->answer_due = after_delay(step, VB_RELAXED_ORDER, true) + PASSING_TICKS;
		note(step, "land", vb_behaviour_bit(VB_RELAXED_ORDER),
		     "arrives, but its first bytes do not land yet");
	} else {
		cursors->open_fetches += course->owes_answer;
		cursors->unpassable_fetches +=
			course->owes_answer && !vb_timing_has(step->timing, VB_PASS_READ);
		note(step, "land", 0,
		     vb_timing_has(step->timing, VB_LATE_FETCH) ? "has its buffer read, and lands"
		     : step->operation->fetches			? "is executed"
								: "lands");
	}
	if (!course->owes_answer)
		conclude(step, outcome);
}

static void start_timer(const struct step *step, const struct vb_attempt *attempt,
			enum vb_outcome outcome)
{
	const struct vb_requester *requester = step->run->requester;
	enum vb_consequence consequence = vb_consequence(outcome);
	uint64_t duration = consequence == VB_RECEIVER_NOT_READY
				    ? vb_rnr_delay(attempt->min_rnr_timer)
			    : consequence == VB_SILENCE ? vb_ack_timeout(&requester->qp->attr)
							: VB_NEVER;

	if (duration != VB_NEVER && vb_timetable_takes_full_time(requester)) {
		step->timing->not_before = vb_now() + duration;
		has_waited(step);
	}
}

/* Returns whether anything has moved. Only the oldest request has retries to count. */
static bool take_failure(const struct step *step, struct vb_attempt *attempt,
			 enum vb_outcome outcome)
{
	enum vb_consequence consequence = vb_consequence(outcome);

	if (is_oldest(step)) {
		if (vb_stage_complete(attempt, outcome))
			return true;
		start_timer(step, attempt, outcome);
		step->run->is_waiting = true;
		return false;
	}
	step->course->waits_to_be_oldest = consequence == VB_TRY_AGAIN ||
					   consequence == VB_RECEIVER_NOT_READY ||
					   consequence == VB_SILENCE;
	if (!step->course->waits_to_be_oldest)
		pass_execution(step, attempt, outcome);
	return !step->course->waits_to_be_oldest;
}

static bool attempt_arrival(const struct step *step)
{
	struct run *run = step->run;
	struct vb_course *course = step->course;
	enum arrival arrival = ARRIVED;
	struct vb_attempt attempt;

	course->psn = is_oldest(step) ? run->sq->next_psn : run->cursors->next_psn;
	begin(step, &attempt);

	enum vb_outcome outcome = vb_schedule_admit(run->requester, step->wqe);

	if (!outcome && !(outcome = vb_stage_fetch(&attempt))) {
		attempt.request.wake_sender =
			run->wake_me && vb_is_reliable(run->requester->qp->type);
		outcome = vb_stage_travel(&attempt);
		if (!outcome && !attempt.is_duplicate && !course->execution.is_done)
			arrival = deliver(step, &attempt, &outcome);
		course->owes_answer &= course->execution.is_done;
		if (arrival == ARRIVED &&
		    (outcome || !course->owes_answer || step->operation->action == VB_ACTION_READ))
			outcome = vb_stage_answer(&attempt, outcome);
	}
	vb_guard_drop_all(run->guard);
	if (arrival == PART_LANDED)
		note(step, "land", 0, "lands in part");
	if (arrival != ARRIVED)
		return arrival == PART_LANDED;
	if (outcome)
		return take_failure(step, &attempt, outcome);
	pass_execution(step, &attempt, VB_DONE);
	return true;
}

/* These have no stages to spread out, so the instant driver takes them in their turn. */
static bool is_indivisible(const struct step *step)
{
	enum ibv_qp_type type = step->run->requester->qp->type;

	return step->operation->is_local || type == IBV_QPT_RAW_PACKET ||
	       (type == IBV_QPT_UD && vb_gid_is_multicast(step->wqe->datagram.path.dgid));
}

/* The ordering table: what a request has to wait for among those before it. */
static bool may_follow(const struct step *step)
{
	const struct vb_cursors *cursors = step->run->cursors;
	const struct vb_qp_record *qp = step->run->requester->qp;

	if (cursors->halted_until != step->run->sq->completed)
		return false;
	if (is_indivisible(step) || step->course->waits_to_be_oldest)
		return is_oldest(step);
	if (cursors->withheld_writes && step->wqe->opcode != IBV_WR_RDMA_WRITE)
		return false;
	if (!cursors->open_fetches)
		return true;
	if ((step->wqe->flags & IBV_SEND_FENCE) ||
	    (step->operation->fetches && cursors->open_fetches >= qp->attr.max_rd_atomic))
		return false;
	return step->operation->action == VB_ACTION_READ || !cursors->unpassable_fetches;
}

/* Results are stored in order, so one behind a late result is late too. False if it cannot be. */
static bool plan_answer(const struct step *step)
{
	struct vb_course *course = step->course;
	bool is_behind = step->run->cursors->open_fetches;

	if (!course->answer_due)
		course->answer_due = draw_answer_due(step);
	course->owes_answer = is_behind || course->answer_due || step->timing->copy;
	/* A READ that has no room for its result stores it at once, but can still be passed. */
	return step->operation->action != VB_ACTION_READ || !course->owes_answer ||
	       vb_timing_reserve_copy(step->timing, step->wqe->length) || !is_behind;
}

static bool has_begun(const struct step *step)
{
	return step->course->landed ||
	       (is_oldest(step) && step->run->requester->waiting_on != VB_FINISHED);
}

/* Each of the next three takes one step if it can, and returns whether it did. */

static bool arrive_next(struct run *run)
{
	if (run->cursors->executed == run->requester->timetable->planned)
		return false;

	const struct step step = step_at(run, run->cursors->executed);
	enum ibv_qp_state state = vb_qp_state(run->requester->qp);

	if ((state != IBV_QPS_RTS && (state != IBV_QPS_SQD || !has_begun(&step))) ||
	    !has_reached(run, step.timing->arrivals[step.course->piece]) || !may_follow(&step) ||
	    !has_waited(&step) || (run->cursors->late_write && !land_late_write(run)) ||
	    (step.operation->fetches && !plan_answer(&step)))
		return false;
	if (!is_indivisible(&step))
		return attempt_arrival(&step);

	bool is_done = vb_local_execute(run->requester, run->guard, step.wqe, run->wake_me);

	run->is_waiting |= !is_done;
	return is_done;
}

/*
 * A card may read a READ's bytes only when it sends them, by when later requests have landed. If
 * the responder has stopped meanwhile, it answered first, with the bytes that we already have.
 */
static enum vb_outcome answer_read(const struct step *step, struct vb_attempt *attempt)
{
	enum vb_outcome outcome = VB_DONE;

	attempt->staging = step->timing->copy;
	if (step->run->cursors->reads_were_passed && !vb_stage_return(attempt))
		outcome = vb_stage_read_again(attempt);
	return outcome || !attempt->staging ? outcome : vb_stage_store(attempt);
}

static enum vb_outcome answer(const struct step *step)
{
	struct vb_attempt attempt;

	begin(step, &attempt);

	enum vb_outcome outcome = vb_stage_fetch(&attempt);

	if (outcome)
		return outcome;
	if (step->operation->action == VB_ACTION_READ)
		return answer_read(step, &attempt);
	if (step->operation->fetches)
		return vb_stage_answer(&attempt, VB_DONE);
	outcome = vb_stage_return(&attempt);
	return outcome ? outcome
		       : vb_stage_land(&attempt, step->course->landed, step->course->withheld);
}

static bool answer_next(struct run *run)
{
	struct vb_cursors *cursors = run->cursors;

	if (cursors->answered == cursors->executed)
		return false;

	const struct step step = step_at(run, cursors->answered);

	if (step.course->owes_answer) {
		if (!has_reached(run, step.course->answer_due))
			return false;

		enum vb_outcome outcome = answer(&step);

		vb_guard_drop_all(run->guard);
		if (outcome == VB_BUSY) {
			run->is_waiting = true;
			return false;
		}
		if (step.course->withheld) {
			cursors->withheld_writes--;
			note(&step, "land", vb_behaviour_bit(VB_RELAXED_ORDER),
			     "has its first bytes land");
		} else {
			note(&step, "answer", 0,
			     cursors->reads_were_passed && step.operation->action == VB_ACTION_READ
				     ? "reads its bytes, after a later request has landed"
				     : "has its result stored");
			cursors->unpassable_fetches -= !vb_timing_has(step.timing, VB_PASS_READ);
			cursors->reads_were_passed &= --cursors->open_fetches != 0;
		}
		conclude(&step, outcome);
	}
	cursors->answered++;
	return true;
}

static bool complete_next(struct run *run)
{
	if (run->sq->completed == run->cursors->answered)
		return false;

	const struct step step = step_at(run, run->sq->completed);
	struct vb_attempt attempt;

	if (!has_reached(run, step.course->completion_due) || !has_waited(&step))
		return false;
	begin(&step, &attempt);
	attempt.after = step.course->after;
	attempt.looped_back = step.course->looped_back;
	if (vb_stage_complete(&attempt, step.course->outcome))
		return true;
	run->is_waiting = true;
	return false;
}

/* Whether the oldest request has failed its QP, so that all behind it are to be flushed. */
static bool ends_in_failure(struct run *run)
{
	return run->cursors->halted_until != run->sq->completed &&
	       step_at(run, run->sq->completed).course->outcome;
}

static void take_steps(struct run *run)
{
	struct vb_requester *requester = run->requester;

	for (bool moved = true; moved && !requester->timetable->has_failed;) {
		enum ibv_qp_state state = vb_qp_state(requester->qp);
		bool fails = ends_in_failure(run);

		run->hurries = state != IBV_QPS_RTS && state != IBV_QPS_SQD;
		run->is_waiting = false;
		if (complete_next(run))
			requester->timetable->has_failed =
				fails && vb_is_reliable(requester->qp->type);
		else
			moved = answer_next(run) || arrive_next(run);
		follow_completions(run);
	}
}

VB_APART bool vb_scheduled_run(struct vb_requester *requester, bool wake_me)
{
	struct vb_guard *guard = vb_guard_get();

	if (!guard)
		return vb_requester_oldest(requester);
	vb_timetable_plan(requester, guard);
	if (!requester->timetable)
		return vb_local_run(requester, wake_me);

	struct vb_cursors *cursors = &requester->timetable->cursors;
	struct run run = { requester, &requester->qp->sq, cursors, guard, wake_me, false, false };

	requester->retry_at = 0;
	follow_completions(&run);
	take_steps(&run);
	if (cursors->late_write && has_reached(&run, cursors->late_write_due))
		land_late_write(&run);
	requester->in_flight =
		cursors->executed != run.sq->completed ||
		(vb_requester_oldest(requester) && step_at(&run, cursors->executed).course->landed);
	vb_transit_await(requester, !wake_me);
	return run.is_waiting && !run.hurries;
}
