/*
 * Tells a process which of its many QPs needs attention, so that it does not have to look at all of
 * them. A bell is one bit. Several QPs or queues may share one, so its ringing is only a hint.
 */
#pragma once

#include "fabric/process.h"

/* Beside enum vb_attention. */
enum {
	VB_ATTENTION_RECEIVES = 1 << 10, /* see `receive_bells`: a receive has been posted */
	VB_ATTENTION_QPS = 1 << 11, /* see `qp_bells`: a peer has failed a QP, or given it work */
};

static inline uint32_t vb_qp_bell(uint32_t qpn)
{
	return qpn % VB_BELLS;
}

void vb_bell_ring_for_qp(vb_pid owner, uint32_t qpn);

/* Calls `answer` for each bell that has rung since the last time. */
void vb_bells_answer(struct vb_bells *bells, void (*answer)(uint32_t bell));

enum {
	VB_WAITERS = 13
};

/* The processes that wait for a receive to be posted to one queue. */
struct vb_waiters {
	atomic_bool any;
	_Atomic uint32_t bell; /* which of their `receive_bells` to ring */
	_Atomic vb_pid processes[VB_WAITERS];
};

/* Has this process woken once. False if there is no room: it must then try again by itself. */
bool vb_waiters_join(struct vb_waiters *waiters);

void vb_waiters_wake_all(struct vb_waiters *waiters);

static inline void vb_waiters_wake(struct vb_waiters *waiters)
{
	if (vb_unlikely(atomic_load_explicit(&waiters->any, memory_order_relaxed)))
		vb_waiters_wake_all(waiters);
}
