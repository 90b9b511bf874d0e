/*
 * The time that a path's latency and bandwidth take, for a QP that has a timetable. A request waits
 * for the link, occupies it, travels, and then waits for its answer. Call with the requester's
 * lock.
 */
#pragma once

#include "transport/timetable.h"

/* Gives the QP a timetable from its next run on, if this request's path has come to take time. */
bool vb_transit_begins(struct vb_requester *requester, const struct vb_send_wqe *wqe);

/* Sends requests on their way, for as long as the link is free. */
void vb_transit_depart(struct vb_requester *requester);

/* Whether the request's `not_before` has come. If not, the QP will be run again then. */
bool vb_transit_is_over(struct vb_requester *requester, struct vb_timing *timing);

/* For the wire, whose answers come at once: whether that of a request may be taken yet. */
bool vb_transit_has_answered(struct vb_requester *requester, const struct vb_send_wqe *wqe);

/* Ends each run of the QP. `is_polling` is false for the service thread and for a sleeper. */
void vb_transit_await(struct vb_requester *requester, bool is_polling);
