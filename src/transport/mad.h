/* The connection manager's messages: InfiniBand volume 1, chapter 12, and the RDMA IP CM annex. */
#pragma once

#include "base/address.h"
#include "base/bits.h"
#include "fabric/layout.h"

enum {
	VB_MAD_SIZE = 256,
	VB_MAD_HEADER = 24
};

struct vb_mad {
	uint8_t bytes[VB_MAD_SIZE];
};

enum vb_mad_kind {
	VB_MAD_REQ = 0x10,
	VB_MAD_MRA,
	VB_MAD_REJ,
	VB_MAD_REP,
	VB_MAD_RTU,
	VB_MAD_DREQ,
	VB_MAD_DREP,
	VB_MAD_SIDR_REQ,
	VB_MAD_SIDR_REP,
};

/* Base version 1, the CM class, its version 2, and the method Send. */
enum {
	VB_MAD_CM_SEND = 0x01070203
};

#define VB_CM_BITS(byte, bit, width) VB_BITS(VB_MAD_HEADER + (byte), bit, width)
#define VB_CM_BYTES(byte, count) VB_BYTES(VB_MAD_HEADER + (byte), count)

enum vb_mad_field {
	VB_MAD_METHOD = VB_BYTES(0, 4),
	VB_MAD_TRANSACTION = VB_BYTES(8, 8),
	VB_MAD_KIND = VB_BYTES(16, 2),
	/* In a SIDR message the first is the request's id, and there is no second. */
	VB_CM_SENDER_ID = VB_CM_BYTES(0, 4),
	VB_CM_RECEIVER_ID = VB_CM_BYTES(4, 4),
	VB_CM_SERVICE_ID = VB_CM_BYTES(8, 8),

	VB_REQ_GUID = VB_CM_BYTES(16, 8),
	VB_REQ_QPN = VB_CM_BYTES(32, 3),
	VB_REQ_RESPONDER_RESOURCES = VB_CM_BYTES(35, 1),
	VB_REQ_INITIATOR_DEPTH = VB_CM_BYTES(39, 1),
	VB_REQ_REMOTE_TIMEOUT = VB_CM_BITS(43, 0, 5),
	VB_REQ_TRANSPORT = VB_CM_BITS(43, 5, 2),
	VB_REQ_FLOW_CONTROL = VB_CM_BITS(43, 7, 1),
	VB_REQ_PSN = VB_CM_BYTES(44, 3),
	VB_REQ_LOCAL_TIMEOUT = VB_CM_BITS(47, 0, 5),
	VB_REQ_RETRIES = VB_CM_BITS(47, 5, 3),
	VB_REQ_PKEY = VB_CM_BYTES(48, 2),
	VB_REQ_MTU = VB_CM_BITS(50, 0, 4),
	VB_REQ_RNR_RETRIES = VB_CM_BITS(50, 5, 3),
	VB_REQ_CM_RETRIES = VB_CM_BITS(51, 0, 4),
	VB_REQ_SRQ = VB_CM_BITS(51, 4, 1),
	VB_REQ_EXTENDED_TRANSPORT = VB_CM_BITS(51, 5, 3),
	VB_REQ_LIDS = VB_CM_BYTES(52, 4),
	VB_REQ_FLOW_LABEL = VB_CM_BITS(88, 0, 20),
	VB_REQ_TRAFFIC_CLASS = VB_CM_BYTES(92, 1),
	VB_REQ_HOP_LIMIT = VB_CM_BYTES(93, 1),
	VB_REQ_ACK_TIMEOUT = VB_CM_BITS(95, 0, 5),

	VB_MRA_ANSWERS = VB_CM_BITS(8, 0, 2),
	VB_MRA_TIMEOUT = VB_CM_BITS(9, 0, 5),

	VB_REJ_ANSWERS = VB_CM_BITS(8, 0, 2),
	VB_REJ_INFO_LENGTH = VB_CM_BITS(9, 0, 7),
	VB_REJ_REASON = VB_CM_BYTES(10, 2),
	VB_REJ_GUID = VB_CM_BYTES(12, 8), /* the additional information for a timeout */

	VB_REP_QPN = VB_CM_BYTES(12, 3),
	VB_REP_PSN = VB_CM_BYTES(20, 3),
	VB_REP_RESPONDER_RESOURCES = VB_CM_BYTES(24, 1),
	VB_REP_INITIATOR_DEPTH = VB_CM_BYTES(25, 1),
	VB_REP_FLOW_CONTROL = VB_CM_BITS(26, 7, 1),
	VB_REP_RNR_RETRIES = VB_CM_BITS(27, 0, 3),
	VB_REP_SRQ = VB_CM_BITS(27, 3, 1),
	VB_REP_GUID = VB_CM_BYTES(28, 8),

	VB_DREQ_QPN = VB_CM_BYTES(8, 3),

	VB_SIDR_REQ_PKEY = VB_CM_BYTES(4, 2),
	VB_SIDR_REP_STATUS = VB_CM_BYTES(4, 1),
	VB_SIDR_REP_QPN = VB_CM_BYTES(8, 3),
	VB_SIDR_REP_SERVICE_ID = VB_CM_BYTES(12, 8),
	VB_SIDR_REP_QKEY = VB_CM_BYTES(20, 4),
};

/* Where byte strings start. Private data runs to the end of the message. */
enum {
	VB_REQ_SENDER_GID = VB_MAD_HEADER + 56,
	VB_REQ_RECEIVER_GID = VB_MAD_HEADER + 72,
	VB_REQ_IP_HEADER = VB_MAD_HEADER + 140,
	VB_SIDR_REQ_IP_HEADER = VB_MAD_HEADER + 16,
	VB_REJ_PRIVATE = VB_MAD_HEADER + 84,
	VB_REP_PRIVATE = VB_MAD_HEADER + 36,
	VB_SIDR_REP_PRIVATE = VB_MAD_HEADER + 96,
};

/* What an MRA or a REJ answers. */
enum {
	VB_ANSWERS_REQ,
	VB_ANSWERS_REP,
	VB_ANSWERS_OTHER
};

enum vb_reject_reason {
	VB_REJECT_TIMEOUT = 4,
	VB_REJECT_INVALID_ID = 6,
	VB_REJECT_NO_LISTENER = 8,
	VB_REJECT_INVALID_TRANSPORT = 9,
	VB_REJECT_STALE_CONNECTION = 10,
	VB_REJECT_INVALID_MTU = 26,
	VB_REJECT_BY_PROGRAM = 28,
	VB_REJECT_VENDOR_OPTION = 35,
};

enum vb_sidr_status {
	VB_SIDR_SUCCESS,
	VB_SIDR_NO_LISTENER,
	VB_SIDR_REJECTED
};

/* A request's private data starts with this. IPv4 addresses are in the last 4 bytes. */
struct vb_ip_header {
	uint8_t version;
	uint8_t ip_version; /* in the high half */
	uint8_t source_port[2];
	uint8_t source[16];
	uint8_t destination[16];
};

/* The process that chose a communication id is in its high bits, so replies can be routed. */
enum {
	VB_CM_ID_SERIAL_BITS = 20
};

static inline uint64_t vb_mad_get(const struct vb_mad *mad, enum vb_mad_field field)
{
	return vb_bits_get(mad->bytes, field);
}

static inline void vb_mad_set(struct vb_mad *mad, enum vb_mad_field field, uint64_t value)
{
	vb_bits_set(mad->bytes, field, value);
}

static inline bool vb_mad_is_request(const struct vb_mad *mad)
{
	return vb_mad_get(mad, VB_MAD_KIND) == VB_MAD_REQ ||
	       vb_mad_get(mad, VB_MAD_KIND) == VB_MAD_SIDR_REQ;
}

static inline size_t vb_mad_ip_header(const struct vb_mad *request)
{
	return vb_mad_get(request, VB_MAD_KIND) == VB_MAD_REQ ? VB_REQ_IP_HEADER
							      : VB_SIDR_REQ_IP_HEADER;
}

/* The two ends that a request names. False if it is not addressed by IP. */
static inline bool vb_mad_read_ends(const struct vb_mad *request, struct vb_port_name *source,
				    struct vb_port_name *destination)
{
	const struct vb_ip_header *header =
		(const void *)(request->bytes + vb_mad_ip_header(request));
	uint64_t service = vb_mad_get(request, VB_CM_SERVICE_ID);
	unsigned ip_version = header->ip_version >> 4;

	*destination = (struct vb_port_name){ .space = (uint16_t)(service >> 16),
					      .port = (uint16_t)service };
	*source = (struct vb_port_name){ .space = destination->space,
					 .port = (uint16_t)(header->source_port[0] << 8 |
							    header->source_port[1]) };
	memcpy(source->address, header->source, sizeof(header->source));
	memcpy(destination->address, header->destination, sizeof(header->destination));
	if (ip_version == 4) {
		vb_gid_mark_ipv4(source->address);
		vb_gid_mark_ipv4(destination->address);
	}
	return !(service >> 32) && !header->version && (ip_version == 4 || ip_version == 6);
}
