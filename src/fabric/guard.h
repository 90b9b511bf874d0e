/*
 * Safe use of objects that another thread or process may destroy, without a lock. A thread
 * announces each object's name in its guard and then checks that the object still exists. A
 * destroyer revokes the object and then waits until no live guard names it.
 *
 * A thread that holds names never waits for another process, so waiters cannot deadlock.
 */
#pragma once

#include "fabric/process.h"

enum {
	VB_GUARD_COUNT_MASK = 0xff,
	VB_GUARD_SECTION = 0x100,
	/*
	 * From here on a name is not entered twice. The places that remain are enough for all that
	 * a request can name beside its 30 SGEs at each end.
	 */
	VB_GUARD_CROWDED = 64,
	/* Set in the name of a word of memory, and in no object's. */
	VB_GUARD_WORD = 1 << 30,
};

extern VB_THREAD_LOCAL struct vb_guard *vb_own_guard;

VB_COLD struct vb_guard *vb_guard_claim(void);

/* This thread's guard; NULL if there is no room for one. Joins a forked child to the fabric. */
static inline struct vb_guard *vb_guard_get(void)
{
	return vb_likely(vb_own_guard) ? vb_own_guard : vb_guard_claim();
}

/* Visits this thread's guard, if it has one, even while another thread leaves the fabric. */
void vb_guard_visit_own(void (*visit)(struct vb_guard *guard));

void vb_guard_hold_crowded(struct vb_guard *guard, uint32_t name);

static inline void vb_guard_hold(struct vb_guard *guard, uint32_t name)
{
	uint64_t state = atomic_load_explicit(&guard->state, memory_order_relaxed);
	unsigned count = state & VB_GUARD_COUNT_MASK;

	if (vb_unlikely(count >= VB_GUARD_CROWDED)) {
		vb_guard_hold_crowded(guard, name);
		return;
	}
	atomic_store_explicit(&guard->names[count], name, memory_order_release);
	/*
	 * Pairs with the load in vb_guard_wait(). Both sides are sequentially consistent, so either
	 * we see the revocation or the revoker sees the name.
	 */
	atomic_store(&guard->state, state + 1);
}

/* Holds three names for the cost of one. The guard must hold nothing yet. */
static inline void vb_guard_hold_three(struct vb_guard *guard, uint32_t one, uint32_t two,
				       uint32_t three)
{
	atomic_store_explicit(&guard->names[0], one, memory_order_release);
	atomic_store_explicit(&guard->names[1], two, memory_order_release);
	atomic_store_explicit(&guard->names[2], three, memory_order_release);
	atomic_store(&guard->state, atomic_load_explicit(&guard->state, memory_order_relaxed) + 3);
}

/* How many names are held, for vb_guard_drop_to(). */
static inline unsigned vb_guard_depth(const struct vb_guard *guard)
{
	return atomic_load_explicit(&guard->state, memory_order_relaxed) & VB_GUARD_COUNT_MASK;
}

/* Drops the names taken since vb_guard_depth() returned `depth`. */
static inline void vb_guard_drop_to(struct vb_guard *guard, unsigned depth)
{
	uint64_t state = atomic_load_explicit(&guard->state, memory_order_relaxed);

	state = (state & ~(uint64_t)VB_GUARD_COUNT_MASK) + (depth ? depth : VB_GUARD_SECTION);
	atomic_store_explicit(&guard->state, state, memory_order_release);
}

static inline void vb_guard_drop_all(struct vb_guard *guard)
{
	vb_guard_drop_to(guard, 0);
}

/* Waits for the threads that may have found `name` before it was revoked. Hold no name yourself. */
void vb_guard_wait(uint32_t name);

/* The same for at most `patience` nanoseconds. False if a thread may still be using it. */
bool vb_guard_wait_for(uint32_t name, uint64_t patience);

/* Whether a live thread holds the name now. */
bool vb_guard_is_held(uint32_t name);

/* Whether a live thread holds an object's name that `matches` picks. */
bool vb_guard_any(bool (*matches)(uint32_t name, uint32_t argument), uint32_t argument);
