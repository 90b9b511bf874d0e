/* The link within one host: the requester's thread does the work of both NICs. */
#pragma once

#include "transport/requester.h"

/*
 * With the requester's lock. Executes requests until none is left, the QP stops sending, or one has
 * to wait; returns true in the last case. With `wake_me`, a receiver's next post wakes this
 * process.
 */
bool vb_local_run(struct vb_requester *requester, bool wake_me);

/* One step of that: tries the oldest request. Returns false if it stays queued. */
bool vb_local_execute(struct vb_requester *requester, struct vb_guard *guard,
		      const struct vb_send_wqe *wqe, bool wake_me);

/*
 * For a requester that has found no receive. Has the next post to that queue ring a bell of this
 * process, and returns a number for the queue. 0 if the requester has to keep trying by itself.
 */
uint64_t vb_local_await_receive(const struct vb_requester *requester,
				uint32_t (*bell_of)(uint64_t queue));

/* A QP has been connected to `qpn`: lets that QP's process reach our memory without our help. */
void vb_local_introduce(uint32_t qpn);
