/*
 * Finds a request that depends on an unfenced READ or atomic. A card goes on to the next request
 * without waiting for the answer, and the responder may read its memory as late as it likes.
 */
#include "check/fences.h"

#include <inttypes.h>

#include "check/registrations.h"

/* How many outstanding requests come before `posted`, or 0 if none of them fetches. */
static uint32_t count_earlier(const struct vb_queues *queues)
{
	const struct vb_ring *ring = &queues->sends;
	uint32_t head = ring->head;
	uint32_t count = ring->tail + ring->staged - 1 - head;

	return queues->last_fetch - head < count ? count : 0;
}

static const struct vb_posted *earlier(const struct vb_ring *ring, uint32_t distance)
{
	return vb_ring_entry(ring, ring->tail + ring->staged - 1 - distance);
}

VB_COLD static void report(const struct vb_queues *queues, const char *verb,
			   enum vb_severity severity, const struct vb_posted *posted,
			   const struct vb_posted *fetch, const char *how, const char *remedy)
{
	VB_FINDING(finding);

	vb_find(&finding, severity, "missing-fence", "QP",
		"%s: request 0x%" PRIx64 " on QP 0x%x %s the outstanding %s 0x%" PRIx64
		", and a card may run it first; %s",
		verb, posted->wr_id, queues->number, how, vb_fetch_name(fetch), fetch->wr_id,
		remedy);
	vb_relate_post(&finding, fetch);
	vb_finding_report(&finding);
}

static bool names_own_address(const struct vb_queues *queues, const struct ibv_sge *sge)
{
	struct vb_key_bytes bytes;

	vb_spin_lock(&vb_check_lock);

	bool is_found = vb_registration_find(queues->context, sge, &bytes);

	vb_spin_unlock(&vb_check_lock);
	return is_found && bytes.address == sge->addr;
}

/* Under two keys, equal addresses may be offsets into different memory. */
static bool shares_bytes(const struct vb_queues *queues, const struct vb_posted *posted,
			 const struct vb_posted *fetch)
{
	for (const struct ibv_sge *ours = posted->sges; ours < posted->sges + posted->sge_count;
	     ours++) {
		for (const struct ibv_sge *theirs = fetch->sges;
		     theirs < fetch->sges + fetch->sge_count; theirs++) {
			if (vb_sge_overlaps(theirs, ours->addr, ours->length) &&
			    (ours->lkey == theirs->lkey || (names_own_address(queues, ours) &&
							    names_own_address(queues, theirs))))
				return true;
		}
	}
	return false;
}

/* NULL if the order of the two does not matter, or if the transport keeps it. */
static const char *dependence(const struct vb_queues *queues, const struct vb_posted *posted,
			      const struct vb_posted *fetch, enum vb_severity *severity)
{
	const struct ibv_sge *ours = &posted->remote, *theirs = &fetch->remote;

	*severity = VB_ERROR;
	if (!posted->is_written && shares_bytes(queues, posted, fetch))
		return "sends the result of";
	if (posted->action == VB_POSTED_INVALIDATION && posted->invalidated_rkey == theirs->lkey)
		return "invalidates the rkey of";
	if (ours->lkey != theirs->lkey || !vb_sge_overlaps(theirs, ours->addr, ours->length))
		return NULL;
	if (fetch->action == VB_POSTED_READ)
		return posted->action == VB_POSTED_WRITE || posted->action == VB_POSTED_ATOMIC
			       ? "changes the remote bytes of"
			       : NULL;
	/* The specification asks for a fence here too, though responders execute these in order. */
	*severity = VB_WARNING;
	return posted->action == VB_POSTED_WRITE ? "changes the remote bytes of" : NULL;
}

void vb_fence_check(struct vb_queues *queues, const char *verb, const struct vb_posted *posted)
{
	const struct vb_ring *ring = &queues->sends;
	bool may_depend = !posted->is_fenced && posted->action != VB_POSTED_READ;
	uint32_t count = may_depend ? count_earlier(queues) : 0;

	if (posted->is_written)
		queues->last_fetch = ring->tail + ring->staged - 1;
	for (uint32_t distance = 1; distance <= count; distance++) {
		const struct vb_posted *other = earlier(ring, distance);
		enum vb_severity severity;
		const char *how =
			other->is_written ? dependence(queues, posted, other, &severity) : NULL;

		if (how)
			report(queues, verb, severity, posted, other, how,
			       "set IBV_SEND_FENCE, or poll that completion first");
		/* A fence holds back all that follows it. */
		if (other->is_fenced || (how && severity == VB_ERROR))
			return;
	}
}

void vb_fence_check_inline(const struct vb_queues *queues, const char *verb,
			   const struct vb_posted *posted, uintptr_t address, size_t length)
{
	for (uint32_t distance = count_earlier(queues); distance; distance--) {
		const struct vb_posted *other = earlier(&queues->sends, distance);

		if (other->is_written && vb_posted_covers(other, address, length)) {
			report(queues, verb, VB_ERROR, posted, other, "copies inline the result of",
			       "no fence delays that copy, so poll that completion first");
			return;
		}
	}
}
