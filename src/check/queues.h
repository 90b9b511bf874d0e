/* The requests that the program has posted and not yet seen complete. */
#pragma once

#include <pthread.h>

#include "base/list.h"
#include "check/buffers.h"

/* What a request does to the peer's memory. */
enum vb_posted_action {
	VB_POSTED_OTHER,
	VB_POSTED_WRITE,
	VB_POSTED_READ,
	VB_POSTED_ATOMIC,
	VB_POSTED_INVALIDATION,
};

struct vb_posted {
	uint64_t wr_id;
	void *caller; /* one frame, as a whole stack would cost more than the request */
	struct vb_digest digest;
	struct ibv_sge remote;		  /* the rkey, if any, and the length of the message */
	const struct vb_tracked *lost_mr; /* one of its MRs that has been deregistered */
	uint32_t invalidated_rkey;
	uint32_t written_count; /* see fetches.c */
	uint8_t action;		/* enum vb_posted_action */
	bool is_signaled, is_fenced;
	bool has_landed;	   /* `digest` holds for the result of a READ or an atomic */
	bool was_answered_in_time; /* `is_answered`, when `lost_mr` went */
	bool is_written;	   /* the device writes to the buffers, and does not read them */
	bool is_watched;	   /* `digest` holds */
	bool is_answered; /* something has arrived since, which may prove that it was sent */
	uint32_t sge_count;
	struct ibv_sge sges[];
};

struct vb_checked_cq {
	struct ibv_cq_ex below; /* for its iterator */
	uint32_t promised;	/* completions that outstanding requests will add */
	bool was_overcommitted, ignores_overrun;
	/* For sleeping.c. */
	struct vb_tracked *tracked;
	struct vb_list suspect;
	_Atomic uint32_t polls;
	uint32_t polls_at_arming;
	_Atomic pthread_t poller; /* the latest */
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

/* A connected QP's attributes, with which real/ explains a failure. */
struct vb_qp_path {
	struct ibv_ah_attr address;
	uint32_t peer;
	uint8_t timeout, retries, rnr_retries;
};

struct vb_queues {
	struct vb_hash_entry by_number;
	struct vb_list node; /* in vb_all_queues */
	void *object;
	uint32_t number; /* 0 for an SRQ */
	uint32_t users;	 /* an SRQ's QPs */
	struct ibv_context *context;
	const struct ibv_pd *pd; /* NULL for an SRQ and a WQ */
	struct vb_qp_path path;
	struct vb_ring sends, receives;
	struct vb_queues *srq;
	bool signals_all;
	bool has_lost_mr;     /* some request has had a `lost_mr` */
	bool has_recovered;   /* from SQE, so flushed requests may be from before */
	uint32_t last_fetch;  /* the position of the latest READ or atomic */
	uint32_t fetch_posts; /* how many posts have had one, up to a few */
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

/* Under vb_check_lock. */
extern struct vb_list vb_all_queues;

static inline struct vb_posted *vb_ring_entry(const struct vb_ring *ring, uint32_t position)
{
	return (struct vb_posted *)(void *)(ring->entries + (position & ring->mask) * ring->stride);
}

static inline bool vb_sge_overlaps(const struct ibv_sge *sge, uint64_t address, uint64_t length)
{
	return length && sge->length && address < sge->addr + sge->length &&
	       sge->addr < address + length;
}

/* Whether any of a request's buffers lies in the range. */
static inline bool vb_posted_covers(const struct vb_posted *posted, uint64_t address,
				    uint64_t length)
{
	for (uint32_t i = 0; i < posted->sge_count; i++) {
		if (vb_sge_overlaps(&posted->sges[i], address, length))
			return true;
	}
	return false;
}

static inline bool vb_posted_overlap(const struct vb_posted *one, const struct vb_posted *other)
{
	for (uint32_t i = 0; i < one->sge_count; i++) {
		if (vb_posted_covers(other, one->sges[i].addr, one->sges[i].length))
			return true;
	}
	return false;
}

static inline const char *vb_fetch_name(const struct vb_posted *fetch)
{
	return fetch->action == VB_POSTED_READ ? "READ" : "atomic";
}

void vb_relate_post(struct vb_finding *finding, const struct vb_posted *posted);

/* vb_buffer_inspect() for each of a request's buffers. */
bool vb_posted_inspect(struct vb_finding *finding, const char *verb, bool is_posting,
		       const struct vb_queues *queues, const struct vb_posted *posted,
		       struct vb_digest *digest);

/* If so, posting is a mistake that the device refuses, and `sends.posting` must not be awaited. */
static inline bool vb_queues_in_own_batch(const struct vb_queues *queues)
{
	return queues->batch_thread == pthread_self();
}

/* False if there is no memory. The CQs and the SRQ may be NULL. */
bool vb_queues_create(struct vb_tracked *owner, const struct ibv_qp_init_attr_ex *init);

/* With vb_check_lock. NULL if the context has no such QP or WQ. */
struct vb_queues *vb_queues_find(const struct ibv_context *context, uint32_t number);

/* After ibv_modify_qp() has succeeded. */
void vb_queues_note_path(struct vb_queues *queues, const struct ibv_qp_attr *attr, int mask);

/* Takes NULL too. */
void vb_queues_destroy(struct vb_queues *queues);

/* Forgets all requests, and follows new ones unless `has_failed`. */
void vb_queues_reset(struct vb_queues *queues, bool has_failed);

/* The QP has gone to RTS, which after SQE makes it work again. */
void vb_queues_resume(struct vb_queues *queues);

/* Whether queues use this CQ or SRQ, so that destroying it fails with EBUSY. */
bool vb_queues_use(const struct vb_tracked *tracked);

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
