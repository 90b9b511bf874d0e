/* Encodes and decodes the InfiniBand transport headers of a packet. */
#include "link/roce/packet.h"

#include <string.h>

#include "base/bits.h"
#include "base/compiler.h"
#include "base/newer_verbs.h"
#include "transport/operation.h"

enum header {
	DETH = 1 << 0,
	XRCETH = 1 << 1,
	RETH = 1 << 2,
	ATOMIC_ETH = 1 << 3,
	AETH = 1 << 4,
	ATOMIC_ACK_ETH = 1 << 5,
	IMMEDIATE = 1 << 6,
	IETH = 1 << 7,
	FETH = 1 << 8,
	CNP_RESERVED = 1 << 9,
	PAYLOAD = 1 << 10,
};

enum {
	FIRST = 1,
	LAST = 2,
	ONLY = FIRST | LAST,
	MIDDLE = 0,
	SERVICE_SHIFT = 5,
	DEFAULT_PKEY = 0xffff,
	CNP_OPCODE = 0x81,
	CNP_RESERVED_BYTES = 16,
};

/* By the low five bits of the opcode. */
static const struct form {
	uint8_t kind;
	uint8_t place;
	uint16_t headers; /* 0 for an opcode that we do not have */
} forms[1 << SERVICE_SHIFT] = {
	[0x00] = { IBV_WR_SEND, FIRST, PAYLOAD },
	[0x01] = { IBV_WR_SEND, MIDDLE, PAYLOAD },
	[0x02] = { IBV_WR_SEND, LAST, PAYLOAD },
	[0x03] = { IBV_WR_SEND_WITH_IMM, LAST, IMMEDIATE | PAYLOAD },
	[0x04] = { IBV_WR_SEND, ONLY, PAYLOAD },
	[0x05] = { IBV_WR_SEND_WITH_IMM, ONLY, IMMEDIATE | PAYLOAD },
	[0x06] = { IBV_WR_RDMA_WRITE, FIRST, RETH | PAYLOAD },
	[0x07] = { IBV_WR_RDMA_WRITE, MIDDLE, PAYLOAD },
	[0x08] = { IBV_WR_RDMA_WRITE, LAST, PAYLOAD },
	[0x09] = { IBV_WR_RDMA_WRITE_WITH_IMM, LAST, IMMEDIATE | PAYLOAD },
	[0x0a] = { IBV_WR_RDMA_WRITE, ONLY, RETH | PAYLOAD },
	[0x0b] = { IBV_WR_RDMA_WRITE_WITH_IMM, ONLY, RETH | IMMEDIATE | PAYLOAD },
	[0x0c] = { IBV_WR_RDMA_READ, ONLY, RETH },
	[0x0d] = { VB_PACKET_READ_RESPONSE, FIRST, AETH | PAYLOAD },
	[0x0e] = { VB_PACKET_READ_RESPONSE, MIDDLE, PAYLOAD },
	[0x0f] = { VB_PACKET_READ_RESPONSE, LAST, AETH | PAYLOAD },
	[0x10] = { VB_PACKET_READ_RESPONSE, ONLY, AETH | PAYLOAD },
	[0x11] = { VB_PACKET_ACK, ONLY, AETH },
	[0x12] = { VB_PACKET_ATOMIC_ACK, ONLY, AETH | ATOMIC_ACK_ETH },
	[0x13] = { IBV_WR_ATOMIC_CMP_AND_SWP, ONLY, ATOMIC_ETH },
	[0x14] = { IBV_WR_ATOMIC_FETCH_AND_ADD, ONLY, ATOMIC_ETH },
	[0x16] = { IBV_WR_SEND_WITH_INV, LAST, IETH | PAYLOAD },
	[0x17] = { IBV_WR_SEND_WITH_INV, ONLY, IETH | PAYLOAD },
	[0x1c] = { VB_WR_FLUSH, ONLY, FETH | RETH },
	[0x1d] = { IBV_WR_ATOMIC_WRITE, ONLY, RETH | PAYLOAD },
};

/* By the high three bits. */
static const enum ibv_qp_type services[8] = {
	[0] = IBV_QPT_RC, [1] = IBV_QPT_UC, [3] = IBV_QPT_UD, [5] = IBV_QPT_XRC_SEND
};

enum {
	BTH_OPCODE = VB_BYTES(0, 1),
	BTH_SOLICITED = VB_BITS(1, 0, 1),
	BTH_MIGRATED = VB_BITS(1, 1, 1),
	BTH_PADDING = VB_BITS(1, 2, 2),
	BTH_VERSION = VB_BITS(1, 4, 4),
	BTH_PKEY = VB_BYTES(2, 2),
	BTH_PKEY_NUMBER = VB_BITS(2, 1, 15),
	BTH_BECN = VB_BITS(4, 1, 1),
	BTH_QPN = VB_BYTES(5, 3),
	BTH_ACK_REQUEST = VB_BITS(8, 0, 1),
	BTH_PSN = VB_BYTES(9, 3),
};

static unsigned form_of(const struct vb_packet *packet)
{
	unsigned place = (packet->first ? FIRST : 0) | (packet->last ? LAST : 0);
	unsigned code = 0;

	while (code < VB_COUNT(forms) - 1 && (forms[code].kind != packet->kind ||
					      forms[code].place != place || !forms[code].headers))
		code++;
	return code;
}

static unsigned headers_of(const struct vb_packet *packet, unsigned code)
{
	if (packet->kind == VB_PACKET_CNP)
		return CNP_RESERVED;
	if (packet->service == IBV_QPT_UD)
		return forms[code].headers | DETH;
	return forms[code].headers |
	       (packet->service == IBV_QPT_XRC_SEND && !vb_packet_is_response(packet) ? XRCETH : 0);
}

static size_t size_of(unsigned headers)
{
	static const uint8_t sizes[] = {
		8, 4, 16, 28, 4, 8, 4, 4, 4, CNP_RESERVED_BYTES
	}; /* in the order of enum header */
	size_t size = VB_BTH_SIZE;

	for (unsigned rest = headers & ~(unsigned)PAYLOAD; rest; rest &= rest - 1)
		size += sizes[__builtin_ctz(rest)];
	return size;
}

size_t vb_packet_size(const struct vb_packet *packet)
{
	return size_of(headers_of(packet, form_of(packet))) + vb_round_up(packet->length, 4) +
	       VB_ICRC_SIZE;
}

/* Reads or writes fields in turn, so that each header's layout is written once. */
struct walk {
	uint8_t *at;
	bool writing;
};

static void walk32(struct walk *walk, uint32_t *field)
{
	uint32_t word = htobe32(*field);

	memcpy(walk->writing ? (void *)walk->at : &word, walk->writing ? (void *)&word : walk->at,
	       sizeof(word));
	*field = be32toh(word);
	walk->at += sizeof(word);
}

static void walk64(struct walk *walk, uint64_t *field)
{
	uint32_t high = (uint32_t)(*field >> 32);
	uint32_t low = (uint32_t)*field;

	walk32(walk, &high);
	walk32(walk, &low);
	*field = (uint64_t)high << 32 | low;
}

static void walk_low_half(struct walk *walk, uint64_t *field)
{
	uint32_t low = (uint32_t)*field;

	walk32(walk, &low);
	*field = low;
}

static void walk_headers(struct walk *walk, struct vb_packet *packet, unsigned headers)
{
	bool adds = packet->kind == IBV_WR_ATOMIC_FETCH_AND_ADD;
	uint32_t word = (uint32_t)packet->syndrome << 24 | (packet->msn & 0xffffff);

	if (headers & DETH) {
		walk32(walk, &packet->qkey);
		walk32(walk, &packet->source_qpn);
	}
	if (headers & XRCETH)
		walk32(walk, &packet->srqn);
	/* transport/flush.h says where a FLUSH keeps its terms and its length. */
	if (headers & FETH)
		walk_low_half(walk, &packet->swap);
	if (headers & (RETH | ATOMIC_ETH)) {
		walk64(walk, &packet->address);
		walk32(walk, &packet->rkey);
	}
	if (headers & FETH)
		walk_low_half(walk, &packet->operand);
	else if (headers & RETH)
		walk32(walk, &packet->dma_length);
	if (headers & ATOMIC_ETH) {
		walk64(walk, adds ? &packet->operand : &packet->swap);
		walk64(walk, adds ? &packet->swap : &packet->operand);
	}
	if (headers & AETH) {
		walk32(walk, &word);
		packet->syndrome = (uint8_t)(word >> 24);
	}
	if (headers & ATOMIC_ACK_ETH)
		walk64(walk, &packet->original);
	if (headers & (IMMEDIATE | IETH)) {
		word = headers & IETH ? packet->immediate : be32toh(packet->immediate);
		walk32(walk, &word);
		packet->immediate = headers & IETH ? word : htobe32(word);
	}
}

static uint8_t *build_cnp(const struct vb_packet *packet, uint8_t *bytes)
{
	memset(bytes, 0, size_of(CNP_RESERVED));
	vb_bits_set(bytes, BTH_OPCODE, CNP_OPCODE);
	vb_bits_set(bytes, BTH_PKEY, DEFAULT_PKEY);
	vb_bits_set(bytes, BTH_BECN, 1);
	vb_bits_set(bytes, BTH_QPN, packet->qpn);
	return bytes + size_of(CNP_RESERVED);
}

uint8_t *vb_packet_build(const struct vb_packet *packet, uint8_t *bytes)
{
	if (vb_unlikely(packet->kind == VB_PACKET_CNP))
		return build_cnp(packet, bytes);

	struct walk walk = { bytes + VB_BTH_SIZE, true };
	struct vb_packet fields = *packet;
	unsigned code = form_of(packet);
	unsigned padding = -packet->length % 4;
	unsigned service = 0;

	while (service < VB_COUNT(services) - 1 && services[service] != packet->service)
		service++;
	memset(bytes, 0, VB_BTH_SIZE);
	vb_bits_set(bytes, BTH_OPCODE, service << SERVICE_SHIFT | code);
	vb_bits_set(bytes, BTH_SOLICITED, packet->solicited);
	vb_bits_set(bytes, BTH_MIGRATED, 1);
	vb_bits_set(bytes, BTH_PADDING, padding);
	vb_bits_set(bytes, BTH_PKEY, DEFAULT_PKEY);
	vb_bits_set(bytes, BTH_QPN, packet->qpn);
	vb_bits_set(bytes, BTH_ACK_REQUEST, packet->ack_request);
	vb_bits_set(bytes, BTH_PSN, packet->psn);
	walk_headers(&walk, &fields, headers_of(packet, code));
	memset(walk.at + packet->length, 0, padding);
	return walk.at;
}

static bool exists(const struct vb_packet *packet, const struct form *form)
{
	if (packet->kind == VB_PACKET_CNP)
		return true;
	if (!form->headers || !packet->service)
		return false;
	if (vb_packet_is_response(packet))
		return vb_is_reliable(packet->service);
	return vb_operation_allowed(packet->kind, packet->service) &&
	       (packet->service != IBV_QPT_UD || form->place == ONLY);
}

bool vb_packet_parse(struct vb_packet *packet, const uint8_t *bytes, size_t size)
{
	if (size < VB_BTH_SIZE + VB_ICRC_SIZE || size > VB_LARGEST_PACKET || size % 4)
		return false;

	unsigned code = bytes[0] % VB_COUNT(forms);
	size_t padding = vb_bits_get(bytes, BTH_PADDING);

	*packet = (struct vb_packet){
		.service = services[bytes[0] >> SERVICE_SHIFT],
		.kind = bytes[0] == CNP_OPCODE ? VB_PACKET_CNP : forms[code].kind,
		.first = forms[code].place & FIRST,
		.last = forms[code].place & LAST,
		.solicited = vb_bits_get(bytes, BTH_SOLICITED),
		.ack_request = vb_bits_get(bytes, BTH_ACK_REQUEST),
		.qpn = (uint32_t)vb_bits_get(bytes, BTH_QPN),
		.psn = (uint32_t)vb_bits_get(bytes, BTH_PSN),
	};

	unsigned headers = headers_of(packet, code);
	size_t overhead = size_of(headers) + padding + VB_ICRC_SIZE;
	struct walk walk = { (uint8_t *)bytes + VB_BTH_SIZE, false };

	if (!exists(packet, &forms[code]) || vb_bits_get(bytes, BTH_VERSION) ||
	    vb_bits_get(bytes, BTH_PKEY_NUMBER) != DEFAULT_PKEY / 2 || size < overhead ||
	    size - overhead > (headers & PAYLOAD ? VB_LARGEST_PAYLOAD : 0))
		return false;
	walk_headers(&walk, packet, headers);
	packet->source_qpn &= 0xffffff;
	packet->srqn &= 0xffffff;
	packet->payload = walk.at;
	packet->length = (uint32_t)(size - overhead);
	return true;
}
