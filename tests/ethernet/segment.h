/* Raw packet QPs, the frames that they send, and rules to catch those. */
#pragma once

#include "support/harness.h"

enum {
	SLOT_SIZE = 2048,
	SLOTS = 64,
	TSO_HEADER_ROOM = 128,
	TCP = 6,
	UDP = 17,
	TCP_FIN = 0x01,
	TCP_PSH = 0x08,
	TCP_ACK = 0x10,
	TCP_CWR = 0x80,
};

/* An endpoint in RTS that can post SEND and TSO by both APIs, with no receive posted. */
#define STATION(...) open_station((struct endpoint_options){ __VA_ARGS__ })
struct endpoint *open_station(struct endpoint_options options);

/* Posts a receive for each of the first slots of the buffer. Its wr_id is the slot's index. */
void post_slots(struct endpoint *station, unsigned count);
const uint8_t *slot_of(const struct endpoint *station, struct ibv_wc wc);

/* Polls what has arrived, and says how many frames that was. */
unsigned drain(struct ibv_cq *cq);

/* Unless it says otherwise: UDP over IPv4, with a unicast MAC, no VLAN and zero checksums. */
struct packet {
	bool multicast, ipv6, tcp, fragment;
	uint16_t vlan;
	uint8_t source[16], destination[16];
	uint8_t traffic_class;
	uint32_t flow_label;
	uint16_t source_port, destination_port;
	uint16_t id;
	uint32_t sequence;
	uint8_t tcp_flags;
	uint32_t payload_size;
};

extern const uint8_t unicast_mac[6];

/* Returns their size. */
uint32_t write_headers(uint8_t *frame, const struct packet *packet);

/* Sets the checksums in a frame that has the packet's headers and payload. */
void write_checksums(uint8_t *frame, const struct packet *packet);

/* Writes the frame at the start of the station's buffer, and returns its length. */
uint32_t write_frame(struct endpoint *station, const struct packet *packet);
void send_bytes(struct endpoint *station, uint32_t length, unsigned flags);
uint32_t send_packet(struct endpoint *station, struct packet packet);

/* Specifications, at most three, end at one whose type is 0. */
struct rule {
	enum ibv_flow_attr_type type;
	uint16_t priority;
	uint32_t flags;
	struct ibv_flow_spec specs[3];
};

#define SPEC(member, kind, ...)                                              \
	{                                                                    \
		.member = {                                                  \
			.type = IBV_FLOW_SPEC_##kind,                        \
			.size = sizeof(((struct ibv_flow_spec *)0)->member), \
			__VA_ARGS__                                          \
		}                                                            \
	}

#define BE16(value) ((uint16_t)(__BYTE_ORDER == __BIG_ENDIAN ? (value) : __builtin_bswap16(value)))
#define BE32(value) ((uint32_t)(__BYTE_ORDER == __BIG_ENDIAN ? (value) : __builtin_bswap32(value)))

struct ibv_flow *try_steer(struct ibv_qp *qp, struct rule rule);
#define STEER(qp, ...) steer(qp, (struct rule){ __VA_ARGS__ })
struct ibv_flow *steer(struct ibv_qp *qp, struct rule rule);

/* A station with one rule and all its slots posted. */
#define LISTENER(...) open_listener((struct rule){ __VA_ARGS__ })
struct endpoint *open_listener(struct rule rule);
