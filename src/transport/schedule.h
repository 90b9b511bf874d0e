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

/* Frees what has been planned for the QP's requests. */
void vb_schedule_forget(struct vb_requester *requester);
