/*
 * A completion queue's shared half: the ring that any process fills with receive completions, and
 * the state for events. Send completions never come this way (see object/cq_view.h), so one-sided
 * operations need no lock that their target could hold.
 */
#pragma once

#include "fabric/lock.h"
#include "object/object.h"

/* For IBV_WC_TM_RECV. */
struct vb_cqe_match {
	uint64_t tag;
	uint32_t app_ctx;
	vb_ref finished; /* the posted tag that polling frees, if any */
};

/* One cache line. The message is in its buffer by the time that this is published. */
struct vb_cqe {
	VB_OWN_LINE _Atomic uint32_t sequence; /* its position plus one, stored last */
	uint8_t status;
	uint8_t opcode;
	uint8_t wc_flags;
	uint8_t vendor_err;
	uint64_t wr_id;
	uint32_t byte_len;
	uint32_t immediate;
	uint32_t qp_num;
	vb_ref retired; /* the counter of the queue in which polling frees a slot, if any */
	uint32_t src_qp : 24;
	uint32_t sl : 8;
	uint16_t slid; /* only on InfiniBand */
	uint64_t timestamp;
	struct vb_cqe_match match;
};

enum vb_arming {
	VB_UNARMED,
	VB_ARMED_SOLICITED,
	VB_ARMED_ALWAYS,
	VB_FIRING
};

enum {
	VB_CQ_BYPASSES = 8
};

/* See object/bypass.h. */
struct vb_cq_bypass {
	VB_OWN_LINE struct vb_lock lock; /* for producers */
	/* Counts of completions. `committed` lags only while one is being published. */
	_Atomic uint32_t filled, emptied;
	uint32_t committed;
	uint32_t after;	 /* the ring's tail when it was filled */
	uint32_t ticket; /* orders it among the others */
	vb_ref commit_word;
	uint64_t commit_value;
	struct vb_cqe entry;
};

struct vb_cq_record {
	struct vb_object object;
	vb_address channel;
	bool wants_timestamps;
	bool ignores_overrun;
	atomic_bool overrun, overrun_explained;
	_Atomic uint32_t bypass_changes; /* grows when a bypass is filled */

	/*
	 * enum vb_arming in the lowest byte. While it is VB_FIRING, the high half is the process
	 * that is firing, and the bits between are not 0 if another completion relies on that event
	 * too.
	 */
	VB_OWN_LINE _Atomic uint64_t arming;
	/* Moderation holds an event back for a period, or until there are `count` completions. */
	_Atomic uint16_t moderation_count, moderation_us;
	_Atomic uint32_t held;	     /* completions whose event is being held back */
	_Atomic uint64_t held_until; /* 0 if there are none */

	VB_OWN_LINE struct vb_lock lock; /* for producers, and over the rest of this line */
	vb_ref ring;
	uint32_t capacity; /* one less than the ring's size, a power of two */
	uint32_t tail;
	uint32_t head_seen;
	/* A store that belongs with the entry at `tail`, for whoever inherits the lock. */
	vb_ref commit_word;
	uint64_t commit_value;

	VB_OWN_LINE _Atomic uint32_t head;

	struct vb_cq_bypass bypasses[VB_CQ_BYPASSES];
};

/* Takes the producers' lock, and finishes what a dead holder had published. */
bool vb_cq_try_lock(struct vb_arena *arena, struct vb_cq_record *cq);
void vb_cq_lock(struct vb_arena *arena, struct vb_cq_record *cq);

/* With the lock: the next entry, to fill. NULL if the CQ has overrun, and completions are lost. */
struct vb_cqe *vb_cq_next_entry(struct vb_arena *arena, struct vb_cq_record *cq);

/*
 * Publishes that entry and stores `value` in `word`: both or neither, wherever the caller is
 * killed. That is how a receive is never lost or completed twice.
 */
void vb_cq_publish(struct vb_arena *arena, struct vb_cq_record *cq, struct vb_cqe *entry,
		   _Atomic uint64_t *word, uint64_t value);

void vb_cq_overrun(struct vb_cq_record *cq);

/* By the owner: if the CQ has overrun, says so, the first time only. */
void vb_cq_explain_overrun(struct vb_cq_record *cq);

void vb_cq_arm(struct vb_cq_record *cq, bool solicited_only);
void vb_cq_fire(struct vb_cq_record *cq, bool solicited);

/* For the owner: sends an event that moderation has held for long enough. Else its time, or 0. */
uint64_t vb_cq_release_held(struct vb_cq_record *cq);

/* For the owner: the value of `arming` if a completion relies on another sender's event, or 0. */
uint64_t vb_cq_awaited_firing(const struct vb_cq_record *cq);

/* Sends the event in that sender's place, unless `arming` has changed. */
void vb_cq_fire_instead(struct vb_cq_record *cq, uint64_t arming);

/* After a new completion, with no lock held. An error counts as solicited. */
static inline void vb_cq_notify(struct vb_cq_record *cq, bool solicited)
{
	if (cq->channel)
		vb_cq_fire(cq, solicited);
}
