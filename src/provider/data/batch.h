/*
 * The requests between ibv_wr_start and ibv_wr_complete: in the ring, but not yet posted. An open
 * batch keeps other threads from posting to its send queue, and holds up nothing else. It does not
 * hold the requester's lock, because the program may call other verbs on the QP meanwhile, and may
 * wait for the requests that it posted earlier.
 */
#pragma once

#include "base/biased_lock.h"
#include "object/qp.h"

struct vb_batch {
	/* Under the requester's lock. */
	const void *thread; /* vb_this_thread() of the thread that opened it; NULL while closed */
	bool was_reset;	    /* the QP has been through RESET since the batch was opened */

	/* These belong to the thread that opened the batch. */
	struct vb_send_wqe *wqe;      /* the latest request, or NULL if there is none to set */
	struct vb_send_wqe *dataless; /* the same, until a setter has given it data */
	uint32_t end;
	int err; /* also set while no batch is open, so that builders then do nothing */
	bool lacks_address;
};

/*
 * With the requester's lock, which it releases while it waits for another thread's batch to end.
 * If the open batch is this thread's own, it returns EINVAL, since waiting would never end.
 */
VB_COLD int vb_batch_await_end(const struct vb_batch *batch, struct vb_biased_lock *lock);

/* Takes the requester's lock in order to post. The lock is held even if this returns an error. */
static inline int vb_batch_lock_to_post(const struct vb_batch *batch, struct vb_biased_lock *lock)
{
	vb_biased_lock(lock);
	return vb_unlikely(batch->thread) ? vb_batch_await_end(batch, lock) : 0;
}
