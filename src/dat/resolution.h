/* Address resolution between UD endpoints, over rdma_cm's UDP port space. */
#pragma once

#include "dat/peers.h"

DAT_RETURN vb_resolution_start(struct vb_ep *ep, const union vb_address *remote,
			       DAT_TIMEOUT timeout, const struct vb_private_data *request);

/*
 * Reads what has arrived on a new link. True for a request that the consumer should see; anything
 * else is dealt with, and its link closed.
 */
bool vb_resolution_receive(struct vb_link *link, const struct rdma_ud_param *param,
			   struct vb_peer *peer, struct vb_private_data *data);

/* Takes over a request's link. Accepts for `ep`, or rejects if that is NULL. */
void vb_resolution_answer(struct vb_link *link, const struct vb_ep *ep,
			  const struct vb_private_data *reply);
