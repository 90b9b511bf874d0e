/* The requester: which packets go out when. recovery.c has what comes back. */
#include "link/roce/run.h"
#include "transport/timetable.h"
#include "transport/window.h"

enum {
	/* In packets. If such a READ is refused, then as on a card none of it has landed. */
	LONGEST_WHOLE_READ = 16
};

void vb_roce_start_sending(struct vb_arena *arena, struct vb_qp_record *qp)
{
	struct vb_roce_connection *connection = vb_roce_connection(arena, qp);
	uint32_t position = qp->sq.completed;
	uint32_t psn = qp->sq.next_psn;

	connection->sending = (struct vb_roce_sending){
		.begun = position, .highest = psn, .position = position, .psn = psn, .acked = psn
	};
	/* A reset has cleared the rest, and since RTR the peer's packets may be setting flags
	 * there. */
	connection->answers.acked = psn;
	connection->answers.position = position;
}

/* Whether another request will go out behind this one without waiting for it. */
static bool is_followed(const struct vb_run *run)
{
	uint32_t position = run->sending->position + 1;

	if (position == vb_sq_posted(&run->qp->sq) || vb_qp_state(run->qp) != IBV_QPS_RTS)
		return false;

	const struct vb_send_wqe *next = vb_run_request(run, position);

	return !vb_operations[next->opcode].is_local && !(next->flags & IBV_SEND_FENCE) &&
	       vb_timetable_lets_go(run->requester, next);
}

/*
 * Has the responses to the piece of a READ that is about to be asked for count as lost. The piece
 * is then read again after the next request has landed, which is how a card's READ is passed too.
 */
VB_COLD static void let_next_pass(const struct vb_run *run, const struct vb_send_wqe *wqe)
{
	struct vb_roce_sending *sending = run->sending;

	if (wqe->opcode != IBV_WR_RDMA_READ || sending->psn != sending->highest ||
	    !vb_subject_is_struck(&vb_timing_of(run->requester, wqe)->subject, VB_PASS_READ) ||
	    sending->position + 1 == vb_sq_posted(&run->qp->sq))
		return;

	const struct vb_send_wqe *next = vb_run_request(run, sending->position + 1);
	bool has_room = !vb_operations[next->opcode].fetches ||
			sending->fetch_count + 1 < run->qp->attr.max_rd_atomic;

	if (next->opcode != IBV_WR_RDMA_READ && has_room && is_followed(run)) {
		sending->read_twice = sending->psn + 1;
		vb_timetable_note(run->requester, wqe, "answer", 0,
				  "loses a response, and is read again after the next request");
	}
}

/* A READ or an atomic that has not been asked for before has to wait for one of its kind. */
static bool has_room_to_fetch(const struct vb_run *run, const struct vb_send_wqe *wqe)
{
	const struct vb_roce_sending *sending = run->sending;

	return !vb_needs_response(&vb_operations[wqe->opcode]) ||
	       sending->psn != sending->highest ||
	       sending->fetch_count < VB_MAX(run->qp->attr.max_rd_atomic, 1);
}

/* Whether the request's next packet may be sent, of the `left` that it has. */
static bool has_turn(struct vb_run *run, const struct vb_send_wqe *wqe, uint32_t left)
{
	const struct vb_roce_sending *sending = run->sending;

	/* After a timeout or an RNR NAK, one packet alone finds out whether the peer takes any. */
	if ((sending->timeouts && sending->psn != sending->acked) || !has_room_to_fetch(run, wqe))
		return false;
	if (!run->turn) {
		bool is_last = sending->position + 1 == vb_sq_posted(&run->qp->sq);
		uint32_t wanted = is_last ? left : UINT32_MAX;

		run->turn = vb_share_take_turn(run->share, vb_run_in_flight(run),
					       sending->timeouts ? 1 : wanted, run->now);
		run->is_in_line = !run->turn;
	}
	return run->turn;
}

/*
 * Nothing slows a READ's responses, so it is asked for in pieces, one for each turn. A piece keeps
 * its end when it is asked for again, because that is how the responder remembers it.
 */
static uint32_t size_of_piece(const struct vb_run *run, uint32_t left)
{
	uint32_t psn = run->sending->psn;

	if (psn != run->sending->highest)
		return (uint32_t)vb_psn_distance(psn, vb_run_end_of_fetch(run, psn));
	return left <= LONGEST_WHOLE_READ ? left : VB_MIN(left, run->turn);
}

/* Sends as much of a request as the QP's turns allow. */
static enum vb_outcome send_packets(struct vb_run *run, struct vb_emission *emission,
				    const struct vb_send_wqe *wqe)
{
	struct vb_roce_sending *sending = run->sending;
	bool fetch = vb_needs_response(emission->request.operation);

	for (uint32_t left;
	     (left = (uint32_t)vb_psn_distance(sending->psn, vb_psn_after_request(wqe))) &&
	     has_turn(run, wqe, left);) {
		uint32_t count = fetch ? size_of_piece(run, left) : 1;
		bool is_new = sending->psn == sending->highest;
		/* An ACK costs both ends as much as several packets do, so a turn asks for one. */
		bool asks = fetch || run->turn == 1 || sending->timeouts ||
			    (left == 1 && !is_followed(run));

		if (vb_unlikely(run->requester->timetable) && count == left)
			let_next_pass(run, wqe);

		enum vb_outcome outcome =
			vb_emit(emission, wqe->packets - left, count, sending->psn, asks);

		if (outcome)
			return outcome;
		run->turn -= VB_MIN(run->turn, count);
		vb_run_note_sent(run, count, asks);
		if (fetch && is_new)
			sending->fetch_ends[sending->fetch_count++] = sending->psn;
	}
	return VB_DONE;
}

static void give_psns(const struct vb_run *run, struct vb_send_wqe *wqe)
{
	struct vb_sq_record *sq = &run->qp->sq;

	wqe->psn = sq->next_psn;
	wqe->packets = vb_packets_in(wqe->length, run->qp->attr.path_mtu);
	sq->next_psn = vb_psn_after_request(wqe);
	vb_timetable_note(run->requester, wqe, "land", 0, "goes out on the wire");
	/* Pairs with the load in vb_roce_take_response(), which then reads the request. */
	atomic_store_explicit(&run->sending->begun, run->sending->position + 1,
			      memory_order_release);
}

/* With nothing before it under way, so the receivers' place in the queue is ours to move. */
static void execute_locally(const struct vb_run *run, const struct vb_send_wqe *wqe)
{
	enum vb_outcome outcome = vb_window_execute(run->requester->arena, run->qp, wqe);

	if (outcome) {
		vb_run_fail(run, outcome);
		return;
	}
	vb_run_complete(run, VB_DONE);
	run->sending->position = run->answers->position = run->qp->sq.completed;
	atomic_store_explicit(&run->sending->begun, run->qp->sq.completed, memory_order_release);
}

static bool may_begin(const struct vb_run *run, const struct vb_send_wqe *wqe)
{
	if (vb_qp_state(run->qp) != IBV_QPS_RTS || !vb_timetable_lets_go(run->requester, wqe))
		return false;
	if (vb_operations[wqe->opcode].is_local)
		return run->sending->position == run->qp->sq.completed;
	return !(wqe->flags & IBV_SEND_FENCE) || !run->sending->fetch_count;
}

/* Returns whether the next request may follow. */
static bool send_request(struct vb_run *run)
{
	struct vb_roce_sending *sending = run->sending;
	struct vb_send_wqe *wqe = vb_run_request(run, sending->position);
	bool is_new = sending->position == sending->begun;
	struct vb_emission emission;

	if (is_new && !may_begin(run, wqe))
		return false;
	if (vb_operations[wqe->opcode].is_local) {
		execute_locally(run, wqe);
		return true;
	}
	if (!has_turn(run, wqe,
		      is_new ? vb_packets_in(wqe->length, run->qp->attr.path_mtu)
			     : (uint32_t)vb_psn_distance(sending->psn, vb_psn_after_request(wqe))))
		return false;

	enum vb_outcome outcome =
		vb_emission_prepare(&emission, run->requester, run->guard, wqe, run->outbox);

	if (!outcome && is_new)
		give_psns(run, wqe);
	if (!outcome)
		outcome = send_packets(run, &emission, wqe);
	vb_guard_drop_all(run->guard);
	/* Completions are in order, so an error waits for the requests before it. */
	if (outcome && outcome != VB_BUSY && sending->position == run->qp->sq.completed)
		vb_run_fail(run, outcome);
	if (outcome || sending->psn != vb_psn_after_request(wqe))
		return false;
	sending->position++;
	return true;
}

/* False if there is no memory for it yet, or in a forked child, whose QP it is not. */
static bool find_share(struct vb_run *run)
{
	struct vb_roce_sending *sending = run->sending;

	if (vb_unlikely(run->qp->object.owner != vb_self))
		return false;
	if (vb_unlikely(!sending->share)) {
		const struct vb_route route = vb_roce_route_to_peer(run->requester->arena, run->qp);

		sending->share = vb_share_open(&route, run->qp->object.number, run->outbox);
	}
	run->share = sending->share;
	return run->share;
}

static uint64_t next_deadline(const struct vb_run *run)
{
	const struct vb_roce_sending *sending = run->sending;

	if (sending->psn != sending->acked)
		return sending->resend_at;
	return run->is_in_line ? vb_share_scouts_at(run->share) : sending->paused_until;
}

static bool run_reliable(struct vb_run *run)
{
	struct vb_roce_sending *sending = run->sending;
	struct vb_requester *requester = run->requester;

	if (!sending->share && !vb_requester_oldest(requester))
		return false;
	if (!find_share(run))
		return true;
	if (vb_unlikely(requester->timetable) && vb_run_is_sending(run) &&
	    atomic_load(&run->answers->acked) != sending->acked &&
	    !vb_timetable_lets_complete(requester)) {
		/* A completion that is held back must not hold back other QPs. */
		vb_share_settle(run->share, 0, false);
		return true;
	}
	vb_run_take_answers(run);
	while (vb_run_is_sending(run) && run->now >= sending->paused_until &&
	       sending->position != vb_sq_posted(&run->qp->sq) && send_request(run))
		;
	if (vb_run_is_sending(run)) {
		vb_share_settle(run->share, vb_run_in_flight(run), run->is_in_line);
	} else {
		vb_share_settle(run->share, 0, false);
		vb_run_outlast_receivers(run);
		sending->begun = run->qp->sq.completed;
	}
	requester->in_flight = sending->begun != run->qp->sq.completed;
	requester->retry_at = next_deadline(run);
	return vb_requester_oldest(requester) && vb_requester_may_send(requester);
}

/* Returns how many packets it sent. */
static uint32_t send_unreliably(const struct vb_run *run, const struct vb_send_wqe *wqe,
				uint32_t most)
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
		vb_run_complete(run, outcome);
	return count;
}

/* Nothing slows an unreliable sender, so it stops after each window to let the receiver read. */
static bool run_unreliable(const struct vb_run *run)
{
	struct vb_requester *requester = run->requester;
	const struct vb_send_wqe *wqe;
	uint32_t budget = run->outbox->send_window / 2;

	while ((wqe = vb_requester_oldest(requester)) && vb_requester_may_send(requester) &&
	       budget && vb_timetable_lets_go(requester, wqe)) {
		if (vb_operations[wqe->opcode].is_local)
			vb_run_complete(run, vb_window_execute(requester->arena, run->qp, wqe));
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
	struct vb_run run = { .requester = requester,
			      .qp = requester->qp,
			      .sending = &connection->sending,
			      .answers = &connection->answers,
			      .guard = guard,
			      .outbox = outbox,
			      .now = now };

	return vb_is_reliable(run.qp->type) ? run_reliable(&run) : run_unreliable(&run);
}
