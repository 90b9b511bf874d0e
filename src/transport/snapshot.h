/*
 * A NIC reads a datagram at once, whatever its receiver is doing, and UCX counts on that: it reuses
 * some buffers before it has polled their completions. So datagrams that are held up are copied.
 */
#pragma once

#include "transport/requester.h"

/* With the requester's lock, for a UD QP. A request that cannot be copied stays as it is. */
void vb_snapshot_queued(struct vb_requester *requester);

/* For a request with VB_SEND_SNAPSHOT. */
void vb_snapshot_drop(const struct vb_send_wqe *wqe);
