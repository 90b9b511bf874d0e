/* The ibv_wr_* functions. Windows and XRC have theirs in their own suites. */
#include "extended/extended.h"
#include "verbs/tables.h"

enum {
	LENGTH = 48,
};

static void build(struct ibv_qp_ex *qp, const struct endpoint *a, enum ibv_wr_opcode opcode)
{
	switch (opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		break;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, htonl(IMMEDIATE));
		break;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, a->remote.rkey, a->remote.buffer);
		break;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, a->remote.rkey, a->remote.buffer, htonl(IMMEDIATE));
		break;
	default:
		REQUIRE(opcode == IBV_WR_RDMA_READ);
		ibv_wr_rdma_read(qp, a->remote.rkey, a->remote.buffer);
	}
	if (a->qp->qp_type == IBV_QPT_UD)
		ibv_wr_set_ud_addr(qp, a->ah, a->remote.qpn, QKEY);
}

static void set_one_sge(struct ibv_qp_ex *qp, struct endpoint *a)
{
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buffer, LENGTH);
}

static void set_three_sges(struct ibv_qp_ex *qp, struct endpoint *a)
{
	struct ibv_sge sges[] = { buffer_sge(a, 0, 5), buffer_sge(a, 5, 0),
				  buffer_sge(a, 5, LENGTH - 5) };

	ibv_wr_set_sge_list(qp, COUNT_OF(sges), sges);
	memset(sges, 0xff, sizeof(sges));
}

/* The setter itself copies inline data, so the buffer is free at once. */
static void set_inline(struct ibv_qp_ex *qp, struct endpoint *a)
{
	ibv_wr_set_inline_data(qp, a->buffer, LENGTH);
	memset(a->buffer, 0, LENGTH);
}

static void set_inline_list(struct ibv_qp_ex *qp, struct endpoint *a)
{
	struct ibv_data_buf pieces[] = { { a->buffer, 7 },
					 { a->buffer, 0 },
					 { a->buffer + 7, LENGTH - 7 } };

	ibv_wr_set_inline_data_list(qp, COUNT_OF(pieces), pieces);
	memset(a->buffer, 0, LENGTH);
}

static void (*const setters[])(struct ibv_qp_ex *qp, struct endpoint *a) = {
	set_one_sge,
	set_three_sges,
	set_inline,
	set_inline_list,
};

static void expect_arrival(struct endpoint *b, enum ibv_wr_opcode opcode, uint32_t length)
{
	struct ibv_wc wc = expect_receive(b, IBV_WC_SUCCESS);

	assert_int_equal(wc.opcode, is_send(opcode) ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
	assert_int_equal(wc.byte_len, payload_offset(b) + length);
	assert_int_equal(!!(wc.wc_flags & IBV_WC_WITH_IMM), opcode != IBV_WR_SEND);
	if (opcode != IBV_WR_SEND)
		assert_int_equal(ntohl(wc.imm_data), IMMEDIATE);
}

/* Nothing orders an unreliable WRITE with its target, so this looks while the bytes may land. */
__attribute__((no_sanitize("thread"))) static bool has_arrived(const volatile uint8_t *target,
							       const uint8_t *expected)
{
	size_t same = 0;

	while (same < LENGTH && target[same] == expected[same])
		same++;
	return same == LENGTH;
}

TEST_EACH(each_builder_works_with_each_setter, pushes)
{
	struct endpoint *a = EXTENDED_ENDPOINT(.type = row->type), *b = partner_of(a);
	uint8_t expected[LENGTH];

	for (size_t i = 0; i < COUNT_OF(setters); i++) {
		note_case("setter %zu", i);
		fill_pattern(expected, LENGTH, i);
		memcpy(a->buffer, expected, LENGTH);
		if (consumes_receive(row->opcode))
			post_receive(b, LENGTH);

		struct ibv_qp_ex *qp = start_batch(a);

		build(qp, a, row->opcode);
		setters[i](qp, a);
		assert_int_equal(ibv_wr_complete(qp), 0);

		struct ibv_wc wc = expect_send(a, IBV_WC_SUCCESS);

		assert_int_equal(wc.wr_id, a->last_wr_id);
		assert_int_equal(wc.opcode, is_send(row->opcode) ? IBV_WC_SEND : IBV_WC_RDMA_WRITE);
		if (consumes_receive(row->opcode))
			expect_arrival(b, row->opcode, LENGTH);
		WAIT_UNTIL(has_arrived(b->buffer + payload_offset(b), expected));
	}
}

TEST_EACH(a_message_may_be_empty, sends)
{
	struct endpoint *a = EXTENDED_ENDPOINT(.type = row->type), *b = partner_of(a);

	for (int i = 0; i < 3; i++)
		post_receive(b, LENGTH);

	struct ibv_qp_ex *qp = start_batch(a);

	build(qp, a, row->opcode);
	ibv_wr_set_sge_list(qp, 0, NULL);
	build(qp, a, row->opcode);
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buffer, 0);
	build(qp, a, row->opcode);
	ibv_wr_set_inline_data(qp, a->buffer, 0);
	assert_int_equal(ibv_wr_complete(qp), 0);
	for (int i = 0; i < 3; i++)
		expect_arrival(b, row->opcode, 0);
}

TEST(inline_pieces_of_three_and_five_bytes_arrive_joined)
{
	struct endpoint *a = EXTENDED_ENDPOINT(), *b = partner_of(a);
	char first[] = "abc", second[] = "defgh";
	struct ibv_data_buf pieces[] = { { first, 3 }, { second, 5 } };

	post_receive(b, LENGTH);

	struct ibv_qp_ex *qp = start_batch(a);

	ibv_wr_send(qp);
	ibv_wr_set_inline_data_list(qp, 2, pieces);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_arrival(b, IBV_WR_SEND, 8);
	assert_string_equal((char *)b->buffer, "abcdefgh");
}

TEST(the_address_may_follow_the_data)
{
	struct endpoint *a = EXTENDED_ENDPOINT(.type = IBV_QPT_UD), *b = partner_of(a);

	fill_pattern(a->buffer, LENGTH, 1);
	post_receive(b, LENGTH);

	struct ibv_qp_ex *qp = start_batch(a);

	ibv_wr_send(qp);
	set_inline(qp, a);
	ibv_wr_set_ud_addr(qp, a->ah, a->remote.qpn, QKEY);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_arrival(b, IBV_WR_SEND, LENGTH);
	expect_pattern(b->buffer + GRH_BYTES, LENGTH, 1);
}

TEST(a_read_scatters)
{
	struct endpoint *a = EXTENDED_ENDPOINT(), *b = partner_of(a);
	struct ibv_sge sges[] = { buffer_sge(a, 100, 3), buffer_sge(a, 0, 5) };

	memcpy(b->buffer, "abcdefgh", 9);

	struct ibv_qp_ex *qp = start_batch(a);

	build(qp, a, IBV_WR_RDMA_READ);
	ibv_wr_set_sge_list(qp, 2, sges);
	assert_int_equal(ibv_wr_complete(qp), 0);

	struct ibv_wc wc = expect_send(a, IBV_WC_SUCCESS);

	assert_int_equal(wc.opcode, IBV_WC_RDMA_READ);
	assert_int_equal(wc.byte_len, 8);
	assert_string_equal((char *)a->buffer + 100, "abc");
	assert_string_equal((char *)a->buffer, "defgh");
}

TEST(atomics_take_their_operands)
{
	struct endpoint *a = EXTENDED_ENDPOINT(), *b = partner_of(a);
	uint64_t *results = (void *)a->buffer, *target = (void *)b->buffer;
	struct ibv_qp_ex *qp = start_batch(a);

	*target = 10;
	ibv_wr_atomic_fetch_add(qp, a->remote.rkey, a->remote.buffer, 5);
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)&results[0], 8);
	ibv_wr_atomic_cmp_swp(qp, a->remote.rkey, a->remote.buffer, 15, 77);
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)&results[1], 8);
	ibv_wr_atomic_cmp_swp(qp, a->remote.rkey, a->remote.buffer, 15, 99);
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)&results[2], 8);
	assert_int_equal(ibv_wr_complete(qp), 0);
	assert_int_equal(expect_send(a, IBV_WC_SUCCESS).opcode, IBV_WC_FETCH_ADD);
	assert_int_equal(expect_send(a, IBV_WC_SUCCESS).opcode, IBV_WC_COMP_SWAP);
	expect_send(a, IBV_WC_SUCCESS);
	assert_int_equal(results[0], 10);
	assert_int_equal(results[1], 15);
	assert_int_equal(results[2], 77);
	assert_int_equal(*target, 77);
}

static struct ibv_wc write_atomically(struct endpoint *a, uint64_t address, uint32_t rkey)
{
	struct ibv_qp_ex *qp = start_batch(a);
	uint8_t value[8];

	fill_pattern(value, sizeof(value), 1);
	ibv_wr_atomic_write(qp, rkey, address, value);
	assert_int_equal(ibv_wr_complete(qp), 0);
	return next_completion(a->send_cq);
}

TEST(an_atomic_write_stores_eight_bytes)
{
	struct endpoint *a = EXTENDED_ENDPOINT(), *b = partner_of(a);
	struct ibv_wc wc = write_atomically(a, a->remote.buffer + 8, a->remote.rkey);

	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(wc.opcode, IBV_WC_ATOMIC_WRITE);
	expect_filled(b->buffer, 8, 0);
	expect_pattern(b->buffer + 8, 8, 1);
	expect_filled(b->buffer + 16, 8, 0);
}

TEST(an_atomic_write_must_be_aligned_and_allowed)
{
	struct endpoint *a = EXTENDED_ENDPOINT(), *b = partner_of(a);
	struct ibv_mr *read_only = make_mr(b->pd, b->buffer, PAGE, IBV_ACCESS_REMOTE_READ);

	assert_int_equal(write_atomically(a, a->remote.buffer + 4, a->remote.rkey).status,
			 IBV_WC_REM_INV_REQ_ERR);
	connect_again(a, b);
	assert_int_equal(write_atomically(a, a->remote.buffer, read_only->rkey).status,
			 IBV_WC_REM_ACCESS_ERR);
	expect_filled(b->buffer, 16, 0);
}

static void add_write(struct ibv_qp_ex *qp, struct endpoint *a)
{
	build(qp, a, IBV_WR_RDMA_WRITE);
	set_one_sge(qp, a);
}

TEST(each_request_takes_the_id_and_flags_of_its_moment)
{
	struct endpoint *a = EXTENDED_ENDPOINT();

	partner_of(a);

	struct ibv_qp_ex *qp = start_batch(a);

	for (uint64_t id = 1; id <= 6; id++) {
		qp->wr_id = id;
		qp->wr_flags = id % 2 ? IBV_SEND_FENCE : IBV_SEND_SIGNALED;
		add_write(qp, a);
	}
	qp->wr_id = 0;
	qp->wr_flags = 0;
	assert_int_equal(ibv_wr_complete(qp), 0);
	for (uint64_t id = 2; id <= 6; id += 2)
		assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, id);
	expect_no_completion(a->send_cq);
}

TEST(signal_all_overrides_the_flags)
{
	struct endpoint *a = EXTENDED_ENDPOINT(.signal_all = true);

	partner_of(a);

	struct ibv_qp_ex *qp = start_batch(a);

	qp->wr_flags = 0;
	add_write(qp, a);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_send(a, IBV_WC_SUCCESS);
}

TEST(a_solicited_send_wakes_the_receiver)
{
	struct endpoint *a = EXTENDED_ENDPOINT(), *b = ENDPOINT(.channel = true);

	connect_pair(a, b);
	assert_int_equal(ibv_req_notify_cq(b->recv_cq, 1), 0);
	for (int solicited = 0; solicited <= 1; solicited++) {
		post_receive(b, LENGTH);

		struct ibv_qp_ex *qp = start_batch(a);

		qp->wr_flags = solicited ? IBV_SEND_SOLICITED : 0;
		ibv_wr_send(qp);
		set_one_sge(qp, a);
		assert_int_equal(ibv_wr_complete(qp), 0);
		expect_receive(b, IBV_WC_SUCCESS);
		assert_int_equal(
			readable_within(b->channel->fd, solicited ? PATIENCE_MS : QUIET_MS),
			solicited);
	}
}

TEST(nothing_runs_before_the_batch_is_complete)
{
	struct endpoint *a = EXTENDED_ENDPOINT(), *b = partner_of(a);
	struct ibv_qp_ex *qp = start_batch(a);

	fill_pattern(a->buffer, LENGTH, 1);
	add_write(qp, a);
	add_write(qp, a);
	expect_no_completion(a->send_cq);
	expect_filled(b->buffer, LENGTH, 0);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_send(a, IBV_WC_SUCCESS);
	expect_send(a, IBV_WC_SUCCESS);
	expect_pattern(b->buffer, LENGTH, 1);
}

TEST(an_empty_batch_succeeds)
{
	struct endpoint *a = EXTENDED_ENDPOINT(), *b = partner_of(a);

	assert_int_equal(ibv_wr_complete(start_batch(a)), 0);
	expect_delivery(a, b);
}

/* Nothing was sent, and every slot of the queue is free. */
static void expect_no_trace(struct endpoint *a, struct endpoint *b)
{
	expect_no_completion(a->send_cq);
	expect_filled(b->buffer, LENGTH, 0);

	struct ibv_qp_ex *qp = start_batch(a);

	for (uint32_t i = 0; i < a->cap.max_send_wr; i++)
		add_write(qp, a);
	assert_int_equal(ibv_wr_complete(qp), 0);
	for (uint32_t i = 0; i < a->cap.max_send_wr; i++)
		assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, a->last_wr_id);
	expect_delivery(a, b);
}

TEST(an_aborted_batch_leaves_no_trace)
{
	struct endpoint *a = EXTENDED_ENDPOINT(), *b = partner_of(a);

	fill_pattern(a->buffer, LENGTH, 1);
	for (uint32_t count = 0; count <= a->cap.max_send_wr + 1; count++) {
		struct ibv_qp_ex *qp = start_batch(a);

		for (uint32_t i = 0; i < count; i++)
			add_write(qp, a);
		ibv_wr_abort(qp);
	}
	expect_no_trace(a, b);
}

static void too_many_requests(struct ibv_qp_ex *qp, struct endpoint *a)
{
	for (uint32_t i = 0; i < a->cap.max_send_wr; i++)
		add_write(qp, a);
}

static void too_many_sges(struct ibv_qp_ex *qp, struct endpoint *a)
{
	size_t count = a->cap.max_send_sge + 1;
	struct ibv_sge *sges = heap_memory(count * sizeof(*sges));

	for (size_t i = 0; i < count; i++)
		sges[i] = buffer_sge(a, i, 1);
	build(qp, a, IBV_WR_RDMA_WRITE);
	ibv_wr_set_sge_list(qp, count, sges);
}

static void too_much_inline(struct ibv_qp_ex *qp, struct endpoint *a)
{
	build(qp, a, IBV_WR_RDMA_WRITE);
	ibv_wr_set_inline_data(qp, a->buffer, a->cap.max_inline_data + 1);
}

static void too_much_inline_in_all(struct ibv_qp_ex *qp, struct endpoint *a)
{
	struct ibv_data_buf pieces[] = { { a->buffer, a->cap.max_inline_data }, { a->buffer, 1 } };

	build(qp, a, IBV_WR_RDMA_WRITE);
	ibv_wr_set_inline_data_list(qp, 2, pieces);
}

static void inline_lengths_that_wrap(struct ibv_qp_ex *qp, struct endpoint *a)
{
	struct ibv_data_buf pieces[] = { { a->buffer, 8 }, { a->buffer, SIZE_MAX - 3 } };

	build(qp, a, IBV_WR_RDMA_WRITE);
	ibv_wr_set_inline_data_list(qp, 2, pieces);
}

static void inline_read(struct ibv_qp_ex *qp, struct endpoint *a)
{
	build(qp, a, IBV_WR_RDMA_READ);
	ibv_wr_set_inline_data(qp, a->buffer, 8);
}

static const struct {
	const char *name;
	void (*commit)(struct ibv_qp_ex *qp, struct endpoint *a);
} mistakes[] = {
	{ "too many requests", too_many_requests },
	{ "too many SGEs", too_many_sges },
	{ "too much inline", too_much_inline },
	{ "too much inline in all", too_much_inline_in_all },
	{ "inline lengths that wrap", inline_lengths_that_wrap },
	{ "inline READ", inline_read },
};

TEST_EACH(one_mistake_fails_the_whole_batch, mistakes)
{
	struct endpoint *a = EXTENDED_ENDPOINT(), *b = partner_of(a);
	struct ibv_qp_ex *qp = start_batch(a);

	fill_pattern(a->buffer, LENGTH, 1);
	add_write(qp, a);
	row->commit(qp, a);
	add_write(qp, a);

	int error = ibv_wr_complete(qp);

	REQUIRE(error == ENOMEM || (error == EINVAL && row->commit != too_many_requests));
	expect_no_trace(a, b);
}

TEST(an_overflowing_batch_spares_the_requests_that_wait)
{
	struct endpoint *a = EXTENDED_ENDPOINT(.depth = 4), *b = partner_of(a);
	struct ibv_qp_ex *qp;

	fill_pattern(a->buffer, LENGTH, 1);

	uint64_t waiting = post_op(a, IBV_WR_SEND, LENGTH);

	qp = start_batch(a);
	too_many_requests(qp, a);
	assert_int_equal(ibv_wr_complete(qp), ENOMEM);
	post_receive(b, LENGTH);
	assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, waiting);
	expect_arrival(b, IBV_WR_SEND, LENGTH);
	expect_pattern(b->buffer, LENGTH, 1);
	expect_no_completion(a->send_cq);
}

TEST(a_batch_is_refused_before_rts_and_flushed_in_err)
{
	struct endpoint *a = EXTENDED_ENDPOINT(), *b = ENDPOINT();
	struct ibv_qp_ex *qp;

	aim_at(a, endpoint_address(b));
	for (enum ibv_qp_state state = IBV_QPS_RESET; state < IBV_QPS_RTS; state++) {
		move_to(a, state);
		qp = start_batch(a);
		add_write(qp, a);
		assert_int_equal(ibv_wr_complete(qp), EINVAL);
	}
	move_to(a, IBV_QPS_ERR);
	qp = start_batch(a);
	add_write(qp, a);
	assert_int_equal(ibv_wr_complete(qp), 0);
	assert_int_equal(expect_send(a, IBV_WC_WR_FLUSH_ERR).wr_id, a->last_wr_id);
}

TEST(a_bad_key_is_reported_by_completion)
{
	struct endpoint *a = EXTENDED_ENDPOINT();

	partner_of(a);

	struct ibv_qp_ex *qp = start_batch(a);

	add_write(qp, a);
	build(qp, a, IBV_WR_RDMA_WRITE);
	ibv_wr_set_sge(qp, ~a->mr->lkey, (uintptr_t)a->buffer, 8);
	add_write(qp, a);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_send(a, IBV_WC_SUCCESS);
	expect_send(a, IBV_WC_LOC_PROT_ERR);
	expect_send(a, IBV_WC_WR_FLUSH_ERR);
}

TEST(the_two_apis_share_one_queue)
{
	struct endpoint *a = EXTENDED_ENDPOINT(.depth = 4);

	partner_of(a);
	for (int turn = 0; turn < 20; turn++) {
		uint64_t first = post_op(a, IBV_WR_RDMA_WRITE, 8);
		struct ibv_qp_ex *qp = start_batch(a);

		add_write(qp, a);
		assert_int_equal(ibv_wr_complete(qp), 0);
		post_op(a, IBV_WR_RDMA_READ, 8);
		for (uint64_t i = 0; i < 3; i++)
			assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, first + i);
	}
}

enum {
	THREADS = 3,
	BATCHES = 40,
	BATCH_SIZE = 4,
	REQUESTS = THREADS * BATCHES * BATCH_SIZE,
};

static void post_batches(size_t index, void *argument)
{
	struct endpoint *a = argument;

	for (size_t batch = 0; batch < BATCHES; batch++) {
		struct ibv_qp_ex *qp = start_batch(a);

		for (size_t i = 0; i < BATCH_SIZE; i++) {
			qp->wr_id = index * BATCH_SIZE + i;
			add_write(qp, a);
			if (random_below(8) == 0)
				sleep_us(1);
		}
		assert_int_equal(ibv_wr_complete(qp), 0);
	}
}

TEST(batches_of_several_threads_do_not_mix)
{
	struct endpoint *a = EXTENDED_ENDPOINT(.depth = REQUESTS);

	partner_of(a);
	run_threads(THREADS, post_batches, a);
	for (size_t done = 0; done < REQUESTS; done += BATCH_SIZE) {
		uint64_t first = expect_send(a, IBV_WC_SUCCESS).wr_id;

		assert_int_equal(first % BATCH_SIZE, 0);
		for (size_t i = 1; i < BATCH_SIZE; i++)
			assert_int_equal(expect_send(a, IBV_WC_SUCCESS).wr_id, first + i);
	}
}

TEST(only_a_qp_with_send_ops_is_extended)
{
	struct endpoint *extended = EXTENDED_ENDPOINT();

	assert_null(ibv_qp_to_qp_ex(ENDPOINT()->qp));
	assert_ptr_equal(&ibv_qp_to_qp_ex(extended->qp)->qp_base, extended->qp);
}

static const struct {
	const char *name;
	enum ibv_qp_type type;
	uint64_t allowed;
} send_ops[] = {
	{ "RC", IBV_QPT_RC, RC_OPS | 1 << 11 /* FLUSH, which only newer headers name */ },
	{ "UC", IBV_QPT_UC, UC_OPS },
	{ "UD", IBV_QPT_UD, SEND_OPS },
};

TEST_EACH(creation_accepts_only_the_operations_of_the_type, send_ops)
{
	struct ibv_pd *pd = make_pd(open_device(0));
	struct ibv_cq *cq = make_cq(pd->context, 4);
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = row->type
	};

	for (uint64_t op = 1; op; op <<= 1) {
		note_case("operation %#llx", (unsigned long long)op);
		/* The manual allows this, but the specification has no such packet. */
		if (row->type == IBV_QPT_UC && op == IBV_QP_EX_WITH_SEND_WITH_INV)
			continue;
		if (op & row->allowed)
			release(own_qp(create_qp_with_ops(pd, &init, op)));
		else
			expect_refusal(create_qp_with_ops(pd, &init, op | IBV_QP_EX_WITH_SEND),
				       EOPNOTSUPP);
	}
}
