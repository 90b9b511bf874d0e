/* Address resolution between UD endpoints, over rdma_cm's UDP port space. */
#pragma once

#include "dat/peers.h"

enum vb_resolution_step {
	VB_RESOLUTION_REQUEST = 1,
	VB_RESOLUTION_RECEIPT,
};

/* The private data of an rdma_cm request. Numbers are big-endian. */
struct vb_resolution_message {
	uint64_t nonce;
	uint8_t source_gid[16], destination_gid[16];
	uint32_t qp_number;
	uint16_t lid;
	uint8_t step;
	uint8_t field[VB_DATAGRAM_FIELD];
} __attribute__((packed));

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
