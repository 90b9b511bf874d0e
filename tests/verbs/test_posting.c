/* What posting refuses at once, and when a queue's slots become free. */
#include "verbs/pair.h"

enum {
	MANY_SGES = 256
};

static struct request unsignaled(struct request request)
{
	request.wr.send_flags &= ~IBV_SEND_SIGNALED;
	return request;
}

static struct ibv_sge *many_sges(const struct endpoint *endpoint)
{
	struct ibv_sge *sges = heap_memory(MANY_SGES * sizeof(*sges));

	for (size_t i = 0; i < MANY_SGES; i++)
		sges[i] = buffer_sge(endpoint, i, 1);
	return sges;
}

static bool is_offered(enum ibv_qp_type type, enum ibv_wr_opcode opcode)
{
	for (size_t i = 0; i < COUNT_OF(operations); i++)
		if (operations[i].type == type && operations[i].opcode == opcode)
			return true;
	return false;
}

TEST_EACH(an_opcode_that_the_type_lacks_is_refused, services)
{
	struct pair pair = PAIR(.type = row->type);

	for (enum ibv_wr_opcode opcode = 0; opcode <= IBV_WR_ATOMIC_FETCH_AND_ADD; opcode++)
		if (!is_offered(row->type, opcode))
			assert_int_equal(try_post(pair.a, make_request(pair.a, opcode, 8)), EINVAL);
	assert_int_equal(try_post(pair.a, make_request(pair.a, 33, 8)), EINVAL);
	assert_int_equal(try_post(pair.a, make_request(pair.a, INT32_MAX, 8)), EINVAL);
	expect_delivery(pair.a, pair.b);
}

TEST_EACH(too_many_sges_are_refused, services)
{
	struct pair pair = PAIR(.type = row->type);
	struct request request = make_request(pair.a, IBV_WR_SEND, 1);

	request.wr.sg_list = many_sges(pair.a);
	request.wr.num_sge = (int)pair.a->cap.max_send_sge + 1;
	assert_int_equal(try_post(pair.a, request), EINVAL);
	request.wr.num_sge = -1;
	assert_int_equal(try_post(pair.a, request), EINVAL);
	assert_int_equal(
		try_post_receive(pair.b, 0, many_sges(pair.b), (int)pair.b->cap.max_recv_sge + 1),
		EINVAL);
	assert_int_equal(try_post_receive(pair.b, 0, many_sges(pair.b), -1), EINVAL);
	expect_delivery(pair.a, pair.b);
}

TEST_EACH(too_many_inline_bytes_are_refused, pushes)
{
	struct pair pair = PAIR(.type = row->type);
	uint32_t most = pair.a->cap.max_inline_data;
	struct request request = prepare(pair, row->opcode, most);
	struct ibv_sge sges[] = { buffer_sge(pair.a, 0, most), buffer_sge(pair.a, 0, 1) };

	request.wr.send_flags |= IBV_SEND_INLINE;
	request.wr.sg_list = sges;
	request.wr.num_sge = 2;
	assert_int_equal(try_post(pair.a, request), EINVAL);
	/* The sum wraps around in 32 bits. */
	sges[1].length = UINT32_MAX;
	assert_int_equal(try_post(pair.a, request), EINVAL);
	request.wr.num_sge = 1;
	post(pair.a, request);
	finish(pair, row->opcode);
}

TEST(a_send_list_is_posted_up_to_its_first_bad_request)
{
	struct pair pair = PAIR();
	struct ibv_send_wr list[3], *bad = NULL;

	for (size_t i = 0; i < COUNT_OF(list); i++) {
		list[i] = make_request(pair.a, IBV_WR_RDMA_WRITE, 0).wr;
		list[i].next = i + 1 < COUNT_OF(list) ? &list[i + 1] : NULL;
	}
	list[1].sg_list = many_sges(pair.a);
	list[1].num_sge = MANY_SGES;
	assert_int_equal(ibv_post_send(pair.a->qp, list, &bad), EINVAL);
	assert_ptr_equal(bad, &list[1]);
	assert_int_equal(expect_send(pair.a, IBV_WC_SUCCESS).wr_id, 1);
	expect_no_completion(pair.a->send_cq);
}

TEST(a_receive_list_is_posted_up_to_its_first_bad_request)
{
	struct endpoint *b = PAIR().b;
	struct ibv_recv_wr *bad = NULL;
	struct ibv_recv_wr list[] = {
		{ .wr_id = 1, .next = &list[1] },
		{ .wr_id = 2, .next = &list[2], .sg_list = many_sges(b), .num_sge = MANY_SGES },
		{ .wr_id = 3 },
	};

	assert_int_equal(ibv_post_recv(b->qp, list, &bad), EINVAL);
	assert_ptr_equal(bad, &list[1]);
	move_to(b, IBV_QPS_ERR);
	assert_int_equal(expect_receive(b, IBV_WC_WR_FLUSH_ERR).wr_id, 1);
	expect_no_completion(b->recv_cq);
}

TEST_EACH(unsignaled_requests_fill_the_queue_however_slowly_they_come, operations)
{
	struct pair pair = PAIR(.type = row->type, .depth = 4);

	for (uint32_t i = 0; i < pair.a->cap.max_send_wr; i++) {
		post(pair.a, unsignaled(prepare(pair, row->opcode, 8)));
		if (consumes_receive(row->opcode))
			expect_receive(pair.b, IBV_WC_SUCCESS);
	}
	expect_no_completion(pair.a->send_cq);
	assert_int_equal(try_post(pair.a, make_request(pair.a, row->opcode, 8)), ENOMEM);
}

TEST(a_list_longer_than_the_queue_stops_at_the_extra_request)
{
	struct endpoint *a = PAIR().a;
	uint32_t depth = a->cap.max_send_wr;
	struct ibv_send_wr *list = heap_memory((depth + 1) * sizeof(*list)), *bad = NULL;

	for (uint32_t i = 0; i <= depth; i++) {
		list[i] = make_request(a, IBV_WR_RDMA_WRITE, 0).wr;
		list[i].next = i < depth ? &list[i + 1] : NULL;
	}
	assert_int_equal(ibv_post_send(a->qp, list, &bad), ENOMEM);
	assert_ptr_equal(bad, &list[depth]);
	for (uint32_t i = 1; i <= depth; i++)
		assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, i);
}

TEST(polling_a_completion_frees_its_slot_and_those_before_it)
{
	struct endpoint *a = PAIR().a;

	for (uint32_t i = 1; i <= a->cap.max_send_wr; i++) {
		struct request request = make_request(a, IBV_WR_RDMA_WRITE, 8);

		post(a, i < 3 ? unsignaled(request) : request);
	}
	sleep_ms(QUIET_MS);
	assert_int_equal(try_post(a, make_request(a, IBV_WR_RDMA_WRITE, 8)), ENOMEM);
	assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, 3);
	for (int i = 0; i < 3; i++)
		post_op(a, IBV_WR_RDMA_WRITE, 8);
	assert_int_equal(try_post(a, make_request(a, IBV_WR_RDMA_WRITE, 8)), ENOMEM);
}

TEST_EACH(a_receive_slot_is_free_once_its_completion_is_polled, services)
{
	struct pair pair = PAIR(.type = row->type);

	expect_polling_to_free_a_receive(pair, pair.b->cap.max_recv_wr);
}

TEST(a_reset_frees_every_slot)
{
	struct pair pair = PAIR();

	for (int round = 0; round < 3; round++) {
		for (uint32_t i = 0; i < pair.a->cap.max_send_wr; i++)
			post_op(pair.a, IBV_WR_RDMA_WRITE, 8);
		for (uint32_t i = 0; i < pair.a->cap.max_recv_wr; i++)
			post_receive(pair.a, 8);
		/* Packets of the last round may still arrive, and must not count in the next. */
		pair.a->attr.sq_psn = (uint32_t)(round + 1) << 16;
		reconnect(pair);
	}
	expect_delivery(pair.a, pair.b);
}

TEST(a_qp_can_signal_every_request)
{
	struct endpoint *a = PAIR(.signal_all = true).a;

	post(a, unsignaled(make_request(a, IBV_WR_RDMA_WRITE, 8)));
	expect_send(a, IBV_WC_SUCCESS);
}

TEST(a_request_is_copied_when_it_is_posted)
{
	struct pair pair = PAIR();
	struct request request = make_request(pair.a, IBV_WR_SEND, 100);
	struct ibv_send_wr *bad;

	fill_pattern(pair.a->buffer, 100, 1);
	request.wr.wr_id = UINT64_MAX;
	request.wr.sg_list = &request.sge;
	assert_int_equal(ibv_post_send(pair.a->qp, &request.wr, &bad), 0);
	explicit_bzero(&request, sizeof(request));
	post_receive(pair.b, 100);
	assert_int_equal(expect_send(pair.a, IBV_WC_SUCCESS).wr_id, UINT64_MAX);
	expect_receive(pair.b, IBV_WC_SUCCESS);
	expect_pattern(pair.b->buffer, 100, 1);
}
