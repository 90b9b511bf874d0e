/* Raw packet QPs: states, plain frames and checksum offload. */
#include "ethernet/segment.h"

static const struct {
	const char *name;
	struct packet packet;
} kinds[] = {
	{ "udp4", { .payload_size = 101 } },
	{ "tcp4", { .tcp = true, .payload_size = 1000 } },
	{ "udp6", { .ipv6 = true, .payload_size = 64 } },
	{ "tcp6", { .ipv6 = true, .tcp = true, .payload_size = 333 } },
	{ "vlan", { .vlan = 5, .tcp = true, .payload_size = 7 } },
};

TEST(the_device_reports_what_it_does)
{
	struct ibv_device_attr_ex attr;

	assert_int_equal(ibv_query_device_ex(open_device(0), NULL, &attr), 0);
	assert_true(attr.orig_attr.device_cap_flags & IBV_DEVICE_MANAGED_FLOW_STEERING);
	assert_true(attr.orig_attr.device_cap_flags & IBV_DEVICE_RAW_IP_CSUM);
	assert_int_equal(attr.raw_packet_caps, IBV_RAW_PACKET_CAP_IP_CSUM);
	assert_int_equal(attr.tso_caps.supported_qpts, 1 << IBV_QPT_RAW_PACKET);
	assert_int_equal(attr.rss_caps.supported_qpts, 1 << IBV_QPT_RAW_PACKET);
	assert_int_equal(attr.rss_caps.rx_hash_function, IBV_RX_HASH_FUNC_TOEPLITZ);
}

TEST(the_port_is_the_only_attribute)
{
	struct endpoint *raw = ENDPOINT(.type = IBV_QPT_RAW_PACKET);
	int mask = IBV_QP_STATE | IBV_QP_PORT;

	assert_int_equal(try_modify(raw, IBV_QPS_INIT, IBV_QP_STATE), EINVAL);
	assert_int_equal(try_modify(raw, IBV_QPS_INIT, mask | IBV_QP_PKEY_INDEX), EINVAL);
	assert_int_equal(try_modify(raw, IBV_QPS_INIT, mask), 0);
	assert_int_equal(try_modify(raw, IBV_QPS_RTR, IBV_QP_STATE), 0);
	assert_int_equal(try_modify(raw, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_SQ_PSN), EINVAL);
	assert_int_equal(try_modify(raw, IBV_QPS_RTS, IBV_QP_STATE), 0);
	assert_int_equal(try_post(raw, make_request(raw, IBV_WR_SEND_WITH_IMM, 60)), EINVAL);
	assert_int_equal(try_post(raw, make_request(raw, IBV_WR_RDMA_WRITE, 60)), EINVAL);
}

TEST_EACH(a_frame_arrives_unchanged, kinds)
{
	struct endpoint *sender = STATION(), *receiver = LISTENER();
	uint32_t length = send_packet(sender, row->packet);
	struct ibv_wc wc = expect_receive(receiver, IBV_WC_SUCCESS);

	assert_int_equal(wc.opcode, IBV_WC_RECV);
	assert_int_equal(wc.byte_len, length);
	assert_int_equal(wc.qp_num, receiver->qp->qp_num);
	assert_int_equal(wc.wc_flags, 0);
	assert_memory_equal(slot_of(receiver, wc), sender->buffer, length);
	expect_no_event(receiver->context);
}

TEST_EACH(checksums_are_filled_in_on_request, kinds)
{
	struct endpoint *sender = STATION(), *receiver = LISTENER();
	struct packet packet = row->packet;

	fill_pattern(packet.source, sizeof(packet.source), 1);
	fill_pattern(packet.destination, sizeof(packet.destination), 2);

	uint32_t length = write_frame(sender, &packet);

	send_bytes(sender, length, IBV_SEND_IP_CSUM);

	struct ibv_wc wc = expect_receive(receiver, IBV_WC_SUCCESS);

	/* This would go wrong if the device had written to the sender's buffer. */
	write_checksums(sender->buffer, &packet);
	assert_memory_equal(slot_of(receiver, wc), sender->buffer, length);
	assert_int_equal(wc.wc_flags, packet.ipv6 ? 0 : IBV_WC_IP_CSUM_OK);
}

TEST(a_flipped_bit_clears_the_checksum_flag)
{
	struct endpoint *sender = STATION(), *receiver = LISTENER();
	struct packet packet = { .tcp = true, .payload_size = 20 };
	uint32_t length = write_frame(sender, &packet);

	write_checksums(sender->buffer, &packet);
	send_bytes(sender, length, 0);
	assert_int_equal(expect_receive(receiver, IBV_WC_SUCCESS).wc_flags, IBV_WC_IP_CSUM_OK);
	for (uint32_t i = 14; i < length; i++) {
		note_case("byte %u", i);
		sender->buffer[i] ^= 4;
		send_bytes(sender, length, 0);
		assert_int_equal(expect_receive(receiver, IBV_WC_SUCCESS).wc_flags, 0);
		sender->buffer[i] ^= 4;
	}
}

TEST(a_short_frame_is_padded_outside_its_checksum)
{
	struct endpoint *sender = STATION(), *receiver = LISTENER();
	uint32_t length = write_frame(sender, &(struct packet){ .payload_size = 1 });

	memset(receiver->buffer, 0xee, SLOT_SIZE);
	send_bytes(sender, length, IBV_SEND_IP_CSUM | IBV_SEND_INLINE);

	struct ibv_wc wc = expect_receive(receiver, IBV_WC_SUCCESS);

	assert_int_equal(wc.byte_len, 60);
	assert_int_equal(wc.wc_flags, IBV_WC_IP_CSUM_OK);
	expect_filled(receiver->buffer + length, 60 - length, 0);
}

TEST(mangled_headers_are_carried_all_the_same)
{
	struct endpoint *sender = STATION(), *receiver = STATION();

	STEER(receiver->qp);
	for (int round = 0; round < 3000; round++) {
		uint32_t whole = write_frame(sender, &kinds[random_below(COUNT_OF(kinds))].packet);
		uint32_t length = (uint32_t)random_between(14, whole < 100 ? whole : 100);

		note_case("round %d", round);
		for (size_t changes = random_below(4); changes--;)
			sender->buffer[random_between(12, 70)] = (uint8_t)random_size(255);
		post_slots(receiver, 1);
		send_bytes(sender, length, IBV_SEND_IP_CSUM);
		assert_int_equal(expect_receive(receiver, IBV_WC_SUCCESS).byte_len,
				 length < 60 ? 60 : length);
	}
}

static const struct {
	const char *name;
	uint32_t length;
	enum ibv_wc_status status;
} lengths[] = {
	{ "empty", 0, IBV_WC_LOC_LEN_ERR },    { "runt", 13, IBV_WC_LOC_LEN_ERR },
	{ "header", 14, IBV_WC_SUCCESS },      { "jumbo", 9216, IBV_WC_SUCCESS },
	{ "giant", 9217, IBV_WC_LOC_LEN_ERR },
};

TEST_EACH(a_frame_has_limits, lengths)
{
	struct endpoint *sender = STATION();

	post_op(sender, IBV_WR_SEND, row->length);
	expect_send(sender, row->status);
	expect_state(sender, row->status ? IBV_QPS_SQE : IBV_QPS_RTS);
}

TEST(a_frame_that_finds_no_receive_is_lost)
{
	struct endpoint *sender = STATION(), *receiver = STATION();

	STEER(receiver->qp);
	send_packet(sender, kinds[0].packet);
	post_slots(receiver, 1);
	expect_no_completion(receiver->recv_cq);
}

TEST(a_short_buffer_fails_only_the_receiver)
{
	struct endpoint *sender = STATION(), *receiver = STATION();

	STEER(receiver->qp);
	post_receive(receiver, 64);
	post_receive(receiver, 64);
	send_packet(sender, kinds[0].packet);
	expect_receive(receiver, IBV_WC_LOC_LEN_ERR);
	expect_receive(receiver, IBV_WC_WR_FLUSH_ERR);
	expect_state(sender, IBV_QPS_RTS);
}

TEST(other_qps_offload_nothing)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();

	connect_pair(a, b);

	struct request request = make_request(a, IBV_WR_SEND, 60);

	request.wr.send_flags |= IBV_SEND_IP_CSUM;
	assert_int_equal(try_post(a, request), EINVAL);
	assert_int_equal(try_post(a, make_request(a, IBV_WR_TSO, 60)), EINVAL);
	expect_refusal(try_steer(a->qp, (struct rule){ 0 }), EINVAL);
}
