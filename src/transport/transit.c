/* Books each request's turn on its path, and has the QP run when the request is due. */
#include "transport/transit.h"

#include "base/clock.h"
#include "base/random.h"
#include "transport/crossing.h"
#include "transport/schedule.h"

/*
 * A thread that polls is far more punctual than a timer, and the service thread would only take the
 * CPU from it. So that thread stays behind for as long as a poller is seen to be on time.
 */
#define PUNCTUAL (20 * VB_MICROSECOND)
#define OVERDUE (200 * VB_MICROSECOND)
#define POLLERS_LEAD VB_MILLISECOND

bool vb_transit_begins(struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	/* A request that is under way stays with the driver that began it. */
	if (requester->is_timed || !vb_paths_exist() || requester->execution.is_done ||
	    requester->last_listener || requester->frames_sent)
		return false;

	const struct vb_way *way = vb_crossing_way(requester, wqe);

	requester->is_timed =
		(vb_path_takes_time(&way->conditions) || vb_path_takes_time(&way->back)) &&
		vb_timetable_is_possible(requester);
	return requester->is_timed;
}

static uint64_t travel_time(const struct vb_path_conditions *path, uint64_t stream,
			    uint32_t position)
{
	uint64_t offset = vb_chance_draw(stream, position) % (2 * path->jitter + 1);

	return VB_MAX(path->latency + offset, path->jitter) - path->jitter;
}

/* It counts from when the request could have left, so a run that comes late costs no bandwidth. */
static void depart(struct vb_requester *requester, const struct vb_send_wqe *wqe,
		   struct vb_timing *timing)
{
	struct vb_transit *transit = &requester->timetable->transit;
	const struct vb_qp_record *qp = requester->qp;
	const struct vb_way *way = vb_crossing_way(requester, wqe);
	bool is_read = vb_operations[wqe->opcode].action == VB_ACTION_READ;
	const struct vb_path_conditions *loaded = is_read ? &way->back : &way->conditions;
	uint64_t end = VB_MAX(timing->not_before, transit->link_free_at);

	/* What is lost, or too long to be sent, keeps nothing else off the link. */
	if (loaded->bits_per_second && !way->conditions.is_cut && !vb_request_check_length(qp, wqe))
		end = vb_path_book(loaded, is_read, end, wqe->length);
	transit->link_free_at = end;
	timing->not_before = end + travel_time(&way->conditions, vb_chance_stream(qp->qpn, 0),
					       transit->departed);
	if (vb_is_reliable(qp->type))
		timing->answer_time =
			travel_time(&way->back, vb_chance_stream(qp->qpn, 1), transit->departed);
	timing->leg = VB_TRAVELLING;
}

/* A QP books one request at a time, so that QPs which share a link take turns on it. */
static void depart_by(struct vb_requester *requester, uint64_t now)
{
	const struct vb_sq_record *sq = &requester->qp->sq;
	struct vb_timetable *table = requester->timetable;
	struct vb_transit *transit = &table->transit;

	if ((int32_t)(transit->departed - sq->completed) < 0)
		transit->departed = sq->completed;
	for (; transit->departed != table->planned; transit->departed++) {
		struct vb_timing *timing = &table->timings[transit->departed & table->mask];

		if (timing->leg != VB_AWAITING_LINK)
			continue;
		if (transit->link_free_at > now)
			break;
		depart(requester, vb_sq_slot(requester->arena, sq, transit->departed), timing);
	}
}

void vb_transit_depart(struct vb_requester *requester)
{
	if (requester->timetable->transit.departed != requester->timetable->planned)
		depart_by(requester, vb_paths_exist() ? vb_now() : VB_NEVER);
}

static bool has_come(struct vb_transit *transit, uint64_t time, uint64_t now)
{
	if (now < time && (!transit->next_due || time < transit->next_due))
		transit->next_due = time;
	return now >= time;
}

bool vb_transit_is_over(struct vb_requester *requester, struct vb_timing *timing)
{
	struct vb_transit *transit = &requester->timetable->transit;

	if (!timing->not_before)
		return true;

	uint64_t now = vb_now();

	if (timing->leg == VB_AWAITING_LINK)
		depart_by(requester, now);
	if (timing->leg == VB_AWAITING_LINK)
		return has_come(transit, transit->link_free_at, now);
	if (!has_come(transit, timing->not_before, now))
		return false;
	if (timing->leg == VB_TRAVELLING) {
		transit->lateness = now - timing->not_before + 1;
		timing->not_before = now;
		timing->leg = VB_ARRIVED;
	}
	return true;
}

bool vb_transit_has_answered(struct vb_requester *requester, const struct vb_send_wqe *wqe)
{
	const struct vb_timing *timing = vb_timing_of(requester, wqe);

	return !timing->answer_time || has_come(&requester->timetable->transit,
						timing->not_before + timing->answer_time, vb_now());
}

void vb_transit_await(struct vb_requester *requester, bool is_polling)
{
	struct vb_timetable *table = requester->timetable;
	struct vb_transit *transit = &table->transit;
	uint64_t due = transit->next_due;

	if (transit->lateness > OVERDUE)
		transit->is_polled = false;
	else if (transit->lateness && transit->lateness < PUNCTUAL && is_polling)
		transit->is_polled = true;
	transit->lateness = transit->next_due = 0;
	if (!due)
		return;
	if (transit->departed != table->planned)
		due = VB_MIN(due, transit->link_free_at);
	if (transit->is_polled)
		due += POLLERS_LEAD;
	else
		vb_schedule_wake_at(due);
	requester->retry_at = requester->retry_at ? VB_MIN(requester->retry_at, due) : due;
}
