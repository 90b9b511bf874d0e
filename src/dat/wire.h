/* What the provider puts in rdma_cm's private data. */
#pragma once

#include <stdint.h>

/*
 * rdma_cm pads private data to the size of its message's field, so a field ends with a mark and the
 * true length. The sizes are those that we use of each field.
 */
enum {
	VB_TRAILER = 2,
	VB_TRAILER_MARK = 0xda,
	VB_REQUEST_FIELD = 56,
	VB_REPLY_FIELD = 148,
	VB_DATAGRAM_FIELD = 130,
};

enum vb_resolution_step {
	VB_RESOLUTION_REQUEST = 1,
	VB_RESOLUTION_RECEIPT,
};

/* What the active end of a UD resolution sends. Numbers are big-endian. */
struct vb_resolution_message {
	uint64_t nonce;
	uint8_t source_gid[16], destination_gid[16];
	uint32_t qp_number;
	uint16_t lid;
	uint8_t step;
	uint8_t field[VB_DATAGRAM_FIELD];
} __attribute__((packed));
