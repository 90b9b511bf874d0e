/* The destinations of READs and atomics, which are the device's until they have completed. */
#pragma once

#include "check/queues.h"

/* Once the device has accepted the last `count` requests. With `sends.posting` only. */
void vb_fetches_watch(struct vb_queues *queues, uint32_t count);

/* The rest need vb_check_lock. */
void vb_fetch_check(struct vb_finding *finding, const struct vb_queues *queues,
		    const struct vb_posted *posted);

/* A receive, a READ or an atomic is no longer outstanding, and may have written its buffers. */
void vb_fetches_note_written(const struct vb_posted *posted);

/* The same for requests that are forgotten all at once. */
void vb_fetches_note_unknown(void);
