/* Posts receives to a queue's ring, and recovers the queue from a sender that died. */
#include "object/rq.h"

#include <errno.h>

#include "base/explain.h"
#include "object/bypass.h"

enum {
	/* Two requests with one SGE each share a cache line, and none straddles two. */
	STRIDE_UNIT = 32,
	PREFETCH_AHEAD = 8,
	/* A deep queue has spare slots, so that it can prefetch even while it is kept full. */
	DEEP = 64,
	/* From here on they would double a ring that is large already. */
	VERY_DEEP = 4096,
};

static uint64_t ring_size(const struct vb_rq_record *rq, uint32_t mask)
{
	return (uint64_t)(mask + 1) * rq->stride;
}

static uint32_t mask_for(uint32_t depth)
{
	bool has_spares = depth >= DEEP && depth < VERY_DEEP;

	return vb_power_of_two(has_spares ? depth + PREFETCH_AHEAD : depth) - 1;
}

bool vb_rq_alloc_ring(struct vb_rq_record *rq, const struct vb_allocator *allocator, uint32_t depth,
		      uint32_t max_sge)
{
	vb_spin_init(&rq->post_lock, VB_RANK_RECEIVE_POST);
	rq->depth = depth;
	rq->max_sge = max_sge;
	rq->mask = mask_for(depth);
	rq->stride = (uint32_t)vb_round_up(
		sizeof(struct vb_recv_wqe) + max_sge * sizeof(struct ibv_sge), STRIDE_UNIT);

	void *ring = vb_heap_alloc(allocator, ring_size(rq, rq->mask));

	if (ring)
		rq->ring = vb_arena_ref(allocator->arena, ring);
	return ring;
}

/* With `post_lock`. Positions stay as they are, so a sender may go on with either ring. */
static void move_to(struct vb_arena *arena, struct vb_rq_record *rq, struct vb_rq_ring larger)
{
	const struct vb_rq_slots from = vb_rq_slots(arena, rq);
	const struct vb_rq_slots to = { vb_arena_at(arena, larger.ref), larger.mask, rq->stride };

	for (uint32_t position = rq->posted - from.mask - 1; position != rq->posted; position++)
		memcpy(vb_rq_slot_in(to, position), vb_rq_slot_in(from, position), rq->stride);
	__atomic_store(&rq->whole_ring, &larger, __ATOMIC_RELEASE);
}

int vb_rq_resize(struct vb_rq_record *rq, const struct vb_allocator *allocator, uint32_t depth,
		 struct vb_rq_ring *outgrown)
{
	uint32_t mask = mask_for(depth);
	void *ring = NULL;

	*outgrown = (struct vb_rq_ring){ 0 };
	if (mask > rq->mask && !(ring = vb_heap_alloc(allocator, ring_size(rq, mask))))
		return ENOMEM;
	vb_spin_lock(&rq->post_lock);
	if (ring) {
		*outgrown = rq->whole_ring;
		move_to(allocator->arena, rq,
			(struct vb_rq_ring){ vb_arena_ref(allocator->arena, ring), mask });
	}

	uint32_t held = rq->posted - atomic_load(&rq->retired);

	if (held <= depth)
		rq->depth = depth;
	vb_spin_unlock(&rq->post_lock);
	return held <= depth ? 0 : vb_refuse(EINVAL, "the SRQ holds %u receives", held);
}

void vb_rq_free_outgrown(const struct vb_rq_record *rq, const struct vb_allocator *allocator,
			 struct vb_rq_ring outgrown)
{
	vb_heap_free(allocator, vb_arena_at(allocator->arena, outgrown.ref),
		     ring_size(rq, outgrown.mask));
}

void vb_rq_free_ring(struct vb_rq_record *rq, const struct vb_allocator *allocator)
{
	/* Settles a dead sender's commit, which would otherwise land in freed memory. */
	vb_rq_lock(allocator->arena, rq);
	vb_heap_free(allocator, vb_arena_at(allocator->arena, rq->ring), ring_size(rq, rq->mask));
}

VB_COLD static int refuse_as_full(const struct vb_rq_record *rq)
{
	return vb_refuse(ENOMEM,
			 "the receive queue is full: %s is %u, and a slot is free only once its "
			 "completion has been polled",
			 rq->object.number ? "max_wr" : "max_recv_wr", rq->depth);
}

int vb_rq_post(struct vb_arena *arena, struct vb_rq_record *rq, struct ibv_recv_wr *wr,
	       struct ibv_recv_wr **bad_wr)
{
	const struct vb_rq_slots ring = vb_rq_slots(arena, rq);

	for (; wr; wr = wr->next) {
		uint32_t held =
			rq->posted - atomic_load_explicit(&rq->retired, memory_order_acquire);

		if (vb_unlikely(held >= rq->depth || (uint32_t)wr->num_sge > rq->max_sge)) {
			*bad_wr = wr;
			return held >= rq->depth
				       ? refuse_as_full(rq)
				       : vb_refuse(EINVAL, "num_sge %d is above the %s, %u",
						   wr->num_sge,
						   rq->object.number ? "SRQ's max_sge"
								     : "QP's max_recv_sge",
						   rq->max_sge);
		}

		struct vb_recv_wqe *wqe = vb_rq_slot_in(ring, rq->posted);

		/* A sender read it last, and the next lock would wait for the line. */
		if (held + PREFETCH_AHEAD <= rq->mask)
			vb_prefetch_for_write(vb_rq_slot_in(ring, rq->posted + PREFETCH_AHEAD));
		wqe->wr_id = wr->wr_id;
		wqe->num_sge = (uint32_t)wr->num_sge;
		for (int i = 0; i < wr->num_sge; i++)
			wqe->sges[i] = wr->sg_list[i];
		atomic_store_explicit(&wqe->sequence, ++rq->posted, memory_order_release);
	}
	return 0;
}

__attribute__((no_sanitize("thread"))) void
vb_rq_guess_buffer(const struct vb_arena *arena, const struct vb_rq_record *rq, struct ibv_sge *sge)
{
	const volatile struct vb_recv_wqe *wqe =
		vb_rq_peek(arena, rq, (uint32_t)atomic_load(&rq->consumed));

	if (wqe && wqe->num_sge)
		*sge = wqe->sges[0];
}

/* Whoever takes the lock that the dead sender had finishes its work. */
static bool settle(struct vb_arena *arena, const struct vb_rq_record *rq, struct vb_cq_record *cq)
{
	struct vb_cq_bypass *bypass =
		rq->completing_through ? vb_arena_at(arena, rq->completing_through) : NULL;

	if (bypass ? !vb_bypass_try_lock(arena, cq, bypass) : !vb_cq_try_lock(arena, cq))
		return false;
	vb_lock_release(bypass ? &bypass->lock : &cq->lock);
	return true;
}

/* The dead holder may have published a completion and not yet consumed its request. */
VB_COLD bool vb_rq_recover(struct vb_arena *arena, struct vb_rq_record *rq)
{
	struct vb_guard *guard = vb_guard_get();
	bool settled = false;

	if (guard) {
		unsigned depth = vb_guard_depth(guard);
		struct vb_handle handle = { .kind = VB_KIND_CQ, .number = rq->completing_on };
		struct vb_cq_record *cq = vb_object_find(guard, arena, handle);

		settled = !cq || settle(arena, rq, cq);
		vb_guard_drop_to(guard, depth);
	}
	if (settled)
		rq->completing_on = rq->completing_through = 0;
	else
		vb_lock_abandon(&rq->lock);
	return settled;
}

void vb_rq_lock(struct vb_arena *arena, struct vb_rq_record *rq)
{
	unsigned rounds = 0;

	while (!vb_rq_try_lock(arena, rq))
		vb_back_off(&rounds);
}

void vb_rq_reset(struct vb_arena *arena, struct vb_rq_record *rq)
{
	vb_rq_lock(arena, rq);
	vb_spin_lock(&rq->post_lock);
	atomic_store(&rq->consumed, rq->posted);
	atomic_store(&rq->retired, rq->posted);
	vb_spin_unlock(&rq->post_lock);
	vb_rq_unlock(rq);
}
