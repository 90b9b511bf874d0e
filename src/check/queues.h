/* The requests that the program has posted and not yet seen complete. */
#pragma once

#include <pthread.h>

#include "check/buffers.h"

struct vb_posted {
	uint64_t wr_id;
	void *caller; /* one frame, as a whole stack would cost more than the request */
	struct vb_digest digest;
	struct ibv_sge remote; /* the rkey, if any, and the length of the message */
	bool is_signaled;
	bool is_written;  /* the device writes to the buffers, and does not read them */
	bool is_watched;  /* `digest` holds */
	bool is_answered; /* something has arrived since, which may prove that it was sent */
	uint32_t sge_count;
	struct ibv_sge sges[];
};

struct vb_checked_cq {
	struct ibv_cq_ex below; /* for its iterator */
	uint32_t promised;	/* completions that outstanding requests will add */
	bool was_overcommitted, ignores_overrun;
};

struct vb_ring {
	char *entries;
	size_t stride;
	uint32_t depth, max_sge, mask;
	_Atomic uint32_t head;
	uint32_t tail;
	uint32_t staged;   /* beyond `tail`; belongs to the holder of `posting` */
	uint32_t signaled; /* between `head` and `tail` */
	/* Held around the call below, so that our order is the device's. */
	struct vb_spinlock posting;
	struct vb_tracked *cq;
};

/* Between ibv_wr_start() and its end. */
struct vb_checked_batch {
	struct vb_posted *latest;
	uint32_t count;
	bool is_spoiled; /* by a destroyed object */
};

struct vb_queues {
	struct vb_hash_entry by_number;
	uint32_t number; /* 0 for an SRQ */
	uint32_t users;	 /* an SRQ's QPs */
	struct ibv_context *context;
	struct vb_ring sends, receives;
	struct vb_queues *srq;
	bool signals_all;
	bool has_failed;      /* all will be flushed, so nothing is followed */
	bool has_unseen_cq;   /* we may miss completions, so nothing is followed */
	bool has_several_cqs; /* for an SRQ, whose ring has a `cq` if all its QPs use one */
	uint32_t answered;    /* the position up to which sends have `is_answered` */
	bool is_waiting;      /* for an answer; it is then listed through `next_waiting` */
	/* Holds every buffer that the device was asked to write to. */
	uint64_t written_start, written_end;
	struct vb_queues *next_waiting;
	union {
		struct ibv_qp_ex builders;
		int (*post_wq_recv)(struct ibv_wq *, struct ibv_recv_wr *, struct ibv_recv_wr **);
	} below;
	struct vb_checked_batch batch;
	_Atomic pthread_t batch_thread; /* holds `sends.posting` for an open batch; else 0 */
};

/* If so, posting is a mistake that the device refuses, and `sends.posting` must not be awaited. */
static inline bool vb_queues_in_own_batch(const struct vb_queues *queues)
{
	return queues->batch_thread == pthread_self();
}

/* False if there is no memory. The CQs and the SRQ may be NULL. */
bool vb_queues_create(struct vb_tracked *owner, const struct ibv_qp_init_attr_ex *init);

/* Takes NULL too. */
void vb_queues_destroy(struct vb_queues *queues);

/* Forgets all requests, and follows new ones unless `has_failed`. */
void vb_queues_reset(struct vb_queues *queues, bool has_failed);

/* The next request of the post under way, with no buffers yet. NULL if it cannot be followed. */
struct vb_posted *vb_ring_stage(struct vb_ring *ring, uint64_t wr_id, void *caller);
void vb_ring_set_sges(const struct vb_ring *ring, struct vb_posted *posted,
		      const struct ibv_sge *sges, size_t count);

/* Checks the staged requests and makes them outstanding, before the device can complete them. */
void vb_queues_commit(struct vb_queues *queues, struct vb_ring *ring, const char *verb);

/* Once the device has taken the first `accepted` of them, and refused the rest with `err`. */
void vb_queues_confirm(struct vb_queues *queues, struct vb_ring *ring, const char *verb,
		       uint32_t accepted, int err);

/* The program is about to see this completion. `opcode` counts only on success. */
void vb_queues_complete(const char *verb, struct ibv_context *context, const struct ibv_wc *wc);
