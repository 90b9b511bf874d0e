/* TCP segmentation offload, by both post APIs. */
#include "ethernet/segment.h"

enum {
	ALL_FLAGS = TCP_ACK | TCP_PSH | TCP_FIN | TCP_CWR,
	HEADER = 54
};

struct tso {
	uint8_t header[TSO_HEADER_ROOM + 1];
	uint16_t header_size, mss;
	struct ibv_sge sges[3];
};

static int by_post_send(struct endpoint *sender, struct tso *tso)
{
	struct request request = make_request(sender, IBV_WR_TSO, 0);

	request.wr.sg_list = tso->sges;
	request.wr.num_sge = COUNT_OF(tso->sges);
	request.wr.tso.hdr = tso->header;
	request.wr.tso.hdr_sz = tso->header_size;
	request.wr.tso.mss = tso->mss;
	return try_post(sender, request);
}

static int by_builder(struct endpoint *sender, struct tso *tso)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(sender->qp);
	uint8_t header[sizeof(tso->header)];

	memcpy(header, tso->header, sizeof(header));
	ibv_wr_start(qp);
	qp->wr_flags = IBV_SEND_SIGNALED | IBV_SEND_IP_CSUM;
	ibv_wr_send_tso(qp, header, tso->header_size, tso->mss);
	/* The builder has taken its copy. */
	explicit_bzero(header, sizeof(header));
	ibv_wr_set_sge_list(qp, COUNT_OF(tso->sges), tso->sges);
	return ibv_wr_complete(qp);
}

static const struct {
	const char *name;
	int (*post)(struct endpoint *sender, struct tso *tso);
} apis[] = { { "post_send", by_post_send }, { "builder", by_builder } };

/* The payload is the start of the sender's buffer, in three pieces. */
static struct tso make_tso(struct endpoint *sender, struct packet packet, uint16_t mss)
{
	uint32_t size = packet.payload_size;
	uint32_t first = (uint32_t)random_size(size),
		 second = (uint32_t)random_between(first, size);
	struct tso tso = { .mss = mss,
			   .sges = { buffer_sge(sender, 0, first),
				     buffer_sge(sender, first, second - first),
				     buffer_sge(sender, second, size - second) } };

	/* The length in the header does not matter. */
	packet.payload_size = (uint32_t)random_below(3000);
	tso.header_size = (uint16_t)write_headers(tso.header, &packet);
	return tso;
}

static void expect_frame(struct endpoint *receiver, const struct packet *packet,
			 const uint8_t *payload)
{
	struct ibv_wc wc = expect_receive(receiver, IBV_WC_SUCCESS);
	uint8_t frame[SLOT_SIZE] = { 0 };
	uint32_t length = write_headers(frame, packet);

	memcpy(frame + length, payload, packet->payload_size);
	write_checksums(frame, packet);
	length += packet->payload_size;
	assert_int_equal(wc.byte_len, length < 60 ? 60 : length);
	assert_memory_equal(slot_of(receiver, wc), frame, wc.byte_len);
}

static uint32_t segments_in(uint32_t size, uint32_t mss)
{
	return size ? (size + mss - 1) / mss : 1;
}

static void expect_segments(struct endpoint *receiver, struct packet whole, uint32_t mss,
			    const uint8_t *payload)
{
	uint32_t count = segments_in(whole.payload_size, mss);

	for (uint32_t i = 0; i < count; i++) {
		struct packet segment = whole;
		bool last = i == count - 1;

		segment.id += i;
		segment.sequence += i * mss;
		segment.payload_size = last ? whole.payload_size - i * mss : mss;
		segment.tcp_flags &= TCP_ACK | (i ? 0 : TCP_CWR) | (last ? TCP_PSH | TCP_FIN : 0);
		expect_frame(receiver, &segment, payload + i * mss);
	}
	assert_int_equal(drain(receiver->recv_cq), 0);
}

TEST_EACH(segments_are_what_a_tcp_stack_would_send, apis)
{
	struct endpoint *sender = STATION(), *receiver = STATION();

	STEER(receiver->qp);
	fill_pattern(sender->buffer, sender->size, 1);
	for (int round = 0; round < 300; round++) {
		uint16_t mss = (uint16_t)(1 + random_size(1900));
		size_t size = round % 4 ? random_size(mss * SLOTS) : mss * random_below(SLOTS);
		struct packet packet = { .tcp = true,
					 .ipv6 = random_below(2),
					 .vlan = (uint16_t)random_below(2),
					 .id = (uint16_t)(UINT16_MAX - random_size(UINT16_MAX)),
					 .sequence = UINT32_MAX - (uint32_t)random_size(1 << 30),
					 .tcp_flags = random_next() & ALL_FLAGS,
					 .payload_size = (uint32_t)size };

		note_case("round %d: %zu bytes, MSS %u", round, size, mss);
		fill_pattern(packet.source, sizeof(packet.source), random_next());

		struct tso tso = make_tso(sender, packet, mss);

		post_slots(receiver, segments_in(packet.payload_size, mss));
		assert_int_equal(row->post(sender, &tso), 0);
		assert_int_equal(expect_send(sender, IBV_WC_SUCCESS).opcode, IBV_WC_TSO);
		expect_segments(receiver, packet, mss, sender->buffer);
	}
}

TEST_EACH(bad_sizes_are_refused_at_once, apis)
{
	struct endpoint *sender = STATION();
	struct tso tso = make_tso(sender, (struct packet){ .tcp = true, .payload_size = 99 }, 0);

	assert_int_equal(row->post(sender, &tso), EINVAL);
	tso.mss = 10;
	tso.header_size = TSO_HEADER_ROOM + 1;
	assert_int_equal(row->post(sender, &tso), EINVAL);
	tso.header_size = 13;
	assert_int_equal(row->post(sender, &tso), EINVAL);
	expect_no_completion(sender->send_cq);
}

static const struct {
	const char *name;
	struct packet packet;
	uint16_t header_size, mss;
	enum ibv_wc_status status;
} failures[] = {
	{ "udp", { .payload_size = 99 }, 42, 10, IBV_WC_LOC_QP_OP_ERR },
	{ "cut_header", { .tcp = true }, HEADER - 1, 10, IBV_WC_LOC_QP_OP_ERR },
	{ "long_header", { .tcp = true }, HEADER + 1, 10, IBV_WC_LOC_QP_OP_ERR },
	{ "giant_segment",
	  { .tcp = true, .payload_size = 20000 },
	  HEADER,
	  9200,
	  IBV_WC_LOC_LEN_ERR },
};

TEST_EACH(a_bad_request_sends_nothing, failures)
{
	struct endpoint *sender = STATION(), *receiver = LISTENER();
	struct tso tso = make_tso(sender, row->packet, row->mss);

	tso.header_size = row->header_size;
	assert_int_equal(by_post_send(sender, &tso), 0);
	expect_send(sender, row->status);
	assert_int_equal(drain(receiver->recv_cq), 0);
}

TEST(the_advertised_size_is_the_limit)
{
	struct ibv_device_attr_ex attr;

	assert_int_equal(ibv_query_device_ex(open_device(0), NULL, &attr), 0);

	uint32_t limit = attr.tso_caps.max_tso;
	struct endpoint *sender = STATION(.size = 2 * limit);
	struct endpoint *receiver = STATION(.depth = 256, .size = 256 * SLOT_SIZE);
	struct packet packet = { .tcp = true, .payload_size = limit };
	struct tso tso = make_tso(sender, packet, 1460);

	STEER(receiver->qp);
	post_slots(receiver, 256);
	fill_pattern(sender->buffer, limit, 2);
	assert_int_equal(by_builder(sender, &tso), 0);
	expect_send(sender, IBV_WC_SUCCESS);
	expect_segments(receiver, packet, 1460, sender->buffer);
	tso.sges[2].length++;
	assert_int_equal(by_builder(sender, &tso), 0);
	expect_send(sender, IBV_WC_LOC_LEN_ERR);
}

enum {
	SENDERS = 3,
	BURSTS = 8,
	BURST = 100,
	SMALL_MSS = 200,
	FRAMES = SENDERS * BURSTS * BURST,
	SEQUENCE_AT = 38,
	PORT_AT = 35,
};

static void send_bursts(struct peer *parent, const void *argument)
{
	struct endpoint *sender = STATION();
	struct packet packet = { .tcp = true, .payload_size = BURST * SMALL_MSS };

	(void)argument;
	packet.source_port = (uint16_t)peer_hear(parent);
	for (int i = 0; i < BURSTS; i++, packet.sequence += packet.payload_size) {
		struct tso tso = make_tso(sender, packet, SMALL_MSS);

		assert_int_equal(by_builder(sender, &tso), 0);
	}
	for (int i = 0; i < BURSTS; i++)
		expect_send(sender, IBV_WC_SUCCESS);
}

static void expect_streams(struct endpoint *receiver)
{
	uint32_t next[SENDERS] = { 0 }, sequence;

	for (int i = 0; i < FRAMES; i++) {
		const uint8_t *frame = slot_of(receiver, expect_receive(receiver, IBV_WC_SUCCESS));

		REQUIRE(frame[PORT_AT] < SENDERS);
		memcpy(&sequence, frame + SEQUENCE_AT, sizeof(sequence));
		assert_int_equal(be32toh(sequence), next[frame[PORT_AT]]);
		next[frame[PORT_AT]] += SMALL_MSS;
	}
}

/* The senders meet at the receivers' locks, and have to resume in mid-request. */
TEST(racing_senders_neither_lose_nor_repeat_a_segment)
{
	struct peer *senders[SENDERS];
	struct endpoint *receivers[2];

	for (int i = 0; i < SENDERS; i++)
		senders[i] = peer_start(send_bursts, NULL);
	for (size_t i = 0; i < COUNT_OF(receivers); i++) {
		receivers[i] = STATION(.depth = FRAMES + 1, .size = (FRAMES + 1) * SLOT_SIZE);
		STEER(receivers[i]->qp);
		post_slots(receivers[i], FRAMES + 1);
	}
	for (int i = 0; i < SENDERS; i++)
		peer_tell(senders[i], i);
	for (int i = 0; i < SENDERS; i++)
		peer_join(senders[i]);
	for (size_t i = 0; i < COUNT_OF(receivers); i++) {
		expect_streams(receivers[i]);
		assert_int_equal(drain(receivers[i]->recv_cq), 0);
	}
}
