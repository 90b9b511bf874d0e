/* What each opcode does when nothing goes wrong. */
#include "verbs/pair.h"

#include <arpa/inet.h>

static const enum ibv_wc_opcode completes_as[] = {
	[IBV_WR_SEND] = IBV_WC_SEND,
	[IBV_WR_SEND_WITH_IMM] = IBV_WC_SEND,
	[IBV_WR_RDMA_WRITE] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_WRITE_WITH_IMM] = IBV_WC_RDMA_WRITE,
	[IBV_WR_RDMA_READ] = IBV_WC_RDMA_READ,
	[IBV_WR_ATOMIC_CMP_AND_SWP] = IBV_WC_COMP_SWAP,
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = IBV_WC_FETCH_ADD,
};

static uint64_t *word_of(const struct endpoint *endpoint)
{
	return (void *)endpoint->buffer;
}

static void check_receive(struct pair pair, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_wc wc = expect_receive(pair.b, IBV_WC_SUCCESS);
	unsigned flags = (opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM) |
			 (pair.b->qp->qp_type == IBV_QPT_UD ? IBV_WC_GRH : 0);

	assert_int_equal(wc.wr_id, pair.b->last_wr_id);
	assert_int_equal(wc.qp_num, pair.b->qp->qp_num);
	assert_int_equal(wc.opcode, is_send(opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc.byte_len, payload_offset(pair.b) + length);
	assert_int_equal(wc.wc_flags & (IBV_WC_WITH_IMM | IBV_WC_WITH_INV), flags & ~IBV_WC_GRH);
	assert_int_equal(wc.wc_flags & flags, flags);
	if (flags & IBV_WC_WITH_IMM)
		assert_int_equal(ntohl(wc.imm_data), IMMEDIATE);
}

TEST_EACH(completions_describe_the_operation, operations)
{
	struct pair pair = PAIR(.type = row->type);

	for (uint32_t length = 8; length <= (is_atomic(row->opcode) ? 8 : 4096); length *= 8) {
		uint64_t wr_id = post(pair.a, prepare(pair, row->opcode, length));
		struct ibv_wc wc = expect_send(pair.a, IBV_WC_SUCCESS);

		assert_int_equal(wc.wr_id, wr_id);
		assert_int_equal(wc.qp_num, pair.a->qp->qp_num);
		assert_int_equal(wc.opcode, completes_as[row->opcode]);
		if (row->opcode == IBV_WR_RDMA_READ || is_atomic(row->opcode))
			assert_int_equal(wc.byte_len, length);
		if (consumes_receive(row->opcode))
			check_receive(pair, row->opcode, length);
	}
	expect_no_completion(pair.b->recv_cq);
}

TEST_EACH(exactly_the_message_is_copied, transfers)
{
	static const uint32_t lengths[] = { 0,	1,  7,	 8,   9,    31,	  32,	33,   63,
					    64, 65, 255, 256, 4095, 4096, 4097, 12289 };
	struct pair pair = PAIR(.type = row->type);
	bool reading = row->opcode == IBV_WR_RDMA_READ;
	uint8_t *from = reading ? pair.b->buffer : pair.a->buffer;
	uint8_t *to = reading ? pair.a->buffer : pair.b->buffer + payload_offset(pair.b);

	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		if (row->type == IBV_QPT_UD && lengths[i] > 4096)
			break;
		note_case("%u bytes", lengths[i]);
		fill_pattern(from, lengths[i], i);
		memset(to, 0xee, lengths[i] + 64);
		post(pair.a, prepare(pair, row->opcode, lengths[i]));
		finish(pair, row->opcode);
		expect_pattern(to, lengths[i], i);
		expect_filled(to + lengths[i], 64, 0xee);
	}
}

TEST_EACH(a_short_message_leaves_the_rest_of_the_receive_alone, sends)
{
	struct pair pair = PAIR(.type = row->type);

	memset(pair.b->buffer, 0xee, pair.b->size);
	post_receive(pair.b, 1000);
	post_op(pair.a, row->opcode, 5);
	check_receive(pair, row->opcode, 5);
	expect_filled(pair.b->buffer + payload_offset(pair.b) + 5, 995, 0xee);
}

TEST_EACH(inline_data_is_taken_at_once_and_needs_no_key, pushes)
{
	struct pair pair = PAIR(.type = row->type);
	struct request request = prepare(pair, row->opcode, 8);
	char first[] = "abc", second[] = "defgh";
	struct ibv_sge sges[] = { { (uintptr_t)first, 3, 0xbad }, { (uintptr_t)second, 5, 0xbad } };

	request.wr.send_flags |= IBV_SEND_INLINE;
	request.wr.sg_list = sges;
	request.wr.num_sge = 2;
	move_to(pair.a, IBV_QPS_SQD);
	post(pair.a, request);
	explicit_bzero(first, sizeof(first));
	explicit_bzero(second, sizeof(second));
	move_to(pair.a, IBV_QPS_RTS);
	finish(pair, row->opcode);
	assert_memory_equal(pair.b->buffer + payload_offset(pair.b), "abcdefgh", 8);
}

TEST(a_message_is_gathered_and_scattered_across_regions_in_list_order)
{
	struct pair pair = PAIR();
	char *extra = heap_memory(8);
	struct request request = make_request(pair.a, IBV_WR_SEND, 1);
	struct ibv_sge from[] = { buffer_sge(pair.a, 4, 4), buffer_sge(pair.a, 9, 0),
				  buffer_sge(pair.a, 0, 4) };
	struct ibv_sge to[] = {
		buffer_sge(pair.b, 100, 3),
		{ (uintptr_t)extra, 4, make_mr(pair.b->pd, extra, 8, FULL_ACCESS)->lkey },
		buffer_sge(pair.b, 0, 50),
	};

	memcpy(pair.a->buffer, "56781234", 9);
	request.wr.sg_list = from;
	request.wr.num_sge = COUNT_OF(from);
	assert_int_equal(try_post_receive(pair.b, 1, to, COUNT_OF(to)), 0);
	post(pair.a, request);
	assert_int_equal(expect_receive(pair.b, IBV_WC_SUCCESS).byte_len, 8);
	assert_string_equal((char *)pair.b->buffer + 100, "123");
	assert_string_equal(extra, "4567");
	assert_string_equal((char *)pair.b->buffer, "8");
}

TEST_EACH(a_write_with_immediate_does_not_touch_the_receive_buffer, connected_services)
{
	struct pair pair = PAIR(.type = row->type);

	memset(pair.a->buffer, 0xff, 64);
	post_receive_into(pair.b, buffer_sge(pair.b, 1000, 8));
	post_op(pair.a, IBV_WR_RDMA_WRITE_WITH_IMM, 64);
	check_receive(pair, IBV_WR_RDMA_WRITE_WITH_IMM, 64);
	expect_filled(pair.b->buffer + 1000, 8, 0);
}

static uint64_t run_atomic(struct endpoint *a, enum ibv_wr_opcode opcode, uint64_t compare_add,
			   uint64_t swap)
{
	struct request request = make_request(a, opcode, 8);

	request.wr.wr.atomic.compare_add = compare_add;
	request.wr.wr.atomic.swap = swap;
	post(a, request);
	expect_send(a, IBV_WC_SUCCESS);
	return *word_of(a);
}

TEST(fetch_and_add_returns_the_old_value_and_wraps)
{
	struct pair pair = PAIR();

	*word_of(pair.b) = UINT32_MAX;
	assert_int_equal(run_atomic(pair.a, IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 0), UINT32_MAX);
	assert_int_equal(run_atomic(pair.a, IBV_WR_ATOMIC_FETCH_AND_ADD, UINT64_MAX, 0),
			 0x100000001);
	assert_int_equal(*word_of(pair.b), 0x100000000);
	expect_filled(pair.b->buffer + 8, 8, 0);
}

TEST(compare_and_swap_swaps_only_on_a_match_of_all_64_bits)
{
	struct pair pair = PAIR();

	*word_of(pair.b) = 0x500000007;
	assert_int_equal(run_atomic(pair.a, IBV_WR_ATOMIC_CMP_AND_SWP, 7, 1), 0x500000007);
	assert_int_equal(run_atomic(pair.a, IBV_WR_ATOMIC_CMP_AND_SWP, 0x500000007, UINT64_MAX),
			 0x500000007);
	assert_int_equal(*word_of(pair.b), UINT64_MAX);
}

TEST_EACH(an_atomics_result_may_land_at_any_address, atomics)
{
	struct pair pair = PAIR();
	struct request request = make_request(pair.a, row->opcode, 8);

	fill_pattern(pair.b->buffer, 8, 1);
	request.sge.addr += 3;
	post(pair.a, request);
	expect_send(pair.a, IBV_WC_SUCCESS);
	expect_pattern(pair.a->buffer + 3, 8, 1);
}

TEST(a_fenced_send_carries_what_the_read_before_it_fetched)
{
	struct pair pair = PAIR();

	fill_pattern(pair.b->buffer, 5000, 1);
	post_receive_into(pair.b, buffer_sge(pair.b, 8000, 5000));
	post_op(pair.a, IBV_WR_RDMA_READ, 5000);

	struct request send = make_request(pair.a, IBV_WR_SEND, 5000);

	send.wr.send_flags |= IBV_SEND_FENCE;
	post(pair.a, send);
	expect_receive(pair.b, IBV_WC_SUCCESS);
	expect_pattern(pair.b->buffer + 8000, 5000, 1);
}

TEST(a_read_sees_the_write_before_it)
{
	struct endpoint *a = PAIR().a;

	fill_pattern(a->buffer, 5000, 1);
	post_op(a, IBV_WR_RDMA_WRITE, 5000);

	struct request read = make_request(a, IBV_WR_RDMA_READ, 5000);

	read.sge.addr += 8000;
	post(a, read);
	expect_send(a, IBV_WC_SUCCESS);
	expect_send(a, IBV_WC_SUCCESS);
	expect_pattern(a->buffer + 8000, 5000, 1);
}

TEST_EACH(a_qp_can_talk_to_itself, services)
{
	struct endpoint *a = ENDPOINT(.type = row->type);

	connect_to(a, endpoint_address(a));
	fill_pattern(a->buffer, 500, 1);
	post_receive_into(a, buffer_sge(a, 1000, 600));
	post_op(a, IBV_WR_SEND, 500);
	finish((struct pair){ a, a }, IBV_WR_SEND);
	expect_pattern(a->buffer + 1000 + payload_offset(a), 500, 1);
}

TEST_EACH(the_two_sides_stay_in_step_at_every_mtu, connected_services)
{
	struct pair pair = UNCONNECTED_PAIR(.type = row->type);

	for (enum ibv_mtu mtu = IBV_MTU_256; mtu <= IBV_MTU_4096; mtu++) {
		pair.a->attr.path_mtu = pair.b->attr.path_mtu = mtu;
		reconnect(pair);
		post(pair.a, prepare(pair, IBV_WR_SEND, 10000));
		finish(pair, IBV_WR_SEND);

		uint32_t packets = (10000 - 1) / (128U << mtu) + 1;
		uint32_t next = (pair.a->attr.sq_psn + packets) & 0xffffff;

		assert_int_equal(query_qp(pair.a->qp).sq_psn, next);
		assert_int_equal(query_qp(pair.b->qp).rq_psn, next);
	}
}
