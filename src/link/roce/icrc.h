/* The invariant CRC that ends each packet. It covers the IP and UDP headers too. */
#pragma once

#include "link/roce/crc.h"
#include "link/roce/packet.h"
#include "transport/grh.h"

enum {
	VB_LARGEST_IP_HEADERS = 40 + 8
};

enum vb_network vb_route_to_grh(const struct vb_route *route, uint32_t udp_length,
				union vb_grh *grh);

/* The CRCs of recent IP and UDP headers, most of which recur. Starts as zeros. */
struct vb_icrc_memo {
	struct vb_route route;
	struct {
		uint64_t fields;
		uint32_t crc;
	} headers[64];
};

/* What surrounds a packet on the wire. */
struct vb_envelope {
	const struct vb_route *route;
	uint16_t source_port;
	uint16_t ip_id;
	struct vb_icrc_memo *memo; /* may be NULL */
};

/* Writes the IP and UDP headers, with no UDP checksum, and returns their size. */
size_t vb_envelope_build(const struct vb_envelope *envelope, size_t packet_size,
			 uint8_t headers[VB_LARGEST_IP_HEADERS]);

/* Fills the packet's last four bytes. */
void vb_icrc_seal(const struct vb_envelope *envelope, uint8_t *packet, size_t size);

/* The same for a packet that has everything but its payload, which is copied in. */
void vb_icrc_fill_and_seal(const struct vb_envelope *envelope, uint8_t *packet, size_t size,
			   const uint8_t *payload, size_t length);

/* A socket does not show the IPv4 id: the envelope's is a first guess, which this corrects. */
bool vb_icrc_check(struct vb_envelope *envelope, const uint8_t *packet, size_t size);
