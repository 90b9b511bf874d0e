/* Limits are honest: each can be reached, and one more is refused. */
#include "verbs/pair.h"

static struct ibv_qp *try_create_qp(const struct endpoint *like, struct ibv_qp_cap cap)
{
	struct ibv_qp_init_attr init = { .send_cq = like->send_cq,
					 .recv_cq = like->recv_cq,
					 .cap = cap,
					 .qp_type = like->qp->qp_type };

	return ibv_create_qp(like->pd, &init);
}

/* No attribute gives this limit, so programs probe for it. */
static uint32_t most_inline_bytes(const struct endpoint *like)
{
	uint32_t works = 0, fails = 1 << 20;

	while (fails - works > 1) {
		uint32_t middle = (works + fails) / 2;
		struct ibv_qp *qp = try_create_qp(like, (struct ibv_qp_cap){ 1, 1, 1, 1, middle });

		*(qp ? &works : &fails) = middle;
		if (qp)
			assert_int_equal(ibv_destroy_qp(qp), 0);
	}
	return works;
}

TEST_EACH(a_qp_beyond_a_limit_is_refused, services)
{
	struct endpoint *like = ENDPOINT(.type = row->type);
	struct ibv_device_attr limits = device_limits(like->context);
	uint32_t depth = (uint32_t)limits.max_qp_wr + 1, sges = (uint32_t)limits.max_sge + 1;
	const struct ibv_qp_cap caps[] = {
		{ depth, 1, 1, 1, 0 },	    { 1, depth, 1, 1, 0 },
		{ 1, 1, sges, 1, 0 },	    { 1, 1, 1, sges, 0 },
		{ UINT32_MAX, 1, 1, 1, 0 }, { 1, UINT32_MAX, 1, 1, 0 },
		{ 1, 1, UINT32_MAX, 1, 0 }, { 1, 1, 1, UINT32_MAX, 0 },
		{ 1, 1, 1, 1, UINT32_MAX }, { 1, 1, 1, 1, most_inline_bytes(like) + 1 },
	};

	for (size_t i = 0; i < COUNT_OF(caps); i++) {
		note_case("capacities %zu", i);
		expect_refusal(try_create_qp(like, caps[i]), EINVAL);
	}
}

TEST_EACH(the_largest_inline_message_arrives, services)
{
	uint32_t length = most_inline_bytes(ENDPOINT(.type = row->type));
	struct pair pair = PAIR(.type = row->type, .inline_bytes = length);
	struct request request = prepare(pair, IBV_WR_SEND, length);

	assert_in_range(length, 64, 4096);
	fill_pattern(pair.a->buffer, length, 1);
	request.wr.send_flags |= IBV_SEND_INLINE;
	post(pair.a, request);
	finish(pair, IBV_WR_SEND);
	expect_pattern(pair.b->buffer + payload_offset(pair.b), length, 1);
}

TEST(the_deepest_queues_can_be_filled)
{
	uint32_t depth = (uint32_t)device_limits(open_device(0)).max_qp_wr;
	struct pair pair = PAIR(.depth = depth, .sges = 1);

	for (uint32_t i = 0; i < depth; i++)
		post(pair.a, prepare(pair, IBV_WR_SEND, 1));
	for (uint32_t i = 1; i <= depth; i++) {
		assert_int_equal(expect_send(pair.a, IBV_WC_SUCCESS).wr_id, i);
		assert_int_equal(expect_receive(pair.b, IBV_WC_SUCCESS).wr_id, i);
	}
}

static struct ibv_sge *one_byte_sges(const struct endpoint *endpoint, int count)
{
	struct ibv_sge *sges = heap_memory((size_t)count * sizeof(*sges));

	for (int i = 0; i < count; i++)
		sges[i] = buffer_sge(endpoint, (size_t)i, 1);
	return sges;
}

TEST(the_longest_sge_lists_work)
{
	struct ibv_device_attr limits = device_limits(open_device(0));
	struct pair pair = PAIR(.sges = (uint32_t)limits.max_sge);
	struct request send = make_request(pair.a, IBV_WR_SEND, 1);
	struct request read = make_request(pair.a, IBV_WR_RDMA_READ, 1);

	send.wr.sg_list = one_byte_sges(pair.a, send.wr.num_sge = limits.max_sge);
	fill_pattern(pair.a->buffer, (size_t)limits.max_sge, 1);
	assert_int_equal(
		try_post_receive(pair.b, 1, one_byte_sges(pair.b, limits.max_sge), limits.max_sge),
		0);
	post(pair.a, send);
	finish(pair, IBV_WR_SEND);
	expect_pattern(pair.b->buffer, (size_t)limits.max_sge, 1);

	read.wr.sg_list = one_byte_sges(pair.a, read.wr.num_sge = limits.max_sge_rd);
	fill_pattern(pair.b->buffer, (size_t)limits.max_sge_rd, 2);
	post(pair.a, read);
	finish(pair, IBV_WR_RDMA_READ);
	expect_pattern(pair.a->buffer, (size_t)limits.max_sge_rd, 2);
}

TEST(the_largest_cq_can_be_created_and_no_larger)
{
	struct ibv_context *context = open_device(0);
	int most = device_limits(context).max_cqe;

	assert_true(make_cq(context, most)->cqe >= most);
	expect_refusal(ibv_create_cq(context, most + 1, NULL, NULL, 0), EINVAL);
	assert_int_equal(ibv_resize_cq(make_cq(context, 1), most + 1), EINVAL);
}

TEST(the_largest_srq_can_be_created_and_no_larger)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_device_attr limits = device_limits(pd->context);
	uint32_t depth = (uint32_t)limits.max_srq_wr, sges = (uint32_t)limits.max_srq_sge;
	struct ibv_srq_init_attr deep = { .attr = { .max_wr = depth + 1, .max_sge = 1 } };
	struct ibv_srq_init_attr wide = { .attr = { .max_wr = 1, .max_sge = sges + 1 } };

	make_srq(pd, depth, 1);
	make_srq(pd, 1, sges);
	expect_refusal(ibv_create_srq(pd, &deep), EINVAL);
	expect_refusal(ibv_create_srq(pd, &wide), EINVAL);
}

TEST(the_most_outstanding_reads_work)
{
	struct ibv_device_attr limits = device_limits(open_device(0));
	struct pair pair = UNCONNECTED_PAIR(.depth = (uint32_t)limits.max_qp_init_rd_atom);

	pair.a->attr.max_rd_atomic = (uint8_t)limits.max_qp_init_rd_atom;
	pair.b->attr.max_dest_rd_atomic = (uint8_t)limits.max_qp_rd_atom;
	pair_connect(pair);
	for (int i = 0; i < limits.max_qp_init_rd_atom; i++)
		post_op(pair.a, IBV_WR_RDMA_READ, 8);
	for (int i = 0; i < limits.max_qp_init_rd_atom; i++)
		expect_send(pair.a, IBV_WC_SUCCESS);
}

TEST(a_message_beyond_the_ports_limit_is_a_length_error)
{
	enum {
		PIECES = 16
	};
	struct ibv_port_attr port;
	struct ibv_sge sges[PIECES];

	assert_int_equal(ibv_query_port(open_device(0), PORT, &port), 0);

	uint32_t piece = port.max_msg_sz / PIECES + 1;
	struct endpoint *a = ENDPOINT(.size = piece, .sges = PIECES);

	connect_pair(a, ENDPOINT());

	struct request request = make_request(a, IBV_WR_RDMA_WRITE, piece);

	for (size_t i = 0; i < PIECES; i++)
		sges[i] = request.sge;
	request.wr.sg_list = sges;
	request.wr.num_sge = PIECES;
	post(a, request);
	expect_send(a, IBV_WC_LOC_LEN_ERR);
}
