/* A receive queue: a QP's own, or a shared one. The owner posts; whoever delivers consumes. */
#pragma once

#include "fabric/bells.h"
#include "object/cq.h"

struct vb_recv_wqe {
	_Atomic uint32_t sequence; /* its position plus one, stored last */
	uint32_t num_sge;
	uint64_t wr_id;
	struct ibv_sge sges[];
};

/* An SRQ can get a larger ring while senders look at it, so they read both members at once. */
struct vb_rq_ring {
	_Alignas(uint64_t) vb_ref ref;
	uint32_t mask;
};

struct vb_rq_record {
	struct vb_object object; /* numbered only if the queue is shared */
	uint32_t pd;
	uint32_t stride;
	union {
		struct {
			vb_ref ring;
			uint32_t mask;
		};
		struct vb_rq_ring whole_ring;
	};
	uint32_t depth;
	uint32_t max_sge;
	vb_ref cq;   /* of an XRC or tag-matching SRQ */
	vb_ref tags; /* of a tag-matching SRQ */
	uint64_t xrc_domain;
	vb_ref intakes; /* of an XRC SRQ: see object/intake.h */

	VB_OWN_LINE _Atomic uint32_t limit; /* an SRQ's armed limit */
	struct vb_waiters waiters;	    /* senders to wake at the next post */

	VB_OWN_LINE struct vb_lock lock; /* for consumers, and over the rest of this line */
	uint32_t completing_on;		 /* the number of the CQ that the holder may be filling */
	vb_ref completing_through;	 /* the bypass that it may be using for that, if any */
	/* The next position. Above it: a count of unexpected messages, or see object/intake.h. */
	_Atomic uint64_t consumed;

	/* The owner's line. */
	VB_OWN_LINE struct vb_spinlock post_lock;
	uint32_t posted;
	_Atomic uint32_t retired; /* completions polled: only these free their slots */
};

/* A ring as this process addresses it. */
struct vb_rq_slots {
	char *bytes;
	uint32_t mask, stride;
};

static inline struct vb_rq_slots vb_rq_slots(const struct vb_arena *arena,
					     const struct vb_rq_record *rq)
{
	struct vb_rq_ring ring;

	/* Pairs with the store in vb_rq_resize(), so that a new ring has its requests. */
	__atomic_load(&rq->whole_ring, &ring, __ATOMIC_ACQUIRE);
	return (struct vb_rq_slots){ vb_arena_at(arena, ring.ref), ring.mask, rq->stride };
}

static inline struct vb_recv_wqe *vb_rq_slot_in(struct vb_rq_slots ring, uint32_t position)
{
	return (void *)(ring.bytes + (size_t)(position & ring.mask) * ring.stride);
}

/* The request at a position, if it has been posted. */
static inline struct vb_recv_wqe *vb_rq_peek(const struct vb_arena *arena,
					     const struct vb_rq_record *rq, uint32_t position)
{
	struct vb_recv_wqe *wqe = vb_rq_slot_in(vb_rq_slots(arena, rq), position);

	/* Pairs with the release in vb_rq_post(), so the rest of the request is this lap's. */
	return atomic_load_explicit(&wqe->sequence, memory_order_acquire) == position + 1 ? wqe
											  : NULL;
}

/* The same for a consumer. The owner wrote the next ones: they are fetched before they are due. */
static inline struct vb_recv_wqe *vb_rq_peek_and_prefetch(const struct vb_arena *arena,
							  const struct vb_rq_record *rq,
							  uint32_t position)
{
	const struct vb_rq_slots ring = vb_rq_slots(arena, rq);
	struct vb_recv_wqe *wqe = vb_rq_slot_in(ring, position);

	if (atomic_load_explicit(&wqe->sequence, memory_order_acquire) != position + 1)
		return NULL;
	__builtin_prefetch(vb_rq_slot_in(ring, position + 1));
	__builtin_prefetch(vb_rq_slot_in(ring, position + 5));
	return wqe;
}

bool vb_rq_alloc_ring(struct vb_rq_record *rq, const struct vb_allocator *allocator, uint32_t depth,
		      uint32_t max_sge);

/*
 * Changes an SRQ's depth. Returns 0, ENOMEM, or EINVAL if it holds more. If it got a larger ring,
 * `*outgrown` is the old one, which senders may read for as long as they can find the queue.
 */
int vb_rq_resize(struct vb_rq_record *rq, const struct vb_allocator *allocator, uint32_t depth,
		 struct vb_rq_ring *outgrown);
void vb_rq_free_outgrown(const struct vb_rq_record *rq, const struct vb_allocator *allocator,
			 struct vb_rq_ring outgrown);

/* Once nobody can find the queue. */
void vb_rq_free_ring(struct vb_rq_record *rq, const struct vb_allocator *allocator);

/* With `post_lock`. On an error `*bad_wr` is the first request that was not posted. */
int vb_rq_post(struct vb_arena *arena, struct vb_rq_record *rq, struct ibv_recv_wr *wr,
	       struct ibv_recv_wr **bad_wr);

/* The oldest receive's first SGE, if any. It takes no lock, so the result is only a guess. */
void vb_rq_guess_buffer(const struct vb_arena *arena, const struct vb_rq_record *rq,
			struct ibv_sge *sge);

/* Wakes the senders that found the queue empty. */
static inline void vb_rq_wake_waiter(struct vb_rq_record *rq)
{
	vb_waiters_wake(&rq->waiters);
}

bool vb_rq_recover(struct vb_arena *arena, struct vb_rq_record *rq);

/* Takes the consumers' lock. */
static inline bool vb_rq_try_lock(struct vb_arena *arena, struct vb_rq_record *rq)
{
	enum vb_lock_result result = vb_lock_try(&rq->lock);

	return vb_likely(result == VB_LOCK_TAKEN) ||
	       (result == VB_LOCK_INHERITED && vb_rq_recover(arena, rq));
}

void vb_rq_lock(struct vb_arena *arena, struct vb_rq_record *rq);

static inline void vb_rq_unlock(struct vb_rq_record *rq)
{
	vb_lock_release(&rq->lock);
}

/* Drops every posted request without a completion. Its completions have been purged. */
void vb_rq_reset(struct vb_arena *arena, struct vb_rq_record *rq);
