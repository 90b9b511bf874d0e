#include "ethernet/segment.h"

const uint8_t unicast_mac[6] = { 2, 0, 0, 0, 0, 7 };

static struct ibv_qp *create_raw_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *init)
{
	struct ibv_qp_init_attr_ex extended = {
		.send_cq = init->send_cq,
		.recv_cq = init->recv_cq,
		.srq = init->srq,
		.cap = init->cap,
		.qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_MAX_TSO_HEADER |
			     IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = pd,
		.max_tso_header = TSO_HEADER_ROOM,
		.send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_TSO,
	};

	return ibv_create_qp_ex(pd->context, &extended);
}

struct endpoint *open_station(struct endpoint_options options)
{
	options.create_qp = create_raw_qp;
	options.depth = options.depth ? options.depth : SLOTS;
	options.size = options.size ? options.size : SLOTS * SLOT_SIZE;

	struct endpoint *station = endpoint_open(options);

	assert_int_equal(try_modify(station, IBV_QPS_INIT, IBV_QP_STATE | IBV_QP_PORT), 0);
	assert_int_equal(try_modify(station, IBV_QPS_RTR, IBV_QP_STATE), 0);
	assert_int_equal(try_modify(station, IBV_QPS_RTS, IBV_QP_STATE), 0);
	return station;
}

void post_slots(struct endpoint *station, unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		struct ibv_sge sge = buffer_sge(station, i * SLOT_SIZE, SLOT_SIZE);

		assert_int_equal(try_post_receive(station, i, &sge, 1), 0);
	}
}

const uint8_t *slot_of(const struct endpoint *station, struct ibv_wc wc)
{
	return station->buffer + wc.wr_id * SLOT_SIZE;
}

unsigned drain(struct ibv_cq *cq)
{
	unsigned count = 0;

	for (struct ibv_wc wc; ibv_poll_cq(cq, 1, &wc) == 1; count++)
		assert_int_equal(wc.status, IBV_WC_SUCCESS);
	return count;
}

static uint8_t *put(uint8_t *at, uint32_t value, unsigned size)
{
	while (size--)
		*at++ = (uint8_t)(value >> 8 * size);
	return at;
}

static uint8_t *put_bytes(uint8_t *at, const uint8_t *bytes, size_t size)
{
	memcpy(at, bytes, size);
	return at + size;
}

static uint32_t transport_size(const struct packet *packet)
{
	return (packet->tcp ? 20 : 8) + packet->payload_size;
}

static uint8_t *put_ip(uint8_t *at, const struct packet *packet)
{
	size_t address_size = packet->ipv6 ? 16 : 4;
	uint8_t protocol = packet->tcp ? TCP : UDP;

	if (packet->ipv6) {
		at = put(at, 6U << 28 | packet->traffic_class << 20 | packet->flow_label, 4);
		at = put(at, transport_size(packet), 2);
		at = put(at, protocol << 8 | 64, 2);
	} else {
		at = put(at, 0x4500 | packet->traffic_class, 2);
		at = put(at, 20 + transport_size(packet), 2);
		at = put(at, packet->id, 2);
		at = put(at, packet->fragment ? 0x2000 : 0x4000, 2);
		at = put(at, 64 << 24 | protocol << 16, 4);
	}
	at = put_bytes(at, packet->source, address_size);
	return put_bytes(at, packet->destination, address_size);
}

uint32_t write_headers(uint8_t *frame, const struct packet *packet)
{
	uint8_t *at = put_bytes(frame, unicast_mac, 6);

	frame[0] |= packet->multicast;
	at = put_bytes(at, (const uint8_t[]){ 2, 0, 0, 0, 0, 1 }, 6);
	if (packet->vlan)
		at = put(at, 0x8100U << 16 | packet->vlan, 4);
	at = put(at, packet->ipv6 ? 0x86dd : 0x0800, 2);
	at = put_ip(at, packet);
	at = put(at, packet->source_port, 2);
	at = put(at, packet->destination_port, 2);
	if (packet->tcp) {
		at = put(at, packet->sequence, 4);
		at = put(at, 77, 4);
		at = put(at, 5 << 28 | packet->tcp_flags << 16 | 1000, 4);
	} else {
		at = put(at, transport_size(packet), 2);
	}
	return (uint32_t)(put(at, 0, packet->tcp ? 4 : 2) - frame);
}

static uint32_t sum_of(const uint8_t *bytes, size_t size)
{
	uint32_t sum = 0;

	for (size_t i = 0; i < size; i++)
		sum += i % 2 ? bytes[i] : bytes[i] << 8;
	return sum;
}

/* One's complement sums are arithmetic modulo 65535. */
static uint32_t complement(uint32_t sum)
{
	return (65535 - sum % 65535) % 65535;
}

void write_checksums(uint8_t *frame, const struct packet *packet)
{
	uint8_t *ip = frame + (packet->vlan ? 18 : 14);
	uint8_t *transport = ip + (packet->ipv6 ? 40 : 20);
	size_t addresses = packet->ipv6 ? 32 : 8;
	uint32_t size = transport_size(packet);
	uint32_t checksum = complement(sum_of(transport - addresses, addresses + size) + size +
				       (packet->tcp ? TCP : UDP));

	put(transport + (packet->tcp ? 16 : 6), checksum || packet->tcp ? checksum : 0xffff, 2);
	if (!packet->ipv6)
		put(ip + 10, complement(sum_of(ip, 20)), 2);
}

uint32_t write_frame(struct endpoint *station, const struct packet *packet)
{
	uint32_t headers = write_headers(station->buffer, packet);

	fill_pattern(station->buffer + headers, packet->payload_size, packet->payload_size);
	return headers + packet->payload_size;
}

void send_bytes(struct endpoint *station, uint32_t length, unsigned flags)
{
	struct request request = make_request(station, IBV_WR_SEND, length);

	request.wr.send_flags |= flags;
	post(station, request);
	assert_int_equal(expect_send(station, IBV_WC_SUCCESS).opcode, IBV_WC_SEND);
}

uint32_t send_packet(struct endpoint *station, struct packet packet)
{
	uint32_t length = write_frame(station, &packet);

	send_bytes(station, length, 0);
	return length;
}

struct ibv_flow *try_steer(struct ibv_qp *qp, struct rule rule)
{
	struct {
		struct ibv_flow_attr attr;
		uint8_t specs[sizeof(rule.specs)];
	} flow = { .attr = { .type = rule.type,
			     .priority = rule.priority,
			     .port = PORT,
			     .flags = rule.flags } };
	uint8_t *end = flow.specs;

	for (size_t i = 0; i < COUNT_OF(rule.specs) && rule.specs[i].hdr.type; i++) {
		end = put_bytes(end, (const uint8_t *)&rule.specs[i], rule.specs[i].hdr.size);
		flow.attr.num_of_specs++;
	}
	flow.attr.size = (uint16_t)(end - (uint8_t *)&flow);
	return ibv_create_flow(qp, &flow.attr);
}

static int dispose_flow(void *flow)
{
	return ibv_destroy_flow(flow);
}

struct ibv_flow *steer(struct ibv_qp *qp, struct rule rule)
{
	return defer(dispose_flow, try_steer(qp, rule));
}

struct endpoint *open_listener(struct rule rule)
{
	struct endpoint *station = STATION();

	post_slots(station, SLOTS);
	steer(station->qp, rule);
	return station;
}
