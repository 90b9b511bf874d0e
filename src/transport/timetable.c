/* Decides when each request travels, and what a hostile card does to it. */
#include "transport/timetable.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/journal.h"
#include "transport/transit.h"
#include "transport/words.h"

#define BIT(behaviour) vb_behaviour_bit(behaviour)

enum {
	BULKY = 4096,
	COPY_BUDGET = 64 << 20,
};

static _Atomic size_t copied_bytes;

/* The last arrival of any QP, which others keep behind unless QPs may pass one another. */
static _Atomic uint64_t horizon;
static _Atomic uint32_t horizon_queue;

bool vb_timetable_is_possible(const struct vb_requester *requester)
{
	const struct vb_qp_record *qp = requester->qp;

	return qp->sq.ring &&
	       !(qp->rq && ((struct vb_rq_record *)vb_arena_at(requester->arena, qp->rq))->tags);
}

void vb_timetable_configure(struct vb_requester *requester)
{
	if (!requester->ordinal)
		requester->ordinal = vb_hostile_enrol(VB_SUBJECT_QP);
	/* A request that is under way stays with the driver that began it. */
	if (requester->ordinal && vb_timetable_is_possible(requester) &&
	    !vb_requester_oldest(requester))
		requester->is_timed = true;
}

static bool has_buffer_to_read(const struct vb_send_wqe *wqe)
{
	const struct vb_operation *operation = &vb_operations[wqe->opcode];

	return wqe->length && !(wqe->flags & IBV_SEND_INLINE) && !operation->fetches &&
	       !operation->is_local;
}

static uint32_t if_struck(const struct vb_subject *subject, enum vb_behaviour behaviour)
{
	return vb_subject_is_struck(subject, behaviour) ? BIT(behaviour) : 0;
}

static uint32_t choose_behaviours(const struct vb_subject *subject, const struct vb_send_wqe *wqe)
{
	uint32_t chosen =
		BIT(VB_LATE_LANDING) | BIT(VB_QP_ORDER) | BIT(VB_CUT_OFF) | BIT(VB_FULL_TIMERS);

	/* Reading a buffer late costs nothing, so it is the early read that is rare. */
	if (has_buffer_to_read(wqe) && vb_subject_draw(subject, VB_LATE_FETCH) % 32)
		chosen |= BIT(VB_LATE_FETCH);
	if (vb_operations[wqe->opcode].fetches)
		chosen |= if_struck(subject, VB_LATE_ANSWER) | BIT(VB_PASS_READ);
	if (wqe->flags & IBV_SEND_SIGNALED)
		chosen |= if_struck(subject, VB_REPLY_FIRST);
	if (wqe->opcode == IBV_WR_RDMA_WRITE && wqe->length)
		chosen |= if_struck(subject, VB_RELAXED_ORDER) |
			  if_struck(subject, VB_EARLY_COMPLETION);
	return chosen & subject->behaviours;
}

static void plan_arrivals(const struct vb_requester *requester, const struct vb_send_wqe *wqe,
			  struct vb_timing *timing)
{
	const struct vb_subject *subject = &timing->subject;
	/* On the wire a READ can be passed only by a request that leaves together with it. */
	uint32_t delaying =
		BIT(VB_LATE_FETCH) | BIT(VB_LATE_LANDING) | BIT(VB_QP_ORDER) | BIT(VB_CUT_OFF) |
		(requester->qp->on_wire
			 ? BIT(VB_PASS_READ) | BIT(VB_LATE_ANSWER) | BIT(VB_RELAXED_ORDER)
			 : 0);
	bool keeps_order = !vb_hostile_does(VB_QP_ORDER);
	uint64_t tick = vb_pace_now();

	if (subject->behaviours & delaying)
		tick = vb_pace_after(tick,
				     vb_subject_delay(subject, VB_QP_ORDER, wqe->length >= BULKY));
	if (keeps_order && horizon > vb_pace_now())
		tick = VB_MAX(tick, horizon + (horizon_queue != subject->queue));
	timing->arrivals[timing->pieces++] = tick;

	struct vb_delay gap = { 0 };

	if (vb_timing_has(timing, VB_LATE_LANDING) && !vb_operations[wqe->opcode].fetches &&
	    wqe->length > VB_CACHE_LINE && vb_is_connected(requester->qp->type))
		gap = vb_subject_delay(subject, VB_LATE_LANDING, false);
	if (gap.ticks && vb_subject_draw(subject, VB_LATE_LANDING) % 2)
		timing->arrivals[timing->pieces++] = tick += gap.ticks;
	if (gap.ticks)
		timing->arrivals[timing->pieces++] = tick = vb_pace_after(tick, gap);
	if (keeps_order) {
		horizon = tick;
		horizon_queue = subject->queue;
	}
	requester->timetable->last_arrival = VB_MAX(requester->timetable->last_arrival, tick);
}

bool vb_timing_reserve_copy(struct vb_timing *timing, uint32_t length)
{
	if (timing->copy)
		return true;
	if (!length || copied_bytes + length > COPY_BUDGET || !(timing->copy = malloc(length)))
		return false;
	timing->copy_length = length;
	copied_bytes += length;
	return true;
}

static void drop_copy(struct vb_timing *timing)
{
	if (!timing->copy)
		return;
	copied_bytes -= timing->copy_length;
	free(timing->copy);
	timing->copy = NULL;
}

void vb_timetable_fetch(struct vb_requester *requester, struct vb_guard *guard,
			const struct vb_send_wqe *wqe)
{
	struct vb_timing *timing = vb_timing_of(requester, wqe);
	unsigned depth = vb_guard_depth(guard);
	struct vb_spans data;

	if (timing->copy || !has_buffer_to_read(wqe) ||
	    !vb_timing_reserve_copy(timing, wqe->length))
		return;
	data.count = 0;
	if (!vb_request_add_own_bytes(requester->arena, requester->qp, guard, wqe, &data) ||
	    vb_spans_copy(&(struct vb_span){ .bytes = timing->copy, .length = wqe->length },
			  data.items, wqe->length))
		drop_copy(timing);
	vb_guard_drop_to(guard, depth);
}

/*
 * A request that has to wait, but is not to be read late, is read at once. That is not allowed if
 * its buffer may be waiting for the result of a READ that it must not pass.
 */
static void plan_fetch(struct vb_requester *requester, struct vb_guard *guard,
		       const struct vb_send_wqe *wqe, const struct vb_timing *timing)
{
	struct vb_timetable *table = requester->timetable;

	if (wqe->flags & IBV_SEND_FENCE)
		table->barrier = table->fetches_end;
	if (!vb_timing_has(timing, VB_LATE_FETCH) && table->last_arrival > vb_pace_now() &&
	    (int32_t)(requester->qp->sq.completed - table->barrier) >= 0)
		vb_timetable_fetch(requester, guard, wqe);
	if (!vb_operations[wqe->opcode].fetches)
		return;
	table->fetches_end = table->planned + 1;
	if (!vb_timing_has(timing, VB_PASS_READ))
		table->barrier = table->fetches_end;
}

static void note(const struct vb_requester *requester, const struct vb_send_wqe *wqe,
		 struct vb_journal_event event, const char *text)
{
	/* Whether these can strike is known only later. */
	const uint32_t conditional =
		BIT(VB_FULL_TIMERS) | BIT(VB_RELAXED_ORDER) | BIT(VB_EARLY_COMPLETION);
	const struct vb_journal_request request = { vb_word_for_opcode(wqe->opcode), wqe->wr_id,
						    requester->qp->qpn, wqe->length };

	event.subject = &vb_timing_of(requester, wqe)->subject;
	event.behaviours |= event.subject->behaviours & ~conditional;
	event.request = &request;
	vb_journal_note(&event, text);
}

void vb_timetable_note(const struct vb_requester *requester, const struct vb_send_wqe *wqe,
		       const char *event, uint32_t also, const char *text)
{
	if (vb_journal_path && requester->timetable)
		note(requester, wqe, (struct vb_journal_event){ .name = event, .behaviours = also },
		     text);
}

static void plan(struct vb_requester *requester, struct vb_guard *guard,
		 const struct vb_send_wqe *wqe)
{
	struct vb_timing *timing = vb_timing_of(requester, wqe);

	if (vb_paths_exist() && !vb_operations[wqe->opcode].is_local)
		*timing = (struct vb_timing){ .leg = VB_AWAITING_LINK, .not_before = vb_now() };
	else
		*timing = (struct vb_timing){ 0 };
	if (!requester->ordinal) {
		timing->pieces = 1;
		return;
	}
	timing->subject = vb_subject_of(VB_SUBJECT_QP, requester->ordinal, ++requester->posts);
	timing->subject.behaviours = choose_behaviours(&timing->subject, wqe);
	plan_arrivals(requester, wqe, timing);
	plan_fetch(requester, guard, wqe, timing);
	if (vb_journal_path)
		note(requester, wqe, (struct vb_journal_event){ .name = "post", .has_stack = true },
		     timing->copy ? "is posted, and its buffer is read" : "is posted");
	vb_pace_note_post();
}

static struct vb_timetable *make_timetable(const struct vb_sq_record *sq)
{
	struct vb_timetable *table =
		calloc(1, sizeof(*table) + (sq->mask + (size_t)1) * sizeof(struct vb_timing));

	if (table) {
		table->mask = sq->mask;
		table->released = table->planned = table->fetches_end = table->barrier =
			sq->completed;
		table->cursors.answered = table->cursors.executed = table->cursors.halted_until =
			sq->completed;
		table->transit.departed = sq->completed;
	}
	return table;
}

void vb_timetable_plan(struct vb_requester *requester, struct vb_guard *guard)
{
	const struct vb_sq_record *sq = &requester->qp->sq;

	if (!requester->timetable && vb_requester_oldest(requester)) {
		requester->timetable = make_timetable(sq);
		requester->is_timed = requester->timetable;
	}

	struct vb_timetable *table = requester->timetable;

	vb_timetable_release(requester);
	for (; table && table->planned != vb_sq_posted(sq); table->planned++)
		plan(requester, guard, vb_sq_slot(requester->arena, sq, table->planned));
	if (table)
		vb_transit_depart(requester);
}

void vb_timetable_release(struct vb_requester *requester)
{
	const struct vb_sq_record *sq = &requester->qp->sq;
	struct vb_timetable *table = requester->timetable;

	for (; table && table->released != sq->completed; table->released++) {
		const struct vb_send_wqe *wqe = vb_sq_slot(requester->arena, sq, table->released);

		if (table->released == table->planned) {
			table->planned++;
			continue;
		}
		drop_copy(vb_timing_of(requester, wqe));
		vb_timetable_note(requester, wqe, "complete", 0,
				  vb_qp_state(requester->qp) == IBV_QPS_ERR
					  ? "ends; its QP has failed"
					  : "completes");
	}
}

void vb_timetable_forget(struct vb_requester *requester)
{
	struct vb_timetable *table = requester->timetable;

	requester->flush_due = 0;
	if (!table)
		return;
	for (; table->released != table->planned; table->released++)
		drop_copy(&table->timings[table->released & table->mask]);
	free(table->cursors.late_write);
	free(table);
	requester->timetable = NULL;
}

bool vb_timetable_takes_full_time(const struct vb_requester *requester)
{
	const struct vb_send_wqe *wqe = vb_requester_oldest(requester);

	if (!requester->timetable || !wqe ||
	    !vb_timing_has(vb_timing_of(requester, wqe), VB_FULL_TIMERS))
		return false;
	vb_timetable_note(requester, wqe, NULL, BIT(VB_FULL_TIMERS),
			  requester->waiting_on == VB_RECEIVER_NOT_READY
				  ? "finds no receive, and waits for the whole RNR timer"
				  : "gets no answer, and waits for the whole timeout");
	return true;
}

bool vb_timetable_lets_go(struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	if (!requester->timetable)
		return true;

	struct vb_timing *timing = vb_timing_of(requester, wqe);

	return vb_pace_has_reached(&requester->paced, timing->arrivals[timing->pieces - 1]) &&
	       vb_transit_is_over(requester, timing);
}

bool vb_timetable_lets_complete(struct vb_requester *requester)
{
	const struct vb_send_wqe *wqe = vb_requester_oldest(requester);

	if (!requester->timetable || !wqe)
		return true;

	struct vb_timing *timing = vb_timing_of(requester, wqe);
	uint64_t *due = &timing->course.completion_due;

	if (!*due && vb_timing_has(timing, VB_REPLY_FIRST))
		*due = vb_pace_after(vb_pace_now(),
				     vb_subject_delay(&timing->subject, VB_REPLY_FIRST, true));
	return vb_pace_has_reached(&requester->paced, *due);
}

bool vb_timetable_lets_flush(struct vb_requester *requester)
{
	if (!vb_hostile_does(VB_SLOW_FLUSH) || !requester->ordinal)
		return true;
	if (!requester->flush_due) {
		/* A flush goes by the name of the request that would have been next. */
		struct vb_subject subject =
			vb_subject_of(VB_SUBJECT_QP, requester->ordinal, requester->posts + 1);

		requester->flush_due = vb_pace_now();
		if (vb_subject_suffers(&subject, VB_SLOW_FLUSH)) {
			struct vb_delay delay = vb_subject_delay(&subject, VB_SLOW_FLUSH, false);

			delay.ticks += 2;
			requester->flush_due = vb_pace_after(vb_pace_now(), delay);
			vb_journal_decision(&subject, VB_SLOW_FLUSH, true,
					    "is in ERR, and its flush is put off");
		}
	}
	return vb_pace_has_reached(&requester->paced, requester->flush_due);
}
