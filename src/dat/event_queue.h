/* Putting events on an EVD's queue, and taking them off. */
#pragma once

#include "dat/evd.h"

/* Queues a copy of the event. Returns false if `evd` is NULL or there is no memory. */
bool vb_evd_post(struct vb_evd *evd, const DAT_EVENT *event);

/* Puts an event on the IA's asynchronous EVD. */
void vb_post_async_event(struct vb_ia *ia, DAT_EVENT_NUMBER number, DAT_HANDLE about,
			 DAT_COUNT reason);

/* Takes the oldest queued event, if there is one. It does not look at the CQ. */
bool vb_evd_take_queued(struct vb_evd *evd, DAT_EVENT *event);
void vb_evd_free_queued(struct vb_evd *evd);

/* Clears the private data in an EP's queued connection events, as it is freed with the EP. */
void vb_evd_forget_data(struct vb_evd *evd, DAT_EP_HANDLE ep);

/* These tell the EVD's CNO, if it has one, that the EVD has a new event or has none left. */
void vb_cno_trigger(struct vb_evd *evd);
void vb_cno_withdraw(struct vb_evd *evd);
