/* From a verbs completion to a DAT event. */
#pragma once

#include "dat/ia.h"

struct vb_outcome {
	bool is_event;
	/* What the completion means for its EP, or NULL. Call it once the event is in its place. */
	void (*follow_up)(struct vb_ep *ep);
	struct vb_ep *ep;
};

/* Retires the completion's work. Fills in all of `event` but its EVD, if there is to be one. */
struct vb_outcome vb_completion_read(struct vb_ia *ia, const struct ibv_wc *completion,
				     DAT_EVENT *event);
