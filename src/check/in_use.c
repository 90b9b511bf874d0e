/*
 * Finds a region that was deregistered under outstanding requests. Many programs do that as they
 * shut down, and no harm comes of it. So it is an error only once the program shows that it still
 * counts on such a request.
 */
#include "check/in_use.h"

#include <inttypes.h>
#include <stdio.h>

static bool mark_ring(const struct vb_ring *ring, const struct vb_tracked *mr, bool is_going)
{
	bool is_named = false;

	for (uint32_t position = ring->head; position != ring->tail; position++) {
		struct vb_posted *posted = vb_ring_entry(ring, position);

		for (uint32_t i = 0; i < posted->sge_count; i++) {
			if (posted->sges[i].lkey != mr->number || !posted->sges[i].length ||
			    (posted->lost_mr && posted->lost_mr != mr))
				continue;
			posted->lost_mr = is_going ? mr : NULL;
			/* An arrival after this proves nothing about the time before. */
			posted->was_answered_in_time = posted->is_answered && !posted->is_written;
			is_named = true;
		}
	}
	return is_named;
}

void vb_in_use_mark(const struct vb_tracked *mr, bool is_going)
{
	vb_spin_lock(&vb_check_lock);
	vb_list_for_each(node, &vb_all_queues) {
		struct vb_queues *queues = vb_container_of(node, struct vb_queues, node);

		if (queues->context != mr->context->object)
			continue;
		queues->has_lost_mr |= mark_ring(&queues->sends, mr, is_going);
		queues->has_lost_mr |= mark_ring(&queues->receives, mr, is_going);
	}
	vb_spin_unlock(&vb_check_lock);
}

static void find(struct vb_finding *finding, enum vb_severity severity,
		 const struct vb_queues *queues, const struct vb_posted *posted, const char *result)
{
	char queue[32] = "an SRQ";

	if (queues->number)
		snprintf(queue, sizeof(queue), "QP 0x%x", queues->number);
	if (!vb_find(finding, severity, "early-deregistration", "MR",
		     "ibv_dereg_mr was called while request 0x%" PRIx64
		     " on %s, which uses that MR, was outstanding; %s",
		     posted->wr_id, queue, result))
		return;
	vb_finding_relate(finding, "destroyed", &posted->lost_mr->destroyed);
	vb_relate_post(finding, posted);
}

#define MAY_FAIL "on a card it may fail with LOC_PROT_ERR"

void vb_in_use_completed(struct vb_finding *finding, const struct vb_queues *queues,
			 const struct vb_posted *posted)
{
	if (posted->was_answered_in_time)
		find(finding, VB_WARNING, queues, posted,
		     "that is safe only if the peer had already replied to it");
	else
		find(finding, VB_ERROR, queues, posted, MAY_FAIL);
}

void vb_in_use_failed(struct vb_finding *finding, const struct vb_queues *queues, uint64_t wr_id)
{
	const struct vb_ring *const rings[] = { &queues->sends, &queues->receives };

	for (size_t i = 0; i < VB_COUNT(rings); i++) {
		for (uint32_t position = rings[i]->head; position != rings[i]->tail; position++) {
			const struct vb_posted *posted = vb_ring_entry(rings[i], position);

			if (posted->lost_mr && posted->wr_id == wr_id)
				find(finding, VB_ERROR, queues, posted, "so it has failed");
		}
	}
}

void vb_in_use_posting(struct vb_finding *finding, struct vb_queues *queues,
		       const struct vb_ring *ring)
{
	const struct vb_ring *receives = &queues->receives;

	/* A last message may be sent by a program that expects no more. */
	if (ring != receives)
		return;
	for (uint32_t position = receives->head; position != receives->tail; position++) {
		const struct vb_posted *posted = vb_ring_entry(receives, position);

		if (posted->lost_mr)
			find(finding, VB_ERROR, queues, posted,
			     "that receive is still posted, and fails when a message takes it");
	}
}

void vb_in_use_abandoned(struct vb_finding *finding, const struct vb_queues *queues)
{
	const struct vb_ring *ring = &queues->sends;

	for (uint32_t position = ring->head; position != ring->tail; position++) {
		const struct vb_posted *posted = vb_ring_entry(ring, position);

		if (posted->lost_mr && posted->is_signaled && !posted->was_answered_in_time)
			find(finding, VB_WARNING, queues, posted,
			     "its completion was never polled, and " MAY_FAIL);
	}
}
