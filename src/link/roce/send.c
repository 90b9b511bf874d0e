/* The requester: its window, retransmission and completions. */
#include "base/clock.h"
#include "link/roce/emit.h"
#include "transport/responder.h"
#include "transport/timetable.h"
#include "transport/window.h"

enum {
	SMALLEST_WINDOW = 8,
	/* A long READ is asked for in pieces, as nothing else would slow its responses. */
	READ_PIECE = 16,
	ACKS_PER_WINDOW = 4,
};

/*
 * Waiting out the QP's timeout at each loss would cost most of the bandwidth, so we resend after a
 * few round trips. Only the time that the QP's retries would have taken ends a connection.
 */
#define SHORTEST_TIMEOUT (250 * VB_MICROSECOND)
#define FIRST_ROUND_TRIP (500 * VB_MICROSECOND)
#define LONGEST_TIMEOUT (64 * VB_MILLISECOND)

struct run {
	struct vb_requester *requester;
	struct vb_qp_record *qp;
	struct vb_roce_sending *sending;
	struct vb_roce_answers *answers;
	struct vb_guard *guard;
	struct vb_outbox *outbox;
	uint64_t now;
};

void vb_roce_start_sending(struct vb_arena *arena, struct vb_qp_record *qp)
{
	struct vb_roce_connection *connection = vb_roce_connection(arena, qp);
	uint32_t position = qp->sq.completed;
	uint32_t psn = qp->sq.next_psn;

	connection->sending = (struct vb_roce_sending){ .begun = position,
							.highest = psn,
							.position = position,
							.psn = psn,
							.acked = psn,
							.round_trip = FIRST_ROUND_TRIP };
	connection->answers = (struct vb_roce_answers){ .acked = psn, .position = position };
}

static struct vb_send_wqe *request_at(const struct run *run, uint32_t position)
{
	return vb_sq_slot(run->requester->arena, &run->qp->sq, position);
}

static uint32_t end_of(const struct vb_send_wqe *wqe)
{
	return vb_psn_add(wqe->psn, wqe->packets);
}

static void complete(const struct run *run, enum vb_outcome outcome)
{
	vb_requester_complete(run->requester, run->guard, outcome,
			      vb_cq_view_position(run->requester->cq));
}

/* Whoever is taking a response reads the send queue, so they finish before its slots are freed. */
static void outlast_receivers(const struct run *run)
{
	vb_guard_wait(vb_number_name(VB_TABLE_QP, run->qp->object.number));
}

static void fail(const struct run *run, enum vb_outcome outcome)
{
	if (vb_is_reliable(run->qp->type)) {
		vb_qp_fail(run->qp);
		outlast_receivers(run);
	}
	complete(run, outcome);
	run->sending->begun = run->qp->sq.completed;
}

static uint64_t backed_off(const struct vb_roce_sending *sending)
{
	uint64_t timeout = (SHORTEST_TIMEOUT + 3 * sending->round_trip)
			   << VB_MIN(sending->timeouts, 10);

	return VB_MIN(timeout, LONGEST_TIMEOUT);
}

/* Goes back, or forward, to the first packet that is not acknowledged. */
static void resume_at_acked(const struct run *run)
{
	struct vb_roce_sending *sending = run->sending;

	sending->position = run->qp->sq.completed;
	sending->psn = sending->acked;
	sending->fetch_count = 0;
	sending->timed_at = 0;
}

static void shrink_window(struct vb_roce_sending *sending)
{
	sending->send_window = VB_MAX(sending->send_window * 3 / 4, SMALLEST_WINDOW);
}

static void note_progress(const struct run *run, uint32_t acked)
{
	struct vb_roce_sending *sending = run->sending;
	unsigned kept = 0;

	/* Two packets more for each window that gets through. */
	sending->growth += 2 * (uint32_t)vb_psn_distance(sending->acked, acked);
	sending->send_window = VB_MIN(sending->send_window + sending->growth / sending->send_window,
				      run->outbox->send_window);
	sending->growth %= sending->send_window;
	if (sending->timed_at && vb_psn_distance(sending->timed_psn, acked) > 0) {
		sending->round_trip =
			(7 * sending->round_trip + (run->now - sending->timed_at)) / 8;
		sending->timed_at = 0;
	}
	for (unsigned i = 0; i < sending->fetch_count; i++) {
		if (vb_psn_distance(acked, sending->fetch_ends[i]) > 0)
			sending->fetch_ends[kept++] = sending->fetch_ends[i];
	}
	sending->fetch_count = kept;
	sending->acked = acked;
	sending->timeouts = 0;
	sending->silent_since = sending->paused_until = 0;
	sending->resend_at = run->now + backed_off(sending);
	vb_requester_stop_waiting(run->requester);
}

/* Where, among the receives in its CQ, the completion of an acknowledged request belongs. */
static uint32_t place_among_receives(const struct run *run)
{
	struct vb_requester *requester = run->requester;
	uint32_t now = vb_cq_view_position(requester->cq);
	uint32_t then = atomic_load_explicit(&run->answers->received, memory_order_relaxed);
	bool is_one_cq = run->qp->recv_cq == vb_arena_ref(requester->arena, requester->cq->record);

	return is_one_cq && (int32_t)(now - then) > 0 ? then : now;
}

static void take_acknowledgements(const struct run *run)
{
	struct vb_roce_sending *sending = run->sending;
	uint32_t acked = atomic_load(&run->answers->acked);

	if (acked == sending->acked)
		return;
	note_progress(run, acked);
	while (run->qp->sq.completed != sending->begun &&
	       vb_psn_distance(end_of(request_at(run, run->qp->sq.completed)), acked) >= 0)
		vb_requester_complete(run->requester, run->guard, VB_DONE,
				      place_among_receives(run));
	if (vb_psn_distance(sending->psn, acked) > 0)
		resume_at_acked(run);
}

static void take_complaint(const struct run *run, uint64_t complaint)
{
	struct vb_roce_sending *sending = run->sending;
	enum vb_outcome outcome = (uint16_t)complaint;
	uint8_t rnr_timer = (uint8_t)(complaint >> 16);

	if (complaint >> 32 != sending->acked || run->qp->sq.completed == sending->begun)
		return;
	resume_at_acked(run);
	if (outcome == VB_WRONG_PSN) {
		shrink_window(sending);
	} else if (!vb_retry_keeps_waiting(run->requester, outcome, rnr_timer, run->now)) {
		fail(run, outcome);
	} else {
		/* Sooner than asked, as the delay can be 655 ms. Only the deadline counts. */
		uint64_t pause = vb_rnr_delay(rnr_timer);

		if (!vb_timetable_takes_full_time(run->requester))
			pause = VB_MIN(pause, backed_off(sending));
		sending->paused_until = run->now + pause;
		sending->silent_since = 0;
		sending->timeouts++;
	}
}

static void time_out(const struct run *run)
{
	struct vb_roce_sending *sending = run->sending;

	if (!sending->silent_since)
		sending->silent_since = run->now;
	if (!vb_retry_outlasts_silence(run->requester, run->now - sending->silent_since,
				       run->now)) {
		fail(run, VB_NO_ANSWER);
		return;
	}
	if (sending->timeouts++)
		shrink_window(sending);
	resume_at_acked(run);

	/* The first timeout is how we find our window, which a card has no need to do. */
	uint64_t timeout = vb_ack_timeout(&run->qp->attr);

	if (sending->timeouts > 1 && timeout != VB_NEVER &&
	    vb_timetable_takes_full_time(run->requester))
		sending->paused_until = run->now + timeout;
}

/* How many packets may be sent now. After a timeout one alone asks whether the peer is there. */
static uint32_t allowance(const struct vb_roce_sending *sending)
{
	uint32_t window = sending->timeouts ? 1 : sending->send_window;
	uint32_t in_flight = (uint32_t)vb_psn_distance(sending->acked, sending->psn);

	return in_flight < window ? window - in_flight : 0;
}

static void note_sent(const struct run *run, uint32_t count)
{
	struct vb_roce_sending *sending = run->sending;

	if (sending->psn == sending->acked)
		sending->resend_at = run->now + backed_off(sending);
	if (!sending->timed_at && sending->psn == sending->highest) {
		sending->timed_at = run->now;
		sending->timed_psn = sending->psn;
	}
	sending->psn = vb_psn_add(sending->psn, count);
	if (vb_psn_distance(sending->highest, sending->psn) > 0)
		atomic_store_explicit(&sending->highest, sending->psn, memory_order_release);
}

/* Whether another request will go out behind this one without waiting for it. */
static bool is_followed(const struct run *run)
{
	uint32_t position = run->sending->position + 1;

	if (position == vb_sq_posted(&run->qp->sq) || vb_qp_state(run->qp) != IBV_QPS_RTS)
		return false;

	const struct vb_send_wqe *next = request_at(run, position);

	return !vb_operations[next->opcode].is_local && !(next->flags & IBV_SEND_FENCE) &&
	       vb_timetable_lets_go(run->requester, next);
}

/*
 * Has the responses to the piece of a READ that is about to be asked for count as lost. The piece is
 * then read again after the next request has landed, which is how a card's READ is passed too.
 */
VB_COLD static void let_next_pass(const struct run *run, const struct vb_send_wqe *wqe)
{
	struct vb_roce_sending *sending = run->sending;

	if (wqe->opcode != IBV_WR_RDMA_READ || sending->psn != sending->highest ||
	    !vb_subject_is_struck(&vb_timing_of(run->requester, wqe)->subject, VB_PASS_READ) ||
	    sending->position + 1 == vb_sq_posted(&run->qp->sq))
		return;

	const struct vb_send_wqe *next = request_at(run, sending->position + 1);
	bool has_room = !vb_operations[next->opcode].fetches ||
			sending->fetch_count + 1 < run->qp->attr.max_rd_atomic;

	if (next->opcode != IBV_WR_RDMA_READ && has_room && is_followed(run)) {
		sending->read_twice = sending->psn + 1;
		vb_timetable_note(run->requester, wqe, "answer", 0,
				  "loses a response, and is read again after the next request");
	}
}

/* An ACK costs both ends as much as several packets do, so a stream asks for few. */
static bool asks_for_ack(const struct run *run, bool ends_request)
{
	struct vb_roce_sending *sending = run->sending;
	bool asks = sending->timeouts || (ends_request && !is_followed(run)) ||
		    ++sending->unasked >= sending->send_window / ACKS_PER_WINDOW;

	if (asks)
		sending->unasked = 0;
	return asks;
}

/* Sends as much of a request as the window allows. */
static enum vb_outcome send_packets(const struct run *run, struct vb_emission *emission,
				    const struct vb_send_wqe *wqe)
{
	struct vb_roce_sending *sending = run->sending;
	bool fetch = vb_needs_response(emission->request.operation);
	unsigned most_fetches = VB_MAX(run->qp->attr.max_rd_atomic, 1);

	for (uint32_t allowed; sending->psn != end_of(wqe) && (allowed = allowance(sending));) {
		uint32_t index = (uint32_t)vb_psn_distance(wqe->psn, sending->psn);
		uint32_t count =
			fetch ? VB_MIN(READ_PIECE - index % READ_PIECE, wqe->packets - index) : 1;

		if (fetch && (sending->fetch_count >= most_fetches ||
			      (count > allowed && sending->psn != sending->acked)))
			break;
		if (vb_unlikely(run->requester->timetable) && index + count == wqe->packets)
			let_next_pass(run, wqe);

		enum vb_outcome outcome =
			vb_emit(emission, index, count, sending->psn,
				fetch || asks_for_ack(run, index + 1 == wqe->packets));

		if (outcome)
			return outcome;
		note_sent(run, count);
		if (fetch)
			sending->fetch_ends[sending->fetch_count++] = sending->psn;
	}
	return VB_DONE;
}

static void give_psns(const struct run *run, struct vb_send_wqe *wqe)
{
	struct vb_sq_record *sq = &run->qp->sq;

	wqe->psn = sq->next_psn;
	wqe->packets = vb_packets_in(wqe->length, run->qp->attr.path_mtu);
	sq->next_psn = end_of(wqe);
	vb_timetable_note(run->requester, wqe, "land", 0, "goes out on the wire");
	/* Pairs with the load in vb_roce_take_response(), which then reads the request. */
	atomic_store_explicit(&run->sending->begun, run->sending->position + 1,
			      memory_order_release);
}

/* With nothing before it under way, so the receivers' place in the queue is ours to move. */
static void execute_locally(const struct run *run, const struct vb_send_wqe *wqe)
{
	enum vb_outcome outcome = vb_window_execute(run->requester->arena, run->qp, wqe);

	if (outcome) {
		fail(run, outcome);
		return;
	}
	complete(run, VB_DONE);
	run->sending->position = run->answers->position = run->qp->sq.completed;
	atomic_store_explicit(&run->sending->begun, run->qp->sq.completed, memory_order_release);
}

static bool may_begin(const struct run *run, const struct vb_send_wqe *wqe)
{
	if (vb_qp_state(run->qp) != IBV_QPS_RTS || !vb_timetable_lets_go(run->requester, wqe))
		return false;
	if (vb_operations[wqe->opcode].is_local)
		return run->sending->position == run->qp->sq.completed;
	return !(wqe->flags & IBV_SEND_FENCE) || !run->sending->fetch_count;
}

/* Returns whether the next request may follow. */
static bool send_request(const struct run *run)
{
	struct vb_roce_sending *sending = run->sending;
	struct vb_send_wqe *wqe = request_at(run, sending->position);
	bool is_new = sending->position == sending->begun;
	struct vb_emission emission;

	if (!allowance(sending) || (is_new && !may_begin(run, wqe)))
		return false;
	if (vb_operations[wqe->opcode].is_local) {
		execute_locally(run, wqe);
		return true;
	}

	enum vb_outcome outcome =
		vb_emission_prepare(&emission, run->requester, run->guard, wqe, run->outbox);

	if (!outcome && is_new)
		give_psns(run, wqe);
	if (!outcome)
		outcome = send_packets(run, &emission, wqe);
	vb_guard_drop_all(run->guard);
	/* Completions are in order, so an error waits for the requests before it. */
	if (outcome && outcome != VB_BUSY && sending->position == run->qp->sq.completed)
		fail(run, outcome);
	if (outcome || sending->psn != end_of(wqe))
		return false;
	sending->position++;
	return true;
}

static bool is_sending(const struct run *run)
{
	enum ibv_qp_state state = vb_qp_state(run->qp);

	return state == IBV_QPS_RTS || state == IBV_QPS_SQD;
}

static bool run_reliable(const struct run *run)
{
	struct vb_roce_sending *sending = run->sending;
	struct vb_requester *requester = run->requester;

	if (vb_unlikely(requester->timetable) && is_sending(run) &&
	    atomic_load(&run->answers->acked) != sending->acked &&
	    !vb_timetable_lets_complete(requester))
		return true;

	/* Before the acknowledgements, which are stored before it. */
	uint64_t complaint = atomic_load(&run->answers->complaint)
				     ? atomic_exchange(&run->answers->complaint, 0)
				     : 0;

	if (!sending->send_window)
		sending->send_window = run->outbox->send_window;
	take_acknowledgements(run);
	if (complaint && is_sending(run))
		take_complaint(run, complaint);
	if (is_sending(run) && sending->psn != sending->acked && run->now >= sending->resend_at)
		time_out(run);
	while (is_sending(run) && run->now >= sending->paused_until &&
	       sending->position != vb_sq_posted(&run->qp->sq) && send_request(run))
		;
	if (!is_sending(run)) {
		outlast_receivers(run);
		sending->begun = run->qp->sq.completed;
	}
	requester->in_flight = sending->begun != run->qp->sq.completed;
	requester->retry_at =
		sending->psn != sending->acked ? sending->resend_at : sending->paused_until;
	return vb_requester_oldest(requester) && vb_requester_may_send(requester);
}

/* Returns how many packets it sent. */
static uint32_t send_unreliably(const struct run *run, const struct vb_send_wqe *wqe, uint32_t most)
{
	uint32_t *sent = &run->requester->frames_sent;
	uint32_t packets = vb_packets_in(wqe->length, run->qp->attr.path_mtu);
	uint32_t *psn = &run->qp->sq.next_psn;
	struct vb_emission emission;
	enum vb_outcome outcome =
		vb_emission_prepare(&emission, run->requester, run->guard, wqe, run->outbox);
	uint32_t count = 0;

	while (!outcome && *sent < packets && count < most &&
	       !(outcome = vb_emit(&emission, *sent, 1, *psn, false))) {
		*psn = vb_psn_add(*psn, 1);
		++*sent;
		count++;
	}
	vb_guard_drop_all(run->guard);
	if (outcome == VB_BUSY)
		return most;
	if (outcome || *sent == packets)
		complete(run, outcome);
	return count;
}

/* Nothing slows an unreliable sender, so it stops after each window to let the receiver read. */
static bool run_unreliable(const struct run *run)
{
	struct vb_requester *requester = run->requester;
	const struct vb_send_wqe *wqe;
	uint32_t budget = run->outbox->send_window / 2;

	while ((wqe = vb_requester_oldest(requester)) && vb_requester_may_send(requester) &&
	       budget && vb_timetable_lets_go(requester, wqe)) {
		if (vb_operations[wqe->opcode].is_local)
			complete(run, vb_window_execute(requester->arena, run->qp, wqe));
		else
			budget -= send_unreliably(run, wqe, budget);
		requester->in_flight = requester->frames_sent;
	}
	requester->retry_at = run->now;
	return wqe && vb_requester_may_send(requester);
}

bool vb_roce_run(struct vb_requester *requester, struct vb_guard *guard, struct vb_outbox *outbox,
		 uint64_t now)
{
	struct vb_roce_connection *connection = vb_roce_connection(requester->arena, requester->qp);
	const struct run run = {
		requester, requester->qp, &connection->sending, &connection->answers, guard, outbox,
		now
	};

	return vb_is_reliable(run.qp->type) ? run_reliable(&run) : run_unreliable(&run);
}
