/*
 * When a request may start, and what is in store for it. Every driver asks before each attempt.
 * Fault rules only decide what strikes a request; it is carried out here.
 */
#pragma once

#include "base/faults.h"
#include "transport/requester.h"

enum vb_outcome vb_schedule_consult(struct vb_requester *requester, const struct vb_send_wqe *wqe);

/*
 * VB_DONE lets the request go. After VB_BUSY it stays queued, and the process is woken when its
 * time has come. Any other outcome ends this attempt. Ask once for each attempt, since asking draws
 * the attempt's packet losses.
 */
static inline enum vb_outcome vb_schedule_admit(struct vb_requester *requester,
						const struct vb_send_wqe *wqe)
{
	return vb_faults_are_on() ? vb_schedule_consult(requester, wqe) : VB_DONE;
}

/* Has the service thread try this process's requests again at that time. */
void vb_schedule_wake_at(uint64_t time);

/* The next three are for a request that has been let go, on a QP that has a `schedule`. */

/* How long its datagram or its first packet is to be held back. The wire clears it once it is. */
uint64_t *vb_schedule_lateness(const struct vb_requester *requester, const struct vb_send_wqe *wqe);

/* If it is to be corrupted, replaces its own bytes, from span `first` on, with a spoilt copy. */
enum vb_outcome vb_schedule_spoil_payload(const struct vb_requester *requester,
					  const struct vb_send_wqe *wqe, struct vb_spans *data,
					  unsigned first);

/* Just before it completes with success: the same for the result of a READ or an atomic. */
void vb_schedule_spoil_result(const struct vb_requester *requester, struct vb_guard *guard,
			      const struct vb_send_wqe *wqe);

/* Frees what has been planned for the QP's requests. */
void vb_schedule_forget(struct vb_requester *requester);
