/* Publishes a receive completion outside the ring, when another sender holds the CQ's lock. */
#include "object/bypass.h"

#include "base/clock.h"

static void finish_publishing(struct vb_arena *arena, struct vb_cq_record *cq,
			      struct vb_cq_bypass *bypass)
{
	if (atomic_load(&bypass->filled) == bypass->committed)
		return;
	/*
	 * Announce it before the QP can complete anything else, which must not be polled ahead of
	 * this.
	 */
	atomic_fetch_add(&cq->bypass_changes, 1);
	atomic_store((_Atomic uint64_t *)vb_arena_at(arena, bypass->commit_word),
		     bypass->commit_value);
	bypass->committed++;
}

bool vb_bypass_try_lock(struct vb_arena *arena, struct vb_cq_record *cq,
			struct vb_cq_bypass *bypass)
{
	enum vb_lock_result result = vb_lock_try(&bypass->lock);

	if (result == VB_LOCK_INHERITED)
		finish_publishing(arena, cq, bypass);
	return result != VB_LOCK_BUSY;
}

void vb_bypass_publish(struct vb_arena *arena, struct vb_cq_record *cq, struct vb_cq_bypass *bypass,
		       _Atomic uint64_t *word, uint64_t value)
{
	if (cq->wants_timestamps)
		bypass->entry.timestamp = vb_now();
	bypass->after = __atomic_load_n(&cq->tail, __ATOMIC_ACQUIRE);
	bypass->ticket = atomic_fetch_add(&cq->bypass_changes, 1);
	bypass->commit_word = vb_arena_ref(arena, word);
	bypass->commit_value = value;
	atomic_store(&bypass->filled, bypass->committed + 1);
	finish_publishing(arena, cq, bypass);
}

static struct vb_cq_bypass *look_for_oldest(struct vb_cq_record *cq)
{
	struct vb_cq_bypass *oldest = NULL;

	for (int i = 0; i < VB_CQ_BYPASSES; i++) {
		struct vb_cq_bypass *bypass = &cq->bypasses[i];

		if (vb_bypass_is_full(bypass) &&
		    (!oldest || (int32_t)(bypass->ticket - oldest->ticket) < 0))
			oldest = bypass;
	}
	return oldest;
}

struct vb_cq_bypass *vb_bypass_oldest(struct vb_cq_record *cq)
{
	struct vb_cq_bypass *oldest = NULL;

	/*
	 * A single scan may miss a QP's completion and yet see its next one, so scan until two
	 * agree.
	 */
	for (struct vb_cq_bypass *found; (found = look_for_oldest(cq)) != oldest;)
		oldest = found;
	return oldest;
}
