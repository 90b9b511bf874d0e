/* Parses Ethernet frames, and computes their checksums. */
#include "transport/frame.h"

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <string.h>

#include "base/checksum.h"

enum {
	ETHERTYPE_SERVICE_VLAN = 0x88a8,
	VLAN_TAG_SIZE = 4,
	FLOW_LABEL_MASK = 0xfffff,
	EXTENSION_UNIT = 8,
	TCP_DATA_OFFSET_AT = 12,
};

static bool has_bytes(const struct vb_frame *frame, uint32_t start, size_t count)
{
	return start + count <= frame->length;
}

static void parse_ethernet(struct vb_frame *frame)
{
	struct ibv_flow_eth_filter *ethernet = &frame->fields.ethernet;
	uint32_t type_at = offsetof(struct ether_header, ether_type);
	uint16_t type;

	memcpy(ethernet->dst_mac, frame->bytes, ETHER_ADDR_LEN);
	memcpy(ethernet->src_mac, frame->bytes + ETHER_ADDR_LEN, ETHER_ADDR_LEN);
	for (;; type_at += VLAN_TAG_SIZE) {
		type = vb_load_be16(frame->bytes + type_at);
		if ((type != ETHERTYPE_VLAN && type != ETHERTYPE_SERVICE_VLAN) ||
		    !has_bytes(frame, type_at, VLAN_TAG_SIZE + sizeof(type)))
			break;
		if (!(frame->fields.layers & VB_LAYER_VLAN))
			memcpy(&ethernet->vlan_tag, frame->bytes + type_at + sizeof(type),
			       sizeof(ethernet->vlan_tag));
		frame->fields.layers |= VB_LAYER_VLAN;
	}
	ethernet->ether_type = htobe16(type);
	frame->network = type_at + sizeof(type);
}

/* Both return whether a transport header may follow. */
static bool parse_ipv4(struct vb_frame *frame)
{
	union vb_flow_fields *fields = &frame->fields;
	struct iphdr ip;

	if (!has_bytes(frame, frame->network, sizeof(ip)))
		return false;
	memcpy(&ip, frame->bytes + frame->network, sizeof(ip));

	uint32_t size = ip.ihl * 4U;

	if (ip.version != 4 || size < sizeof(ip) || !has_bytes(frame, frame->network, size))
		return false;
	fields->layers |= VB_LAYER_IPV4;
	memcpy(fields->source, &ip.saddr, sizeof(ip.saddr));
	memcpy(fields->destination, &ip.daddr, sizeof(ip.daddr));
	fields->protocol = ip.protocol;
	fields->traffic_class = ip.tos;
	frame->transport = frame->network + size;
	return !(be16toh(ip.frag_off) & (IP_MF | IP_OFFMASK));
}

static bool parse_ipv6(struct vb_frame *frame)
{
	union vb_flow_fields *fields = &frame->fields;
	struct ip6_hdr ip;

	if (!has_bytes(frame, frame->network, sizeof(ip)))
		return false;
	memcpy(&ip, frame->bytes + frame->network, sizeof(ip));

	uint32_t first_word = be32toh(ip.ip6_flow);

	if (first_word >> 28 != 6)
		return false;
	fields->layers |= VB_LAYER_IPV6;
	memcpy(fields->source, &ip.ip6_src, sizeof(ip.ip6_src));
	memcpy(fields->destination, &ip.ip6_dst, sizeof(ip.ip6_dst));
	fields->flow_label = htobe32(first_word & FLOW_LABEL_MASK);
	fields->traffic_class = (uint8_t)(first_word >> 20);
	fields->protocol = ip.ip6_nxt;
	frame->transport = frame->network + sizeof(ip);
	/* Not past a routing header, which changes the address that checksums cover. */
	while ((fields->protocol == IPPROTO_HOPOPTS || fields->protocol == IPPROTO_DSTOPTS) &&
	       has_bytes(frame, frame->transport, EXTENSION_UNIT)) {
		const uint8_t *extension = frame->bytes + frame->transport;

		fields->protocol = extension[0];
		frame->transport += (extension[1] + 1U) * EXTENSION_UNIT;
	}
	return true;
}

/* 0 if there is none that we know. */
static uint32_t transport_header_size(const struct vb_frame *frame)
{
	if (frame->fields.protocol == IPPROTO_UDP)
		return sizeof(struct udphdr);
	if (frame->fields.protocol != IPPROTO_TCP ||
	    !has_bytes(frame, frame->transport, sizeof(struct tcphdr)))
		return 0;

	uint32_t size = (frame->bytes[frame->transport + TCP_DATA_OFFSET_AT] >> 4) * 4U;

	return size < sizeof(struct tcphdr) ? 0 : size;
}

static void parse_transport(struct vb_frame *frame)
{
	union vb_flow_fields *fields = &frame->fields;
	uint32_t size = transport_header_size(frame);

	if (!size || !has_bytes(frame, frame->transport, size))
		return;

	const uint8_t *ports = frame->bytes + frame->transport;

	fields->layers |= fields->protocol == IPPROTO_TCP ? VB_LAYER_TCP : VB_LAYER_UDP;
	memcpy(&fields->source_port, ports, sizeof(__be16));
	memcpy(&fields->destination_port, ports + sizeof(__be16), sizeof(__be16));
	frame->payload = frame->transport + size;
}

void vb_frame_parse(struct vb_frame *frame)
{
	memset(&frame->fields, 0, sizeof(frame->fields));
	parse_ethernet(frame);

	uint16_t type = be16toh(frame->fields.ethernet.ether_type);

	if ((type == ETHERTYPE_IP && parse_ipv4(frame)) ||
	    (type == ETHERTYPE_IPV6 && parse_ipv6(frame)))
		parse_transport(frame);
}

static bool is_ipv4(const struct vb_frame *frame)
{
	return frame->fields.layers & VB_LAYER_IPV4;
}

static uint32_t ip_length_at(const struct vb_frame *frame)
{
	return frame->network + (is_ipv4(frame) ? offsetof(struct iphdr, tot_len)
						: offsetof(struct ip6_hdr, ip6_plen));
}

/* Where the bytes that the IP length counts begin. */
static uint32_t ip_length_origin(const struct vb_frame *frame)
{
	return frame->network + (is_ipv4(frame) ? 0 : sizeof(struct ip6_hdr));
}

void vb_frame_set_ip_length(struct vb_frame *frame)
{
	vb_store_be16(frame->bytes + ip_length_at(frame), frame->length - ip_length_origin(frame));
}

/*
 * The TCP or UDP header and data, without padding. 0 if there is none, or the IP length is wrong.
 */
static uint32_t transport_length(const struct vb_frame *frame)
{
	if (!(frame->fields.layers & VB_LAYERS_TRANSPORT))
		return 0;

	uint32_t end = ip_length_origin(frame) + vb_load_be16(frame->bytes + ip_length_at(frame));

	return end >= frame->payload && end <= frame->length ? end - frame->transport : 0;
}

static uint32_t transport_checksum_at(const struct vb_frame *frame)
{
	return frame->transport + (frame->fields.layers & VB_LAYER_TCP
					   ? offsetof(struct tcphdr, check)
					   : offsetof(struct udphdr, check));
}

static uint16_t ipv4_checksum(const struct vb_frame *frame)
{
	return vb_checksum(frame->bytes + frame->network, frame->transport - frame->network);
}

static uint16_t transport_checksum(const struct vb_frame *frame, uint32_t length)
{
	const union vb_flow_fields *fields = &frame->fields;
	uint64_t sum = fields->protocol + length;

	/*
	 * The zeros after an IPv4 address add nothing, so one pseudo-header serves both versions.
	 */
	sum = vb_checksum_add(sum, fields->source, sizeof(fields->source));
	sum = vb_checksum_add(sum, fields->destination, sizeof(fields->destination));
	return vb_checksum_finish(vb_checksum_add(sum, frame->bytes + frame->transport, length));
}

void vb_frame_fill_checksums(struct vb_frame *frame)
{
	uint32_t length = transport_length(frame);

	if (is_ipv4(frame)) {
		uint8_t *field = frame->bytes + frame->network + offsetof(struct iphdr, check);

		vb_store_be16(field, 0);
		vb_store_be16(field, ipv4_checksum(frame));
	}
	if (length) {
		uint8_t *field = frame->bytes + transport_checksum_at(frame);

		vb_store_be16(field, 0);

		uint16_t checksum = transport_checksum(frame, length);

		/* To UDP, zero means that there is no checksum. */
		vb_store_be16(field, checksum || (frame->fields.layers & VB_LAYER_TCP) ? checksum
										       : 0xffff);
	}
}

bool vb_frame_checksums_ok(const struct vb_frame *frame)
{
	uint32_t length = transport_length(frame);

	if (!is_ipv4(frame) || !length || ipv4_checksum(frame))
		return false;
	if ((frame->fields.layers & VB_LAYER_UDP) &&
	    !vb_load_be16(frame->bytes + transport_checksum_at(frame)))
		return true;
	return !transport_checksum(frame, length);
}

void vb_frame_pad(struct vb_frame *frame)
{
	if (frame->length < VB_SHORTEST_FRAME) {
		memset(frame->bytes + frame->length, 0, VB_SHORTEST_FRAME - frame->length);
		frame->length = VB_SHORTEST_FRAME;
	}
}
