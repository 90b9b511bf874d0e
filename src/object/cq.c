/* Publishes receive completions in a CQ's shared ring, and sends its completion events. */
#include "object/cq.h"

#include "base/clock.h"
#include "base/explain.h"

#define RELIED_ON UINT64_C(0xffffff00)

/* About as long as a running sender needs to write an event. */
enum {
	FIRING_SPINS = 256
};

static struct vb_cqe *entry_at(struct vb_arena *arena, const struct vb_cq_record *cq,
			       uint32_t position)
{
	return (struct vb_cqe *)vb_arena_at(arena, cq->ring) + (position & cq->capacity);
}

/* The store is atomic because senders that take a bypass read the tail without the lock. */
static void advance_tail(struct vb_cq_record *cq)
{
	__atomic_store_n(&cq->tail, cq->tail + 1, __ATOMIC_RELEASE);
}

VB_COLD static void finish_publishing(struct vb_arena *arena, struct vb_cq_record *cq)
{
	if (atomic_load(&entry_at(arena, cq, cq->tail)->sequence) != cq->tail + 1)
		return;
	if (cq->commit_word)
		atomic_store((_Atomic uint64_t *)vb_arena_at(arena, cq->commit_word),
			     cq->commit_value);
	advance_tail(cq);
}

bool vb_cq_try_lock(struct vb_arena *arena, struct vb_cq_record *cq)
{
	enum vb_lock_result result = vb_lock_try(&cq->lock);

	if (vb_unlikely(result == VB_LOCK_INHERITED))
		finish_publishing(arena, cq);
	return result != VB_LOCK_BUSY;
}

void vb_cq_lock(struct vb_arena *arena, struct vb_cq_record *cq)
{
	unsigned rounds = 0;

	while (!vb_cq_try_lock(arena, cq))
		vb_back_off(&rounds);
}

VB_COLD void vb_cq_overrun(struct vb_cq_record *cq)
{
	if (cq->ignores_overrun || atomic_exchange(&cq->overrun, true))
		return;
	vb_object_raise(&cq->object, IBV_EVENT_CQ_ERR);
	vb_process_alert(cq->object.owner, VB_ATTENTION_QUEUES);
}

VB_COLD void vb_cq_explain_overrun(struct vb_cq_record *cq)
{
	const struct vb_identity *self = &vb_process_get(vb_self)->identity;

	if (atomic_load(&cq->overrun) && !atomic_exchange(&cq->overrun_explained, true))
		vb_explain("CQ %#x of pid %d (%.*s): event CQ_ERR: it overran its %u entries, so "
			   "completions are lost and its QPs fail: poll sooner, or make it larger",
			   cq->object.number, self->pid, (int)sizeof(self->program), self->program,
			   cq->capacity);
}

struct vb_cqe *vb_cq_next_entry(struct vb_arena *arena, struct vb_cq_record *cq)
{
	/* The poller's line is read only when the ring looks full. */
	if (vb_unlikely(cq->tail - cq->head_seen >= cq->capacity)) {
		cq->head_seen = atomic_load_explicit(&cq->head, memory_order_acquire);
		if (cq->tail - cq->head_seen >= cq->capacity) {
			vb_cq_overrun(cq);
			return NULL;
		}
	}
	if (vb_unlikely(atomic_load_explicit(&cq->overrun, memory_order_relaxed)))
		return NULL;
	return entry_at(arena, cq, cq->tail);
}

void vb_cq_publish(struct vb_arena *arena, struct vb_cq_record *cq, struct vb_cqe *entry,
		   _Atomic uint64_t *word, uint64_t value)
{
	if (vb_unlikely(cq->wants_timestamps))
		entry->timestamp = vb_now();
	cq->commit_word = word ? vb_arena_ref(arena, word) : 0;
	cq->commit_value = value;
	/* Pairs with the poller's acquire load: without it the poller could read the last lap's
	 * entry. */
	atomic_store_explicit(&entry->sequence, cq->tail + 1, memory_order_release);
	if (word)
		atomic_store_explicit(word, value, memory_order_release);
	advance_tail(cq);
	/* Prefetch a later entry than the next one, on which the poller is about to spin. */
	vb_prefetch_for_write(entry_at(arena, cq, cq->tail + 3));
}

void vb_cq_arm(struct vb_cq_record *cq, bool solicited_only)
{
	uint64_t seen = atomic_load(&cq->arming);

	/* A request for every completion is not narrowed by a later one for solicited ones. */
	while (seen != VB_ARMED_ALWAYS &&
	       !atomic_compare_exchange_weak(&cq->arming, &seen,
					     solicited_only ? VB_ARMED_SOLICITED : VB_ARMED_ALWAYS))
		;
	/* Pairs with vb_cq_fire(): the next poll sees the entry, or its maker sees us. */
	atomic_thread_fence(memory_order_seq_cst);
}

static bool should_fire(uint64_t arming, bool solicited)
{
	/* A process that died while firing must not use up the request. */
	if ((uint8_t)arming == VB_FIRING)
		return !vb_process_alive((vb_pid)(arming >> 32));
	return arming == VB_ARMED_ALWAYS || (arming == VB_ARMED_SOLICITED && solicited);
}

static bool try_to_fire(struct vb_cq_record *cq, uint64_t seen)
{
	uint64_t firing = (uint64_t)vb_self << 32 | VB_FIRING;

	if (!atomic_compare_exchange_strong(&cq->arming, &seen, firing))
		return false;
	vb_object_signal(&cq->object, cq->channel, 0);
	/* Disarm the CQ, unless the program has already armed it again. */
	for (seen = firing; (seen & ~RELIED_ON) == firing &&
			    !atomic_compare_exchange_weak(&cq->arming, &seen, VB_UNARMED);)
		;
	return true;
}

/* The other sender may have been stopped, so the owner is asked to see that the event comes. */
VB_COLD static bool rely_on_firing(struct vb_cq_record *cq, uint64_t seen)
{
	if (!(seen & RELIED_ON)) {
		for (int spin = 0; spin < FIRING_SPINS && atomic_load(&cq->arming) == seen; spin++)
			vb_cpu_relax();

		/* The mark comes from the clock, so the owner can tell this wait from the next. */
		uint64_t mark = (vb_now() | 1 << 8) & RELIED_ON;

		if (!atomic_compare_exchange_strong(&cq->arming, &seen, seen | mark))
			return false;
	}
	/*
	 * Alert the owner even if another sender made the mark, as that sender may have been
	 * stopped before it did so.
	 */
	vb_process_alert(cq->object.owner, VB_ATTENTION_QUEUES);
	return true;
}

/*
 * Whether a third process is sending the event. Only that one could be stopped while we and the
 * owner run.
 */
static bool needs_watching(const struct vb_cq_record *cq, uint64_t arming)
{
	return (uint8_t)arming == VB_FIRING && arming >> 32 != vb_self &&
	       arming >> 32 != cq->object.owner;
}

static void stop_holding(struct vb_cq_record *cq)
{
	atomic_store(&cq->held, 0);
	atomic_store(&cq->held_until, 0);
}

/* Whether moderation holds this completion's event back. The owner then sends it in time. */
VB_APART static bool holds_back(struct vb_cq_record *cq)
{
	uint32_t held = atomic_fetch_add(&cq->held, 1) + 1;
	uint16_t count = cq->moderation_count;
	uint64_t now = vb_now();
	uint64_t until = atomic_load(&cq->held_until);

	if ((count && held >= count) || (until && now >= until)) {
		stop_holding(cq);
		return false;
	}
	if (!until && atomic_compare_exchange_strong(&cq->held_until, &until,
						     now + cq->moderation_us * VB_MICROSECOND))
		vb_process_alert(cq->object.owner, VB_ATTENTION_QUEUES);
	return true;
}

static void fire(struct vb_cq_record *cq, bool solicited)
{
	for (bool done = false; !done;) {
		uint64_t seen = atomic_load(&cq->arming);

		done = should_fire(seen, solicited)
			       ? try_to_fire(cq, seen)
			       : !needs_watching(cq, seen) || rely_on_firing(cq, seen);
	}
}

VB_APART void vb_cq_fire(struct vb_cq_record *cq, bool solicited)
{
	atomic_thread_fence(memory_order_seq_cst);
	if (vb_unlikely(cq->moderation_us) && should_fire(atomic_load(&cq->arming), solicited) &&
	    holds_back(cq))
		return;
	fire(cq, solicited);
}

uint64_t vb_cq_release_held(struct vb_cq_record *cq)
{
	uint64_t until = atomic_load(&cq->held_until);

	if (!until || vb_now() < until)
		return until;
	stop_holding(cq);
	fire(cq, true);
	return 0;
}

uint64_t vb_cq_awaited_firing(const struct vb_cq_record *cq)
{
	uint64_t arming = atomic_load(&cq->arming);

	return arming & RELIED_ON ? arming : 0;
}

void vb_cq_fire_instead(struct vb_cq_record *cq, uint64_t arming)
{
	try_to_fire(cq, arming);
}
