/* The requester's side of acknowledgements: completions, timeouts, going back and giving up. */
#include "base/clock.h"
#include "link/roce/run.h"
#include "transport/responder.h"
#include "transport/timetable.h"

#define LONGEST_BACKLOG VB_SECOND

enum {
	/* The first of a READ's packets cannot be asked for alone, so that is not tried at once. */
	TIMEOUTS_BEFORE_READING_AGAIN = 4
};

void vb_run_fail(const struct vb_run *run, enum vb_outcome outcome)
{
	if (vb_is_reliable(run->qp->type)) {
		vb_qp_fail(run->qp);
		vb_run_outlast_receivers(run);
	}
	vb_run_complete(run, outcome);
	run->sending->begun = run->qp->sq.completed;
}

static void restart_timer(const struct vb_run *run)
{
	struct vb_roce_sending *sending = run->sending;

	sending->resend_at = run->now + vb_share_timeout(run->share, sending->timeouts);
}

/* Goes back, or forward, to the first packet that is not acknowledged. */
static void resume_at_acked(const struct vb_run *run)
{
	struct vb_roce_sending *sending = run->sending;

	sending->position = run->qp->sq.completed;
	sending->psn = sending->acked;
	sending->timed_at = 0;
	sending->has_probed = false;
}

/* Packets are not held up on the way once later ones have been answered: they are lost. */
static bool is_overtaken(const struct vb_run *run)
{
	return run->sending->has_probed && vb_share_is_overtaken(run->share, run->sending->sent_at);
}

uint32_t vb_run_in_flight(const struct vb_run *run)
{
	return is_overtaken(run)
		       ? 0
		       : (uint32_t)vb_psn_distance(run->sending->acked, run->sending->psn);
}

void vb_run_note_sent(const struct vb_run *run, uint32_t count, bool expects_answer)
{
	struct vb_roce_sending *sending = run->sending;

	if (sending->psn == sending->acked)
		restart_timer(run);
	if (expects_answer && !sending->timed_at) {
		sending->timed_at = run->now;
		sending->timed_psn = vb_psn_add(sending->psn, count - 1);
		sending->is_timed_once = sending->psn == sending->highest;
	}
	sending->sent_at = run->now;
	sending->psn = vb_psn_add(sending->psn, count);
	if (vb_psn_distance(sending->highest, sending->psn) > 0)
		atomic_store_explicit(&sending->highest, sending->psn, memory_order_release);
}

uint32_t vb_run_end_of_fetch(const struct vb_run *run, uint32_t psn)
{
	const struct vb_roce_sending *sending = run->sending;
	unsigned i = 0;

	while (i + 1 < sending->fetch_count && vb_psn_distance(psn, sending->fetch_ends[i]) <= 0)
		i++;
	return sending->fetch_ends[i];
}

static void report_progress(const struct vb_run *run, uint32_t acked)
{
	struct vb_roce_sending *sending = run->sending;
	struct vb_progress_report report = { .packets = (uint32_t)vb_psn_distance(sending->acked,
										  acked) };

	/* Only now do we know that the timeout was not for a QP that is gone. */
	if (sending->was_overtaken)
		vb_share_note_congestion(run->share);
	else if (sending->has_probed)
		report.timeouts = sending->timeouts;
	if (sending->timed_at && vb_psn_distance(sending->timed_psn, acked) > 0) {
		report.sent_at = sending->timed_at;
		report.is_exact = sending->is_timed_once;
		sending->timed_at = 0;
	}
	vb_share_note_progress(run->share, &report, run->now);
}

static void note_progress(const struct vb_run *run, uint32_t acked)
{
	struct vb_roce_sending *sending = run->sending;
	unsigned kept = 0;

	report_progress(run, acked);
	for (unsigned i = 0; i < sending->fetch_count; i++) {
		if (vb_psn_distance(acked, sending->fetch_ends[i]) > 0)
			sending->fetch_ends[kept++] = sending->fetch_ends[i];
	}
	sending->fetch_count = kept;
	sending->acked = acked;
	sending->timeouts = 0;
	sending->has_probed = sending->was_overtaken = sending->has_gone_back = false;
	sending->silent_since = sending->paused_until = 0;
	restart_timer(run);
	vb_requester_stop_waiting(run->requester);
}

/* Where, among the receives in its CQ, the completion of an acknowledged request belongs. */
static uint32_t place_among_receives(const struct vb_run *run)
{
	struct vb_requester *requester = run->requester;
	uint32_t now = vb_cq_view_position(requester->cq);
	uint32_t then = atomic_load_explicit(&run->answers->received, memory_order_relaxed);
	bool is_one_cq = run->qp->recv_cq == vb_arena_ref(requester->arena, requester->cq->record);

	return is_one_cq && (int32_t)(now - then) > 0 ? then : now;
}

static void take_acknowledgements(const struct vb_run *run)
{
	struct vb_roce_sending *sending = run->sending;
	struct vb_sq_record *sq = &run->qp->sq;
	uint32_t acked = atomic_load(&run->answers->acked);

	if (acked == sending->acked)
		return;
	note_progress(run, acked);
	while (sq->completed != sending->begun &&
	       vb_psn_distance(vb_psn_after_request(vb_run_request(run, sq->completed)), acked) >=
		       0)
		vb_requester_complete(run->requester, run->guard, VB_DONE,
				      place_among_receives(run));
	if (vb_psn_distance(sending->psn, acked) > 0)
		resume_at_acked(run);
}

/* What was heard early on may have been on its way before the peer went. */
static enum vb_outcome kind_of_silence(const struct vb_run *run)
{
	const struct vb_roce_sending *sending = run->sending;
	uint64_t halfway = sending->silent_since + (run->now - sending->silent_since) / 2;

	if (sending->heard_at > halfway)
		return VB_NOT_ACKNOWLEDGED;
	return vb_share_heard_at(run->share) > halfway ? VB_ONLY_HOST_ANSWERS : VB_NO_ANSWER;
}

/*
 * A card reads its packets at once, but ours lie in the socket until their readers get a CPU. So a
 * QP whose retries are used up sends no more, yet waits for an answer that may have come.
 */
static bool may_have_unread_answer(const struct vb_run *run)
{
	return run->outbox->has_backlog &&
	       run->now < run->requester->give_up_at + LONGEST_BACKLOG &&
	       run->outbox->has_backlog();
}

/* For a try that has got nowhere. False if the QP's retries are used up. */
static bool may_try_again(const struct vb_run *run)
{
	struct vb_roce_sending *sending = run->sending;
	bool has_heard = atomic_exchange(&run->answers->has_heard, false);

	if (!sending->silent_since)
		sending->silent_since = run->now;
	else if (has_heard)
		sending->heard_at = sending->tried_at;
	sending->tried_at = run->now;
	if (vb_retry_outlasts_silence(run->requester, run->now - sending->silent_since, run->now))
		return true;
	if (may_have_unread_answer(run))
		restart_timer(run);
	else
		vb_run_fail(run, kind_of_silence(run));
	return false;
}

static void take_loss(const struct vb_run *run)
{
	struct vb_roce_sending *sending = run->sending;

	vb_share_note_congestion(run->share);
	sending->was_overtaken = false;
	/* The same packet may be lost every time, as one that is too long for the path is. */
	if (!sending->has_gone_back)
		sending->timeouts = 0;
	else if (may_try_again(run))
		sending->timeouts++;
	sending->has_gone_back = true;
}

static void take_complaint(const struct vb_run *run, uint64_t complaint)
{
	struct vb_roce_sending *sending = run->sending;
	enum vb_outcome outcome = (uint16_t)complaint;
	uint8_t rnr_timer = (uint8_t)(complaint >> 16);

	if (complaint >> 32 != sending->acked || run->qp->sq.completed == sending->begun)
		return;
	resume_at_acked(run);
	if (outcome == VB_WRONG_PSN) {
		take_loss(run);
	} else if (!vb_retry_keeps_waiting(run->requester, outcome, rnr_timer, run->now)) {
		vb_run_fail(run, outcome);
	} else {
		/* Sooner than asked, as the delay can be 655 ms. Only the deadline counts. */
		uint64_t pause = vb_rnr_delay(rnr_timer);

		if (!vb_timetable_takes_full_time(run->requester))
			pause = VB_MIN(pause, vb_share_timeout(run->share, sending->timeouts));
		sending->paused_until = run->now + pause;
		sending->silent_since = 0;
		sending->was_overtaken = false;
		sending->timeouts++;
	}
}

static const struct vb_send_wqe *request_with(const struct vb_run *run, uint32_t psn)
{
	uint32_t position = run->qp->sq.completed;

	while (vb_psn_distance(vb_psn_after_request(vb_run_request(run, position)), psn) >= 0)
		position++;
	return vb_run_request(run, position);
}

static bool send_again(const struct vb_run *run, uint32_t psn, uint32_t count)
{
	const struct vb_send_wqe *wqe = request_with(run, psn);
	struct vb_emission emission;
	enum vb_outcome outcome =
		vb_emission_prepare(&emission, run->requester, run->guard, wqe, run->outbox);

	if (!outcome)
		outcome = vb_emit(&emission, (uint32_t)vb_psn_distance(wqe->psn, psn), count, psn,
				  true);
	vb_guard_drop_all(run->guard);
	return !outcome;
}

/*
 * Most timeouts mean only that the peer is waiting for a CPU, so just the first and the last packet
 * go again. If some between them were lost, the answer to the last says so. False if they cannot
 * go.
 */
static bool probe(const struct vb_run *run)
{
	struct vb_roce_sending *sending = run->sending;
	uint32_t first = sending->acked;
	uint32_t last = vb_psn_add(sending->psn, VB_PSN_MASK);
	bool is_fetch = vb_needs_response(&vb_operations[request_with(run, first)->opcode]);
	uint32_t count =
		is_fetch ? (uint32_t)vb_psn_distance(first, vb_run_end_of_fetch(run, first)) : 1;

	sending->has_probed = true;
	sending->is_timed_once = false;
	sending->was_overtaken |= is_overtaken(run);
	if (count > 1 && !sending->has_gone_back && !sending->was_overtaken &&
	    sending->timeouts % TIMEOUTS_BEFORE_READING_AGAIN)
		return send_again(run, last, 1);
	return send_again(run, first, count) &&
	       (vb_psn_add(first, count) == sending->psn || send_again(run, last, 1));
}

static void time_out(const struct vb_run *run)
{
	struct vb_roce_sending *sending = run->sending;
	uint64_t timeout = vb_ack_timeout(&run->qp->attr);

	if (!may_try_again(run))
		return;
	/* The first timeout is how we find our window, which a card has no need to do. */
	if (sending->timeouts++ && timeout != VB_NEVER &&
	    vb_timetable_takes_full_time(run->requester)) {
		resume_at_acked(run);
		sending->paused_until = run->now + timeout;
	} else if (probe(run)) {
		restart_timer(run);
	} else {
		resume_at_acked(run);
	}
}

void vb_run_take_answers(const struct vb_run *run)
{
	struct vb_roce_sending *sending = run->sending;
	struct vb_roce_answers *answers = run->answers;
	/* Before the acknowledgements, which are stored before it. */
	uint64_t complaint =
		atomic_load(&answers->complaint) ? atomic_exchange(&answers->complaint, 0) : 0;

	if (atomic_load(&answers->is_congested) && atomic_exchange(&answers->is_congested, false))
		vb_share_note_congestion(run->share);
	take_acknowledgements(run);
	if (complaint && vb_run_is_sending(run))
		take_complaint(run, complaint);
	if (vb_run_is_sending(run) && sending->psn != sending->acked &&
	    run->now >= sending->resend_at)
		time_out(run);
}
