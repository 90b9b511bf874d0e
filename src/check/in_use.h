/* Regions that are deregistered while requests name them. */
#pragma once

#include "check/queues.h"

/* Before a deregistration, and with `is_going` false if it then fails. Takes vb_check_lock. */
void vb_in_use_mark(const struct vb_tracked *mr, bool is_going);

/* The rest need vb_check_lock. This is for a request with a `lost_mr` that has completed. */
VB_COLD void vb_in_use_completed(struct vb_finding *finding, const struct vb_queues *queues,
				 const struct vb_posted *posted);

/* A request has failed with LOC_PROT_ERR. */
VB_COLD void vb_in_use_failed(struct vb_finding *finding, const struct vb_queues *queues,
			      uint64_t wr_id);

/* The program posts to `ring`, of queues with `has_lost_mr`. */
VB_COLD void vb_in_use_posting(struct vb_finding *finding, struct vb_queues *queues,
			       const struct vb_ring *ring);

/* The program resets or destroys such queues. */
VB_COLD void vb_in_use_abandoned(struct vb_finding *finding, const struct vb_queues *queues);
