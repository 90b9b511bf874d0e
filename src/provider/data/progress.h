/*
 * Keeps QPs moving. Most requests finish inside the call that posts them. A QP with work that has
 * to wait is stalled, and is tried again by threads that poll a CQ and by the service thread. One
 * that goes on waiting for a receive is parked instead: see provider/data/parking.h.
 */
#pragma once

#include "link/link.h"
#include "provider/control/qp.h"

void vb_progress_add(struct vb_soft_qp *qp);

/* After it returns, no other thread touches the QP. */
void vb_progress_remove(struct vb_soft_qp *qp);

/* With the requester's lock, which it releases: does what can be done now, and stalls the rest. */
void vb_progress_run_and_unlock(struct vb_soft_qp *qp);

/* The same without the lock, which this thread may hold for an open batch of requests. */
void vb_progress_kick(struct vb_soft_qp *qp);

/* Before a QP stops: waits a little for the requests that a NIC would have sent by now. */
void vb_progress_let_out(struct vb_soft_qp *qp);

/* Between these, the CQ gets vb_cq_view_attend() when a sender asks. Not for an inherited one. */
void vb_progress_add_cq(struct vb_cq_view *cq);
void vb_progress_remove_cq(struct vb_cq_view *cq);

/* Runs a QP that has had a response from the wire. */
void vb_progress_answered(uint32_t qpn);

/*
 * After a completion event. A NIC has by then acknowledged the message, and completed the requests
 * that were acknowledged before it, so programs count on a send completing before its reply comes.
 */
void vb_progress_catch_up(void);

extern _Atomic unsigned vb_stalled_count;

void vb_progress_help(void);

/* Lends a polling thread to the work, which is far quicker than waking the service thread. */
static inline void vb_progress_poll(void)
{
	if (vb_unlikely(atomic_load_explicit(&vb_stalled_count, memory_order_relaxed) |
			atomic_load_explicit(&vb_paced_count, memory_order_relaxed) |
			atomic_load_explicit(&vb_process_get(vb_self)->attention,
					     memory_order_relaxed)))
		vb_progress_help();
}
