/* The InfiniBand transport headers, as they follow UDP in a RoCEv2 packet. */
#pragma once

#include <infiniband/verbs.h>
#include <netinet/ip.h>
#include <stdbool.h>

#include "base/psn.h"

enum {
	VB_ROCE_PORT = 4791,
	VB_BTH_SIZE = 12,
	VB_ICRC_SIZE = 4,
	VB_LARGEST_PAYLOAD = 4096,
	VB_LARGEST_PACKET = VB_BTH_SIZE + 4 + 28 + VB_LARGEST_PAYLOAD + VB_ICRC_SIZE,
	VB_MANAGEMENT_QPN = 1,
};

#define VB_MANAGEMENT_QKEY UINT32_C(0x80010000)

/* What a packet is, beside the requests, which go by their enum ibv_wr_opcode. */
enum {
	VB_PACKET_READ_RESPONSE = 0x40,
	VB_PACKET_ACK,
	VB_PACKET_ATOMIC_ACK,
	VB_PACKET_CNP /* a congestion notification, which is for a QP of any type */
};

/* The AETH's syndrome: a kind, and in the low bits an RNR timer or a NAK's code. */
enum {
	VB_SYNDROME_KIND = 0xe0,
	VB_SYNDROME_ACK = 0x00,
	VB_SYNDROME_NO_CREDITS = 0x1f, /* we do not use end-to-end flow control */
	VB_SYNDROME_RNR = 0x20,
	VB_NAK_SEQUENCE = 0x60,
	VB_NAK_INVALID_REQUEST,
	VB_NAK_ACCESS,
	VB_NAK_OPERATION,
};

struct vb_packet {
	enum ibv_qp_type service; /* that of the QP which sends requests */
	uint8_t kind; /* an immediate or an invalidation shows only in the last packet */
	bool first, last;
	bool solicited, ack_request;
	uint8_t syndrome;
	uint32_t qpn, psn;
	uint32_t qkey, source_qpn;
	uint32_t srqn;
	uint32_t rkey, dma_length;
	uint32_t msn;
	uint32_t immediate; /* as verbs have it: an immediate in network order, a key in the host's
			     */
	uint32_t length;    /* of the payload */
	uint64_t address;
	uint64_t operand, swap, original;
	const uint8_t *payload; /* set by parsing */
};

/* The addresses and the other IP fields that belong to RoCE. */
struct vb_route {
	uint8_t source[16], destination[16];
	uint8_t traffic_class, hop_limit;
};

/* IP has no hop limit of 0, which programs set when they do not care. */
static inline uint8_t vb_route_hop_limit(const struct vb_route *route)
{
	return route->hop_limit ? route->hop_limit : IPDEFTTL;
}

static inline bool vb_packet_is_response(const struct vb_packet *packet)
{
	return packet->kind >= VB_PACKET_READ_RESPONSE;
}

/* With its payload, padding and ICRC. */
size_t vb_packet_size(const struct vb_packet *packet);

/* Writes the headers and the padding. Returns where the payload goes. */
uint8_t *vb_packet_build(const struct vb_packet *packet, uint8_t *bytes);

/* False if the bytes, which end in an ICRC, are no packet that we know. */
bool vb_packet_parse(struct vb_packet *packet, const uint8_t *bytes, size_t size);
