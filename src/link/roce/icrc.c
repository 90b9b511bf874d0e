/* Computes the ICRC, and recovers from it the IPv4 id that a socket does not show. */
#include "link/roce/icrc.h"

#include <netinet/udp.h>

#include "transport/grh.h"

enum {
	ABSENT_LRH = 8,
	BTH_VARIANT_BYTE = 4
};

enum vb_network vb_route_to_grh(const struct vb_route *route, uint32_t udp_length,
				union vb_grh *grh)
{
	struct vb_path path = { .hop_limit = route->hop_limit,
				.traffic_class = route->traffic_class };

	memcpy(path.dgid, route->destination, sizeof(path.dgid));
	return vb_grh_build(grh, route->source, &path, udp_length);
}

size_t vb_envelope_build(const struct vb_envelope *envelope, size_t packet_size,
			 uint8_t headers[VB_LARGEST_IP_HEADERS])
{
	const struct vb_route *route = envelope->route;
	const struct udphdr udp = { .source = htobe16(envelope->source_port),
				    .dest = htobe16(VB_ROCE_PORT),
				    .len = htobe16((uint16_t)(sizeof(udp) + packet_size)) };
	union vb_grh grh;
	bool ipv4 = vb_route_to_grh(route, (uint32_t)(sizeof(udp) + packet_size), &grh) ==
		    VB_NETWORK_IPV4;
	size_t size = ipv4 ? sizeof(grh.ipv4) : sizeof(grh.ipv6);

	if (ipv4)
		vb_grh_set_ipv4_id(&grh, envelope->ip_id);
	memcpy(headers, (const uint8_t *)(&grh + 1) - size, size);
	memcpy(headers + size, &udp, sizeof(udp));
	return size + sizeof(udp);
}

/* Fields that routers change count as all ones. */
static uint32_t crc_of_envelope(const struct vb_envelope *envelope, size_t size)
{
	uint8_t start[ABSENT_LRH + VB_LARGEST_IP_HEADERS];
	uint8_t *ip = start + ABSENT_LRH;
	uint8_t *end = ip + vb_envelope_build(envelope, size, ip);

	memset(start, 0xff, ABSENT_LRH);
	if (vb_gid_is_ipv4(envelope->route->source)) {
		ip[offsetof(struct iphdr, tos)] = ip[offsetof(struct iphdr, ttl)] = 0xff;
		memset(ip + offsetof(struct iphdr, check), 0xff, 2);
	} else {
		ip[0] |= 0x0f;
		memset(ip + 1, 0xff, 3);
		ip[offsetof(struct ibv_grh, hop_limit)] = 0xff;
	}
	memset(end - 2, 0xff, 2);
	return vb_crc_add(0, start, (size_t)(end - start));
}

static uint32_t recall_crc_of_envelope(const struct vb_envelope *envelope, size_t size)
{
	struct vb_icrc_memo *memo = envelope->memo;
	uint64_t fields =
		(uint64_t)size << 32 | (uint32_t)envelope->source_port << 16 | envelope->ip_id;
	size_t index = (size + 5 * (size_t)envelope->ip_id) % VB_COUNT(memo->headers);

	if (!memo)
		return crc_of_envelope(envelope, size);
	if (memcmp(&memo->route, envelope->route, sizeof(memo->route)) != 0)
		*memo = (struct vb_icrc_memo){ .route = *envelope->route };
	if (memo->headers[index].fields != fields) {
		memo->headers[index].fields = fields;
		memo->headers[index].crc = crc_of_envelope(envelope, size);
	}
	return memo->headers[index].crc;
}

/* Up to the end of the BTH. */
static uint32_t begin(const struct vb_envelope *envelope, const uint8_t *packet, size_t size)
{
	uint8_t bth[VB_BTH_SIZE];

	memcpy(bth, packet, sizeof(bth));
	bth[BTH_VARIANT_BYTE] = 0xff;
	return vb_crc_add(recall_crc_of_envelope(envelope, size), bth, sizeof(bth));
}

static uint32_t compute(const struct vb_envelope *envelope, const uint8_t *packet, size_t size)
{
	return vb_crc_add(begin(envelope, packet, size), packet + VB_BTH_SIZE,
			  size - VB_BTH_SIZE - VB_ICRC_SIZE);
}

static void put(uint32_t crc, uint8_t *packet, size_t size)
{
	crc = htole32(crc);
	memcpy(packet + size - sizeof(crc), &crc, sizeof(crc));
}

void vb_icrc_seal(const struct vb_envelope *envelope, uint8_t *packet, size_t size)
{
	put(compute(envelope, packet, size), packet, size);
}

void vb_icrc_fill_and_seal(const struct vb_envelope *envelope, uint8_t *packet, size_t size,
			   const uint8_t *payload, size_t length)
{
	size_t padding = -length % 4;
	uint8_t *headers = packet + VB_BTH_SIZE;
	uint8_t *place = packet + size - VB_ICRC_SIZE - padding - length;
	uint32_t crc =
		vb_crc_add(begin(envelope, packet, size), headers, (size_t)(place - headers));

	crc = vb_crc_add_and_copy(crc, place, payload, length);
	put(vb_crc_add(crc, place + length, padding), packet, size);
}

static uint32_t multiply(uint32_t a, uint32_t b)
{
	uint32_t product = 0;

	for (; a; a <<= 1, b = vb_crc_times_x(b))
		product ^= -(a >> 31) & b;
	return product;
}

/*
 * x to the power of minus 32 times `words`, which undoes feeding that many zero words to the CRC.
 */
static uint32_t rewinder(size_t words)
{
	static uint32_t powers[(VB_LARGEST_IP_HEADERS + VB_LARGEST_PACKET) / 4] = { VB_CRC_ONE };
	static size_t known = 1;

	for (; known <= words; known++) {
		uint32_t power = powers[known - 1];

		for (int bit = 0; bit < 32; bit++)
			power = power & VB_CRC_ONE ? (power ^ VB_CRC_POLYNOMIAL) << 1 | 1
						   : power << 1;
		powers[known] = power;
	}
	return powers[words];
}

/* Only the holder of the receive lock calls it. */
bool vb_icrc_check(struct vb_envelope *envelope, const uint8_t *packet, size_t size)
{
	uint32_t stated;

	if (size < VB_BTH_SIZE + VB_ICRC_SIZE || size > VB_LARGEST_PACKET || size % 4)
		return false;
	memcpy(&stated, packet + size - sizeof(stated), sizeof(stated));

	uint32_t difference = le32toh(stated) ^ compute(envelope, packet, size);

	if (!difference || !vb_gid_is_ipv4(envelope->route->source))
		return !difference;

	/*
	 * A CRC is linear, so the difference says how the word with the id and flags would differ.
	 */
	size_t from_id = sizeof(struct iphdr) - offsetof(struct iphdr, id) + sizeof(struct udphdr) +
			 size - VB_ICRC_SIZE;
	uint32_t word = multiply(difference, rewinder(from_id / 4));

	if (word >> 16 && word >> 16 != IP_DF >> 8)
		return false;
	envelope->ip_id ^= __builtin_bswap16((uint16_t)word);
	return true;
}
