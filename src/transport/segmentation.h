/* Turns a raw packet QP's request into frames: one for a SEND, one for each MSS of a TSO. */
#pragma once

#include "transport/access.h"
#include "transport/frame.h"

enum {
	VB_MAX_TSO = 256 * 1024,
	VB_MAX_TSO_HEADER = 512,
};

struct vb_transmission {
	const struct vb_span *data;
	uint32_t length;
	const uint8_t *header; /* what every segment starts from; NULL unless this is a TSO */
	uint32_t header_size;
	uint32_t mss;
	bool fills_checksums;
};

static inline uint32_t vb_frame_count(const struct vb_transmission *transmission)
{
	return transmission->header && transmission->length
		       ? (transmission->length - 1) / transmission->mss + 1
		       : 1;
}

/* Makes one of the frames, parsed and as a wire would carry it. */
enum vb_outcome vb_frame_build(struct vb_frame *frame, const struct vb_transmission *transmission,
			       uint32_t index);
