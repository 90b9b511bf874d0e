/* Moves an SRQ's receives to its QPs one at a time, with no lock on the SRQ. */
#include "object/intake.h"

/*
 * The high half of an intake's `consumed`; the low half is a position. The values are unlikely to
 * occur by chance, because confirm_last() may look at memory that has been reused.
 */
enum {
	TAKING = 0x5e1c7a93,
	TAKEN = 0x5e1c7a94
};

vb_ref vb_intakes_create(const struct vb_allocator *allocator, const struct vb_rq_record *srq,
			 unsigned count)
{
	struct vb_rq_record *intakes = vb_heap_alloc(allocator, count * sizeof(*intakes));

	if (!intakes)
		return 0;

	vb_ref ref = vb_arena_ref(allocator->arena, intakes);

	for (unsigned i = 0; i < count; i++) {
		if (!vb_rq_alloc_ring(&intakes[i], allocator, 1, srq->max_sge)) {
			vb_intakes_destroy(allocator, ref, count);
			return 0;
		}
	}
	return ref;
}

void vb_intakes_destroy(const struct vb_allocator *allocator, vb_ref ref, unsigned count)
{
	struct vb_rq_record *intakes = vb_arena_at(allocator->arena, ref);

	for (unsigned i = 0; i < count && intakes[i].ring; i++)
		vb_rq_free_ring(&intakes[i], allocator);
	vb_heap_free(allocator, intakes, count * sizeof(*intakes));
}

static bool try_lock_idle(struct vb_arena *arena, struct vb_rq_record *intake)
{
	vb_pid holder = atomic_load_explicit(&intake->lock.holder, memory_order_relaxed);

	return (!holder || !vb_process_alive(holder)) && vb_rq_try_lock(arena, intake);
}

struct vb_rq_record *vb_intakes_try_lock(struct vb_arena *arena, const struct vb_rq_record *srq,
					 bool for_the_first)
{
	struct vb_rq_record *intakes = vb_arena_at(arena, srq->intakes);

	if (for_the_first)
		return vb_rq_try_lock(arena, intakes) ? intakes : NULL;
	/* The last receives may be those that earlier senders could not put back. */
	if (!vb_rq_peek(arena, srq, (uint32_t)atomic_load(&srq->consumed))) {
		for (unsigned i = 0; i < VB_XRC_INTAKES; i++) {
			if (atomic_load(&intakes[i].consumed) && try_lock_idle(arena, &intakes[i]))
				return &intakes[i];
		}
	}
	for (unsigned i = VB_XRC_INTAKES; i--;) {
		if (try_lock_idle(arena, &intakes[i]))
			return &intakes[i];
	}
	return NULL;
}

static uint64_t pair(uint32_t high, uint32_t position)
{
	return (uint64_t)high << 32 | position;
}

/*
 * Marks the previous taker's attempt as a success. It may have been killed before it did so, and we
 * are about to overwrite the only other record. Its QP may be gone, and its memory reused.
 */
__attribute__((no_sanitize("thread"))) static void confirm_last(struct vb_rq_record *last,
								uint32_t position)
{
	uint64_t taking = pair(TAKING, position);

	if (atomic_load(&last->consumed) == taking)
		atomic_compare_exchange_strong(&last->consumed, &taking, pair(TAKEN, position));
}

/* If another takes the receive meanwhile, the owner may post over it. The copy is then dropped. */
__attribute__((no_sanitize("thread"))) static void
copy_receive(struct vb_recv_wqe *to, const volatile struct vb_recv_wqe *from, uint32_t max_sge)
{
	uint32_t count = from->num_sge;

	to->wr_id = from->wr_id;
	to->num_sge = VB_MIN(count, max_sge);
	for (uint32_t i = 0; i < to->num_sge; i++)
		to->sges[i] = from->sges[i];
}

/*
 * Whether the intake holds a receive. If a sender died while taking one, this settles whether it
 * did.
 */
static bool holds_one(struct vb_rq_record *intake, vb_ref self, const struct vb_rq_record *srq)
{
	uint64_t state = atomic_load_explicit(&intake->consumed, memory_order_relaxed);
	uint32_t position = (uint32_t)state;

	if (vb_likely(state >> 32 != TAKING))
		return state;

	bool took = atomic_load(&srq->consumed) == pair(self, position + 1);

	/* This fails if the next taker has confirmed it. */
	return !atomic_compare_exchange_strong(&intake->consumed, &state,
					       took ? pair(TAKEN, position) : 0) ||
	       took;
}

const struct vb_recv_wqe *vb_intake_take(struct vb_arena *arena, struct vb_rq_record *intake,
					 struct vb_rq_record *srq)
{
	struct vb_recv_wqe *own = vb_arena_at(arena, intake->ring);
	vb_ref self = vb_arena_ref(arena, intake);

	if (vb_unlikely(holds_one(intake, self, srq)))
		return own;
	for (;;) {
		uint64_t seen = atomic_load(&srq->consumed);
		uint32_t position = (uint32_t)seen;
		vb_ref last = (vb_ref)(seen >> 32);
		const struct vb_recv_wqe *oldest = vb_rq_peek_and_prefetch(arena, srq, position);

		if (!oldest) {
			if (atomic_load(&srq->consumed) == seen)
				return NULL;
			continue;
		}
		if (last && last != self)
			confirm_last(vb_arena_at(arena, last), position - 1);
		copy_receive(own, oldest, srq->max_sge);
		atomic_store_explicit(&intake->consumed, pair(TAKING, position),
				      memory_order_release);

		bool took = atomic_compare_exchange_strong(&srq->consumed, &seen,
							   pair(self, position + 1));

		atomic_store_explicit(&intake->consumed, took ? pair(TAKEN, position) : 0,
				      memory_order_release);
		if (took)
			return own;
	}
}

bool vb_intake_put_back(struct vb_arena *arena, struct vb_rq_record *intake,
			struct vb_rq_record *srq)
{
	vb_ref self = vb_arena_ref(arena, intake);

	if (!holds_one(intake, self, srq))
		return true;

	uint32_t position = (uint32_t)atomic_load(&intake->consumed);
	uint64_t ours = pair(self, position + 1);

	if (atomic_load(&srq->consumed) != ours)
		return false;
	atomic_store(&intake->consumed, pair(TAKING, position));

	bool is_back = atomic_compare_exchange_strong(&srq->consumed, &ours, position);

	atomic_store(&intake->consumed, is_back ? 0 : pair(TAKEN, position));
	if (is_back)
		vb_rq_wake_waiter(srq);
	return is_back;
}
