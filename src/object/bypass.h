/*
 * The way into a CQ while another sender has its lock, and may have been stopped with it. The
 * completion goes in a free bypass instead of the ring, and says which entry of the ring it comes
 * before. The owner moves it to a private list, which polling merges with the ring.
 */
#pragma once

#include "base/list.h"
#include "object/cq.h"

/* Takes the bypass's lock, and finishes what a dead holder had published. */
bool vb_bypass_try_lock(struct vb_arena *arena, struct vb_cq_record *cq,
			struct vb_cq_bypass *bypass);

static inline bool vb_bypass_is_full(const struct vb_cq_bypass *bypass)
{
	return atomic_load(&bypass->filled) != atomic_load(&bypass->emptied);
}

/* With the lock of a bypass that is empty: as vb_cq_publish(), for its `entry`. */
void vb_bypass_publish(struct vb_arena *arena, struct vb_cq_record *cq, struct vb_cq_bypass *bypass,
		       _Atomic uint64_t *word, uint64_t value);

/* For the owner: the full bypass that was filled first, or NULL. */
struct vb_cq_bypass *vb_bypass_oldest(struct vb_cq_record *cq);

static inline void vb_bypass_empty(struct vb_cq_bypass *bypass)
{
	atomic_store(&bypass->emptied, atomic_load(&bypass->filled));
}

/* A completion that the owner has taken out of a bypass. */
struct vb_bypassed {
	struct vb_cqe entry;
	struct vb_list node;
	uint32_t after;	     /* a position in the shared ring */
	uint32_t after_sent; /* and one in the private ring */
};
