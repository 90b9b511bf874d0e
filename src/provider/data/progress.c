/* Runs send queues, and tries again those whose requests have to wait. */
#include "provider/data/progress.h"

#include "base/clock.h"
#include "base/faults.h"
#include "base/lifecycle.h"
#include "base/mutex.h"
#include "fabric/bells.h"
#include "fabric/notices.h"
#include "fabric/service.h"
#include "link/local/local.h"
#include "transport/receive.h"
#include "transport/responder.h"
#include "transport/snapshot.h"
#include "transport/timetable.h"

/* The service thread looks again soon after a stall, then ever less often. */
#define SHORTEST_PAUSE VB_MILLISECOND
#define LONGEST_PAUSE (64 * VB_MILLISECOND)
/* A peer that is stopped must not keep a QP from stopping. */
#define LONGEST_LET_OUT (500 * VB_MILLISECOND)

enum {
	QPS_PER_POLL = 2,
	/* Between turns the service thread reads packets, which thousands of QPs would overrun. */
	QPS_PER_TURN = 16,
	/* No bell rings when a peer goes away, so this many parked QPs look in each long pause. */
	QPS_PER_SWEEP = 256,
	/* Up to this many QPs on the wire go on asking for a receive with packets, as NICs do. */
	CROWD = 64,
};

static void retry_on_timer(struct vb_timer *timer);
static void sweep_parked(struct vb_timer *timer);

/*
 * Over the lists, the parked QPs and the pause. Its holder only tries requesters' locks. A QP's
 * `stalled` is cleared only with both locks, so the holder of the requester's alone can trust it
 * when set.
 */
static struct vb_mutex progress_mutex = VB_MUTEX(VB_RANK_PROGRESS);
static struct vb_list all_qps = VB_LIST_INIT(all_qps);
static struct vb_list all_cqs = VB_LIST_INIT(all_cqs);
static struct vb_list qps_by_bell[VB_BELLS];
static struct vb_list stalled_qps = VB_LIST_INIT(stalled_qps);
static uint64_t pause_length = SHORTEST_PAUSE;
static unsigned left_in_round;
static bool wants_round; /* something has happened that any stalled QP may be waiting for */
static uint64_t next_round_due;
static struct vb_timer retry_timer = { .fire = retry_on_timer };
static struct vb_timer sweep_timer = { .fire = sweep_parked };

_Atomic unsigned vb_stalled_count;

static void lock_progress(void)
{
	vb_mutex_lock(&progress_mutex);
}

static void unlock_progress(void)
{
	vb_mutex_unlock(&progress_mutex);
}

/* A program with a completion channel may go to sleep, and then helps nobody. */
static bool may_sleep(const struct vb_soft_qp *qp)
{
	return qp->send_cq && qp->send_cq->verbs.channel;
}

static bool finish_failing(struct vb_soft_qp *qp)
{
	struct vb_qp_record *record = qp->requester.qp;

	if (!vb_receive_flush(qp->requester.arena, record))
		return false;
	if (qp->has_srq && !qp->reported_last_wqe)
		vb_object_raise(&record->object, IBV_EVENT_QP_LAST_WQE_REACHED);
	qp->reported_last_wqe = true;
	return true;
}

/* What a state other than RTS calls for. False if something has to wait. */
VB_COLD static bool settle(struct vb_soft_qp *qp, enum ibv_qp_state state)
{
	if (state == IBV_QPS_SQD && qp->owes_drained_event &&
	    !vb_requester_has_begun(&qp->requester)) {
		qp->owes_drained_event = false;
		vb_object_raise(&qp->requester.qp->object, IBV_EVENT_SQ_DRAINED);
	}
	if (state == IBV_QPS_ERR && !vb_timetable_lets_flush(&qp->requester))
		return true;
	if (state == IBV_QPS_SQE || state == IBV_QPS_ERR) {
		vb_requester_flush(&qp->requester);
		vb_timetable_release(&qp->requester);
	}
	return state != IBV_QPS_ERR || finish_failing(qp);
}

/* With the requester's lock. Returns whether the QP has to be tried again. */
static bool run(struct vb_soft_qp *qp, bool wake_me)
{
	bool waiting = vb_link_run(&qp->requester, wake_me);
	enum ibv_qp_state state = vb_qp_state(qp->requester.qp);

	if (vb_unlikely(waiting) && qp->requester.qp->type == IBV_QPT_UD &&
	    !vb_hostile_does(VB_LATE_FETCH))
		vb_snapshot_queued(&qp->requester);
	return (vb_unlikely(state != IBV_QPS_RTS) && !settle(qp, state)) || waiting;
}

/* Pollers do the same work, and each wake-up takes the CPU from one for a while. */
static void retry_within(uint64_t delay, uint64_t now)
{
	uint64_t trusted = vb_wire_pollers_trusted_for(now);

	vb_timer_arm(&retry_timer, now + VB_MAX(delay, trusted));
}

static void add_stalled(struct vb_soft_qp *qp, struct vb_list *before)
{
	vb_unpark(&qp->parking);
	if (!qp->stalled) {
		qp->stalled = true;
		vb_list_append(before, &qp->stalled_node);
		vb_stalled_count++;
	}
}

static void mark_stalled(struct vb_soft_qp *qp)
{
	add_stalled(qp, &stalled_qps);
	pause_length = SHORTEST_PAUSE;
	retry_within(pause_length, vb_now());
}

static void unmark_stalled(struct vb_soft_qp *qp)
{
	if (qp->stalled) {
		qp->stalled = false;
		vb_list_remove(&qp->stalled_node);
		vb_stalled_count--;
	}
}

/* A QP that has been unparked is the next to be tried. */
static void wake(struct vb_parking *parking)
{
	add_stalled(vb_container_of(parking, struct vb_soft_qp, parking), stalled_qps.next);
	left_in_round++;
	retry_within(SHORTEST_PAUSE, vb_now());
}

/* A sweep ends the parking of a QP whose retries will be used up before this. */
static uint64_t parking_horizon(void)
{
	return vb_now() + 2 * LONGEST_PAUSE;
}

/* One on the wire needs an answer to all that it has sent. Only a peer in this fabric can ring. */
static bool may_park_on_wire(const struct vb_requester *requester)
{
	const struct vb_roce_sending *sending =
		&vb_roce_connection(requester->arena, requester->qp)->sending;

	return (vb_stalled_count > CROWD || vb_any_parked()) && sending->psn == sending->acked;
}

/* With the requester's lock. Returns the queue that the QP now waits for, or 0. */
static uint64_t try_to_park(struct vb_soft_qp *qp)
{
	const struct vb_requester *requester = &qp->requester;

	if (!qp->stalled || requester->waiting_on != VB_RECEIVER_NOT_READY || requester->held_up ||
	    (requester->qp->on_wire && !may_park_on_wire(requester)) ||
	    !vb_requester_may_send(requester) || requester->give_up_at <= parking_horizon())
		return 0;

	uint64_t queue = vb_local_await_receive(requester, vb_parking_bell);

	if (!queue || !vb_park(&qp->parking, queue, requester->give_up_at))
		return 0;
	unmark_stalled(qp);
	vb_timer_arm(&sweep_timer, vb_now() + LONGEST_PAUSE);
	return queue;
}

/* A bell wakes one QP, and each then wakes the next, until one finds the queue empty again. */
static void pass_on_bell(struct vb_soft_qp *qp, uint64_t empty_queue)
{
	uint64_t queue = qp->parking.woken_for;

	qp->parking.woken_for = 0;
	if (queue && queue != empty_queue)
		vb_unpark_first(queue, wake);
}

/* With the requester's lock. Returns as try_to_park() does. */
static uint64_t run_or_park(struct vb_soft_qp *qp, bool wake_me)
{
	const struct vb_qp_record *record = qp->requester.qp;
	uint32_t completed = record->sq.completed;
	/* A try on the wire costs packets, and its answer comes later, so look first. */
	uint64_t queue = record->on_wire ? try_to_park(qp) : 0;

	if (queue)
		return queue;
	if (!run(qp, wake_me))
		unmark_stalled(qp);
	else if (completed != record->sq.completed)
		pause_length = SHORTEST_PAUSE;
	/* A bell costs the receiver a system call, so a poller does not ask for the first. */
	else if (wake_me || qp->parking.woken_for || record->on_wire)
		queue = try_to_park(qp);
	return queue;
}

/* Returns when the QP's wait will end at the latest. */
static uint64_t retry(struct vb_soft_qp *qp, bool wake_me)
{
	if (!vb_biased_try_lock(&qp->requester.lock)) {
		pass_on_bell(qp, 0);
		return VB_NEVER;
	}

	uint32_t completed = qp->requester.qp->sq.completed;
	uint64_t empty_queue = run_or_park(qp, wake_me);
	/*
	 * Until its packet has arrived, the receive that it will take would seem free to the next.
	 */
	bool keeps_bell = qp->requester.qp->on_wire && qp->stalled &&
			  completed == qp->requester.qp->sq.completed;
	uint64_t deadline = qp->requester.retry_at && qp->stalled ? qp->requester.retry_at
								  : qp->requester.give_up_at;

	vb_biased_unlock(&qp->requester.lock);
	if (!keeps_bell)
		pass_on_bell(qp, empty_queue);
	return deadline;
}

/* A QP that is still there once we have the mutex stays until we let it go. */
static void retry_by_number(uint32_t number)
{
	struct vb_guard *guard = vb_guard_get();
	struct vb_arena *arena;

	if (!guard)
		return;

	const struct vb_qp_record *record = vb_number_find(guard, VB_TABLE_QP, number, &arena);
	struct vb_soft_qp *qp =
		record && record->object.owner == vb_self ? record->object.proxy : NULL;

	vb_guard_drop_all(guard);
	if (qp)
		retry(qp, may_sleep(qp));
}

/* Runs the QPs for which others have made room on the wire. */
static void retry_called(void)
{
	for (uint32_t number; (number = vb_congestion_next_called());)
		retry_by_number(number);
}

static bool has_overrun(const struct vb_soft_cq *cq)
{
	return cq && atomic_load(&cq->rings.record->overrun);
}

static bool has_rendezvous(const struct vb_soft_qp *qp)
{
	const struct vb_sq_record *sq = &qp->requester.qp->sq;

	return !qp->postable_opcodes && vb_sq_posted(sq) != atomic_load(&sq->retired);
}

/* A peer can fail a QP, overrun a CQ or start a rendezvous; the rest is up to the owner. */
static void find_work(struct vb_soft_qp *qp)
{
	struct vb_qp_record *record = qp->requester.qp;

	if ((has_overrun(qp->send_cq) || has_overrun(qp->recv_cq)) && vb_qp_fail(record))
		vb_object_raise(&record->object,
				qp->work_queue ? IBV_EVENT_WQ_FATAL : IBV_EVENT_QP_FATAL);
	if (vb_context_record(qp->requester.arena)->device_is_dead)
		vb_qp_fail(record);
	if (vb_qp_state(record) == IBV_QPS_ERR || has_rendezvous(qp)) {
		mark_stalled(qp);
		retry(qp, false);
	}
}

static struct vb_list *qps_with_bell(uint32_t bell)
{
	if (!vb_list_linked(&qps_by_bell[bell]))
		vb_list_init(&qps_by_bell[bell]);
	return &qps_by_bell[bell];
}

static void answer_qp_bell(uint32_t bell)
{
	struct vb_list *qps = qps_with_bell(bell);

	vb_list_for_each(node, qps)
		find_work(vb_container_of(node, struct vb_soft_qp, bell_node));
}

static void answer_receive_bell(uint32_t bell)
{
	if (!vb_unpark_for_bell(bell, wake))
		wants_round = true;
}

static void take_attention(void)
{
	struct vb_process *self = vb_process_get(vb_self);

	if (!vb_self || !atomic_load_explicit(&self->attention, memory_order_relaxed))
		return;

	uint32_t attention = atomic_fetch_and(&self->attention, VB_ATTENTION_NOTICE);

	if (attention & ~(uint32_t)(VB_ATTENTION_RECEIVES | VB_ATTENTION_QPS))
		wants_round = true;
	if (attention & VB_ATTENTION_QUEUES) {
		vb_list_for_each(node, &all_cqs)
			vb_cq_view_attend(vb_container_of(node, struct vb_cq_view, node));
		vb_list_for_each(node, &all_qps)
			find_work(vb_container_of(node, struct vb_soft_qp, node));
	}
	if (attention & VB_ATTENTION_QPS)
		vb_bells_answer(&self->qp_bells, answer_qp_bell);
	if (attention & VB_ATTENTION_RECEIVES)
		vb_bells_answer(&self->receive_bells, answer_receive_bell);
}

/* The QP goes to the back of the list. */
static uint64_t retry_next(bool wake_me)
{
	struct vb_list *node = vb_list_take(&stalled_qps);

	vb_list_append(&stalled_qps, node);
	return retry(vb_container_of(node, struct vb_soft_qp, stalled_node), wake_me);
}

static void begin_round(void)
{
	wants_round = false;
	left_in_round = vb_stalled_count;
	next_round_due = VB_NEVER;
}

static void take_turn(unsigned turns)
{
	while ((left_in_round = VB_MIN(left_in_round, vb_stalled_count)) && turns--) {
		left_in_round--;

		uint64_t deadline = retry_next(true);

		next_round_due = VB_MIN(next_round_due, deadline);
	}
	retry_called();
	if (vb_stalled_count) {
		uint64_t now = vb_now();
		uint64_t due = VB_MAX(next_round_due, now + SHORTEST_PAUSE / 8);

		if (left_in_round)
			vb_timer_arm(&retry_timer, now);
		else
			retry_within(VB_MIN(due - now, pause_length), now);
	}
}

static void retry_on_alert(void)
{
	vb_notices_attend(vb_fault_catch_up);
	vb_wire_attend();
	lock_progress();
	take_attention();
	if (wants_round)
		begin_round();
	take_turn(QPS_PER_TURN);
	unlock_progress();
}

static void retry_on_timer(struct vb_timer *timer VB_UNUSED)
{
	lock_progress();
	if (!left_in_round) {
		pause_length = VB_MIN(2 * pause_length, LONGEST_PAUSE);
		begin_round();
	}
	take_turn(QPS_PER_TURN);
	unlock_progress();
}

static void sweep_parked(struct vb_timer *timer)
{
	lock_progress();
	vb_unpark_overdue(parking_horizon(), wake);
	vb_unpark_oldest(QPS_PER_SWEEP, wake);
	take_turn(QPS_PER_SWEEP);
	if (vb_any_parked())
		vb_timer_arm(timer, vb_now() + LONGEST_PAUSE);
	unlock_progress();
}

static void help_and_unlock(void)
{
	take_attention();
	for (unsigned turns = VB_MIN(vb_stalled_count, QPS_PER_POLL); turns-- && vb_stalled_count;)
		retry_next(false);
	retry_called();
	unlock_progress();
}

void vb_progress_help(void)
{
	if (vb_paced_count)
		vb_pace_poll();

	uint32_t attention = atomic_load(&vb_process_get(vb_self)->attention);

	/* A failure must be visible to the poll that follows it, so that is worth waiting for. */
	if (attention & (VB_ATTENTION_QUEUES | VB_ATTENTION_QPS))
		lock_progress();
	else if (!(attention | vb_stalled_count) || !vb_mutex_try_lock(&progress_mutex))
		return;
	help_and_unlock();
}

void vb_progress_catch_up(void)
{
	if (!vb_wire_is_open())
		return;
	vb_receiver_await_responses();
	lock_progress();
	help_and_unlock();
}

VB_APART static void stall(struct vb_soft_qp *qp)
{
	lock_progress();
	mark_stalled(qp);
	unlock_progress();
}

VB_APART static void after_run_on_wire(const struct vb_soft_qp *qp)
{
	vb_link_after_run(qp->requester.qp);
	if (atomic_load_explicit(&vb_called_count, memory_order_relaxed) &&
	    vb_mutex_try_lock(&progress_mutex)) {
		retry_called();
		unlock_progress();
	}
}

/* Every post ends here, so the whole fast path is inlined into this one function. */
VB_FLAT void vb_progress_run_and_unlock(struct vb_soft_qp *qp)
{
	bool newly_stalled =
		run(qp, may_sleep(qp)) && !atomic_load_explicit(&qp->stalled, memory_order_relaxed);

	vb_biased_unlock(&qp->requester.lock);
	if (vb_unlikely(newly_stalled))
		stall(qp);
	if (vb_unlikely(vb_wire_is_open()))
		after_run_on_wire(qp);
}

static void run_paced(struct vb_paced *paced)
{
	struct vb_soft_qp *qp = vb_container_of(paced, struct vb_soft_qp, requester.paced);

	if (vb_biased_try_lock(&qp->requester.lock))
		vb_progress_run_and_unlock(qp);
	else
		vb_pace_has_reached(paced, vb_pace_now() + 1);
}

void vb_progress_answered(uint32_t qpn)
{
	lock_progress();
	retry_by_number(qpn);
	retry_called();
	unlock_progress();
}

void vb_progress_kick(struct vb_soft_qp *qp)
{
	lock_progress();
	mark_stalled(qp);
	retry(qp, false);
	unlock_progress();
}

void vb_progress_let_out(struct vb_soft_qp *qp)
{
	vb_pace_let_out();
	if (!qp->requester.held_up)
		return;

	uint64_t deadline = vb_now() + LONGEST_LET_OUT;

	/* A forked child's copy of the QP is not stalled. */
	while (qp->stalled && qp->requester.held_up && vb_now() < deadline)
		nanosleep(&(struct timespec){ .tv_nsec = SHORTEST_PAUSE / 8 }, NULL);
}

void vb_progress_add(struct vb_soft_qp *qp)
{
	vb_timetable_configure(&qp->requester);
	lock_progress();
	vb_list_append(&all_qps, &qp->node);
	vb_list_append(qps_with_bell(vb_qp_bell(qp->proxy.handle.number)), &qp->bell_node);
	unlock_progress();
}

static void forget(struct vb_soft_qp *qp)
{
	unmark_stalled(qp);
	vb_unpark(&qp->parking);
	if (vb_list_linked(&qp->node)) {
		vb_list_remove(&qp->node);
		vb_list_remove(&qp->bell_node);
	}
}

void vb_progress_remove(struct vb_soft_qp *qp)
{
	vb_pace_pause();
	lock_progress();
	/* A forked child's copy of a QP is on none of its lists. */
	if (vb_list_linked(&qp->node))
		vb_pace_forget(&qp->requester.paced);
	forget(qp);
	pass_on_bell(qp, 0);
	unlock_progress();
	vb_pace_resume();
}

void vb_progress_add_cq(struct vb_cq_view *cq)
{
	lock_progress();
	vb_list_append(&all_cqs, &cq->node);
	unlock_progress();
}

void vb_progress_remove_cq(struct vb_cq_view *cq)
{
	lock_progress();
	vb_list_remove(&cq->node);
	unlock_progress();
}

static void forget_parents_qps(void)
{
	vb_list_init(&all_cqs);
	vb_list_for_each(node, &all_qps) {
		struct vb_soft_qp *qp = vb_container_of(node, struct vb_soft_qp, node);

		forget(qp);
		qp->parking.woken_for = 0;
	}
	unlock_progress();
}

__attribute__((constructor)) static void install_handlers(void)
{
	vb_process_on_alert(retry_on_alert);
	vb_pace_set_runner(run_paced);
	vb_lifecycle_register(VB_ROOM_PROGRESS,
			      &(struct vb_lifecycle_hooks){ lock_progress, unlock_progress,
							    forget_parents_qps, NULL });
}
