/*
 * Finds a change to the destination of a READ or an atomic before its completion. Only the provider
 * knows when the result has landed, and so from when the bytes should stay as they are.
 */
#include "check/fetches.h"

#include <inttypes.h>

enum {
	/* Waiting for the wire would take away the overlap of a program's requests, so few do. */
	WAITS_FOR_EACH_QP = 16
};

/* The buffers of the latest completed requests that wrote. Under vb_check_lock. */
static struct ibv_sge written[1024];
static uint32_t written_count;

void vb_fetches_note_written(const struct vb_posted *posted)
{
	for (uint32_t i = 0; i < posted->sge_count; i++)
		written[written_count++ % VB_COUNT(written)] = posted->sges[i];
}

void vb_fetches_note_unknown(void)
{
	written_count += VB_COUNT(written) + 1;
}

static bool digest_result(const struct vb_queues *queues, const struct vb_posted *posted,
			  struct vb_digest *digest)
{
	VB_FINDING(about_memory);

	return vb_posted_inspect(&about_memory, "", false, queues, posted, digest);
}

void vb_fetches_watch(struct vb_queues *queues, uint32_t count)
{
	const struct vb_insight *insight = vb_insight_of(queues->context);
	struct vb_ring *ring = &queues->sends;
	bool may_wait = queues->fetch_posts < WAITS_FOR_EACH_QP;

	if (ring->tail - 1 - queues->last_fetch >= count || ring->tail == ring->head ||
	    !insight->has_carried_out_all)
		return;
	queues->fetch_posts += may_wait;
	if (!insight->has_carried_out_all(queues->object, may_wait))
		return;
	vb_spin_lock(&vb_check_lock);
	for (count = VB_MIN(count, ring->tail - ring->head); count; count--) {
		struct vb_posted *posted = vb_ring_entry(ring, ring->tail - count);

		if (!posted->is_written)
			continue;
		posted->has_landed = digest_result(queues, posted, &posted->digest);
		posted->written_count = written_count;
	}
	vb_spin_unlock(&vb_check_lock);
}

static bool has_other_writer(const struct vb_ring *ring, const struct vb_posted *posted)
{
	for (uint32_t position = ring->head; position != ring->tail; position++) {
		const struct vb_posted *other = vb_ring_entry(ring, position);

		if (other != posted && other->is_written && vb_posted_overlap(other, posted))
			return true;
	}
	return false;
}

/* Benchmarks, and READs that only flush, aim many requests at one buffer. */
static bool device_may_have_written(const struct vb_queues *queues, const struct vb_posted *posted)
{
	if (written_count - posted->written_count > VB_COUNT(written) ||
	    has_other_writer(&queues->sends, posted))
		return true;
	for (uint32_t i = posted->written_count; i != written_count; i++) {
		const struct ibv_sge *sge = &written[i % VB_COUNT(written)];

		if (vb_posted_covers(posted, sge->addr, sge->length))
			return true;
	}
	vb_list_for_each(node, &vb_all_queues) {
		const struct vb_queues *each = vb_container_of(node, struct vb_queues, node);

		if (has_other_writer(&each->sends, posted) ||
		    has_other_writer(&each->receives, posted))
			return true;
	}
	return false;
}

void vb_fetch_check(struct vb_finding *finding, const struct vb_queues *queues,
		    const struct vb_posted *posted)
{
	struct vb_digest now = { 0 };

	if (posted->has_landed && digest_result(queues, posted, &now) &&
	    !vb_digests_equal(&now, &posted->digest) && !device_may_have_written(queues, posted) &&
	    vb_find(finding, VB_ERROR, "changed-buffer", "QP",
		    "the destination of %s 0x%" PRIx64 " on QP 0x%x (%u bytes at 0x%" PRIx64
		    ") changed before its completion was polled; a card may write over the change",
		    vb_fetch_name(posted), posted->wr_id, queues->number, posted->remote.length,
		    (uint64_t)posted->sges[0].addr))
		vb_relate_post(finding, posted);
	vb_fetches_note_written(posted);
}
