/* Polling the CQ behind an EVD. */
#pragma once

#include "dat/evd.h"

/*
 * Takes completions until one becomes an event, and returns whether one did. The event is stored
 * in `event`, or queued if that is NULL.
 */
bool vb_evd_poll(struct vb_evd *evd, DAT_EVENT *event);

/* Moves what the CQ holds into the queue. `evd` may be NULL. */
void vb_evd_drain(struct vb_evd *evd);

/* While an EVD is watched its CQ stays armed, and the worker drains it as it fills. */
void vb_evd_watch(struct vb_evd *evd);
void vb_evd_unwatch(struct vb_evd *evd);

/* The worker calls this when the armed CQ has a completion. */
void vb_evd_notified(struct vb_evd *evd);
