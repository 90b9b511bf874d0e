/* Ethernet frames: finding their headers, and their checksums. */
#pragma once

#include "object/flow.h"

enum {
	VB_ETHERNET_HEADER = 14,
	VB_SHORTEST_FRAME = 60, /* neither length counts the FCS */
	VB_LONGEST_FRAME = 9216,
};

struct vb_frame {
	uint32_t length;
	/* Where each part starts, if `fields.layers` has the layer that it needs. */
	uint32_t network, transport, payload;
	union vb_flow_fields fields;
	uint8_t bytes[VB_LONGEST_FRAME];
};

static inline uint16_t vb_load_be16(const uint8_t *bytes)
{
	return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

static inline uint32_t vb_load_be32(const uint8_t *bytes)
{
	return (uint32_t)vb_load_be16(bytes) << 16 | vb_load_be16(bytes + 2);
}

static inline void vb_store_be16(uint8_t *bytes, uint32_t value)
{
	bytes[0] = (uint8_t)(value >> 8);
	bytes[1] = (uint8_t)value;
}

static inline void vb_store_be32(uint8_t *bytes, uint32_t value)
{
	vb_store_be16(bytes, value >> 16);
	vb_store_be16(bytes + 2, value);
}

/*
 * Fills in the rest from `bytes` and `length`, which covers an Ethernet header at least. Stops at a
 * header that is cut short or unknown. An IP fragment has no transport layer.
 */
void vb_frame_parse(struct vb_frame *frame);

/* Makes the IP header's length field say that the packet ends where the frame does. */
void vb_frame_set_ip_length(struct vb_frame *frame);

/* Writes the checksums of the layers that the frame has, whatever their fields held. */
void vb_frame_fill_checksums(struct vb_frame *frame);

/* IBV_WC_IP_CSUM_OK, which is defined for TCP and UDP over IPv4 only. */
bool vb_frame_checksums_ok(const struct vb_frame *frame);

/* Adds the zeros that a short frame gets on a wire. */
void vb_frame_pad(struct vb_frame *frame);
