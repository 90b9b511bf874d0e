/* The sending half of a QP: local checks, completions and failure. */
#pragma once

#include "base/biased_lock.h"
#include "base/list.h"
#include "object/cq_view.h"
#include "object/route.h"
#include "transport/pace.h"
#include "transport/shortcut.h"

/* That a responder has executed a request, which it must not do again, and what an atomic found. */
struct vb_execution {
	bool is_done;
	uint64_t original;
};

/* Private to the QP's owner, and protected by `lock`. */
struct vb_requester {
	struct vb_biased_lock lock;
	bool in_flight;		 /* on the wire, requests have been sent and have yet to complete */
	bool has_explained;	 /* since the last reset */
	bool is_timed;		 /* see transport/timetable.h */
	uint8_t injected_status; /* what VB_INJECTED completes with */
	uint32_t flow;		 /* of its latest request: see fabric/port_counters.h */
	struct vb_arena *arena;
	struct vb_qp_record *qp;
	struct vb_cq_view *cq;

	uint64_t retry_at; /* when the link wants to be run again, if not 0 */

	/* While the oldest request waits. */
	enum vb_consequence waiting_on;
	uint64_t give_up_at;
	_Atomic bool held_up;	/* by something that a NIC would not wait for */
	uint32_t last_listener; /* a multicast or a frame has reached those up to this one */
	uint32_t frames_sent;
	struct vb_execution execution;

	struct vb_list snapshots;     /* see transport/snapshot.h */
	struct vb_schedule *schedule; /* see transport/schedule.h; NULL until it is needed */

	struct vb_shortcut shortcut;

	struct vb_timetable *timetable; /* NULL until it is needed */
	/* For a hostile card. */
	struct vb_paced paced;
	uint32_t ordinal; /* among the process's QPs */
	uint64_t posts;
	uint64_t flush_due;

	/* See transport/crossing.h. */
	uint64_t way_stamp;
	struct vb_way way;
};

#define VB_MAX_MESSAGE (UINT32_C(1) << 30)

static inline uint32_t vb_longest_message(const struct vb_qp_record *qp)
{
	return qp->type == IBV_QPT_UD ? vb_mtu_bytes(qp->attr.path_mtu) : VB_MAX_MESSAGE;
}

static inline enum vb_outcome vb_request_check_length(const struct vb_qp_record *qp,
						      const struct vb_send_wqe *wqe)
{
	if (vb_operations[wqe->opcode].action == VB_ACTION_ATOMIC)
		return wqe->length == sizeof(uint64_t) ? VB_DONE : VB_BAD_ATOMIC_LENGTH;
	return wqe->length > vb_longest_message(qp) ? VB_MESSAGE_TOO_LONG : VB_DONE;
}

/* The oldest request that has not completed, or NULL. */
static inline const struct vb_send_wqe *vb_requester_oldest(const struct vb_requester *requester)
{
	const struct vb_sq_record *sq = &requester->qp->sq;

	return sq->completed == vb_sq_posted(sq) ? NULL
						 : vb_sq_slot(requester->arena, sq, sq->completed);
}

/*
 * Whether the oldest request has been tried, so that it must finish before the queue has drained.
 */
static inline bool vb_requester_has_begun(const struct vb_requester *requester)
{
	return requester->waiting_on != VB_FINISHED || requester->in_flight;
}

/* Whether the oldest request, if there is one, may be executed now. */
static inline bool vb_requester_may_send(const struct vb_requester *requester)
{
	enum ibv_qp_state state = vb_qp_state(requester->qp);

	return vb_likely(state == IBV_QPS_RTS) ||
	       (state == IBV_QPS_SQD && vb_requester_has_begun(requester));
}

/* False if an lkey is bad. Any process may call it. */
bool vb_request_add_own_bytes(struct vb_arena *arena, const struct vb_qp_record *qp,
			      struct vb_guard *guard, const struct vb_send_wqe *wqe,
			      struct vb_spans *data);

/* Makes the local checks, and adds the request's own bytes to `data`. For the QP's owner. */
enum vb_outcome vb_requester_prepare(const struct vb_requester *requester, struct vb_guard *guard,
				     const struct vb_send_wqe *wqe, struct vb_spans *data,
				     struct vb_request *request);

/*
 * The `after` of a request that succeeds. Take it before executing: as on a wire, the completion
 * precedes any reply to the message.
 */
static inline uint32_t vb_requester_place(const struct vb_requester *requester, unsigned flags)
{
	return flags & IBV_SEND_SIGNALED ? vb_cq_view_position(requester->cq) : 0;
}

/* Completes the oldest request; `after` is from vb_cq_view_position(). An error fails the QP. */
void vb_requester_complete(struct vb_requester *requester, struct vb_guard *guard,
			   enum vb_outcome outcome, uint32_t after);

/* Counts and completes a request that never had to be queued. `sq.completed` is past it. */
void vb_requester_succeed(struct vb_requester *requester, struct vb_guard *guard,
			  const struct vb_brief *brief, const struct vb_operation *operation,
			  uint32_t after);

/* The oldest request has made progress, so its retries start afresh. */
void vb_requester_stop_waiting(struct vb_requester *requester);

void vb_requester_flush(struct vb_requester *requester);

/* Drops every request without a completion. */
void vb_requester_reset(struct vb_requester *requester);
