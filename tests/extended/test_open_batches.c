/* What a program may do between ibv_wr_start and its end, and while it iterates over a CQ. */
#include "extended/extended.h"

#include <pthread.h>

enum {
	LENGTH = 32,
	OFFSET = 1024, /* where in both buffers the batch's bytes lie */
};

struct pair {
	struct endpoint *a, *b;
};

static struct pair make_pair(void)
{
	struct endpoint *a = EXTENDED_ENDPOINT(.channel = true);

	return (struct pair){ a, partner_of(a) };
}

static void add_write(struct ibv_qp_ex *qp, struct endpoint *a)
{
	ibv_wr_rdma_write(qp, a->remote.rkey, a->remote.buffer + OFFSET);
	ibv_wr_set_sge(qp, a->mr->lkey, (uintptr_t)a->buffer + OFFSET, LENGTH);
}

static struct ibv_qp_ex *open_write(struct endpoint *a)
{
	struct ibv_qp_ex *qp = start_batch(a);

	fill_pattern(a->buffer + OFFSET, LENGTH, 7);
	add_write(qp, a);
	return qp;
}

static void finish_write(struct ibv_qp_ex *qp, struct pair pair)
{
	expect_filled(pair.b->buffer + OFFSET, LENGTH, 0);
	assert_int_equal(ibv_wr_complete(qp), 0);
	assert_int_equal(expect_send(pair.a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_WRITE);
	expect_pattern(pair.b->buffer + OFFSET, LENGTH, 7);
}

static void query(struct pair pair)
{
	expect_state(pair.a, IBV_QPS_RTS);
	expect_state(pair.b, IBV_QPS_RTS);
}

static void modify(struct pair pair)
{
	pair.a->attr.min_rnr_timer = 3;
	assert_int_equal(try_modify(pair.a, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER), 0);
	assert_int_equal(query_qp(pair.a->qp).min_rnr_timer, 3);
}

static void drain_and_resume(struct pair pair)
{
	move_to(pair.a, IBV_QPS_SQD);
	assert_int_equal(try_modify(pair.a, IBV_QPS_RTS, IBV_QP_STATE), 0);
}

static void receive(struct pair pair)
{
	expect_delivery(pair.b, pair.a);
}

static void await_event(struct pair pair)
{
	struct ibv_cq *cq;
	void *context;

	assert_int_equal(ibv_req_notify_cq(pair.a->recv_cq, 0), 0);
	expect_delivery(pair.b, pair.a);
	assert_int_equal(ibv_get_cq_event(pair.a->channel, &cq, &context), 0);
	assert_ptr_equal(cq, pair.a->recv_cq);
	ibv_ack_cq_events(cq, 1);
}

static void register_memory(struct pair pair)
{
	release(make_mr(pair.a->pd, pair.a->buffer, pair.a->size, FULL_ACCESS));
}

static void resize_cq(struct pair pair)
{
	assert_int_equal(ibv_resize_cq(pair.a->send_cq, 2 * pair.a->send_cq->cqe), 0);
}

static void use_another_qp(struct pair pair)
{
	struct endpoint *c = EXTENDED_ENDPOINT(.context = pair.a->context, .pd = pair.a->pd);
	struct pair other = { c, partner_of(c) };

	finish_write(open_write(c), other);
	move_to(c, IBV_QPS_RESET);
	release(c->qp);
}

static void work_in_child(struct peer *parent, const void *unused)
{
	struct pair own = make_pair();

	(void)parent, (void)unused;
	finish_write(open_write(own.a), own);
}

static void fork_a_child(struct pair pair)
{
	(void)pair;
	peer_join(peer_start(work_in_child, NULL));
}

static void query_and_modify(size_t index, void *pair)
{
	(void)index;
	query(*(struct pair *)pair);
	modify(*(struct pair *)pair);
}

static void wait_for_a_thread(struct pair pair)
{
	run_threads(1, query_and_modify, &pair);
}

static const struct {
	const char *name;
	void (*act)(struct pair pair);
} interludes[] = {
	{ "query", query },
	{ "modify", modify },
	{ "drain", drain_and_resume },
	{ "receive", receive },
	{ "event", await_event },
	{ "register", register_memory },
	{ "resize", resize_cq },
	{ "another_qp", use_another_qp },
	{ "fork", fork_a_child },
	{ "thread", wait_for_a_thread },
};

TEST_EACH(a_verb_works_inside_a_batch, interludes)
{
	struct pair pair = make_pair();
	struct ibv_qp_ex *qp = open_write(pair.a);

	row->act(pair);
	finish_write(qp, pair);
}

TEST_EACH(a_verb_works_between_start_poll_and_end_poll, interludes)
{
	struct ibv_context *context = open_device(0);
	struct ibv_cq_ex *cq = make_cq_ex(context, 16, IBV_WC_EX_WITH_QP_NUM);
	struct endpoint *a = EXTENDED_ENDPOINT(.context = context, .channel = true,
					       .send_cq = ibv_cq_ex_to_cq(cq));
	struct pair pair = { a, partner_of(a) };
	uint64_t first = post_op(a, IBV_WR_RDMA_WRITE, 8);

	WAIT_UNTIL(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }));
	row->act(pair);
	assert_int_equal(ibv_start_poll(cq, &(struct ibv_poll_cq_attr){ 0 }), EINVAL);

	uint64_t second = post_op(a, IBV_WR_RDMA_WRITE, 8);

	assert_int_equal(cq->wr_id, first);
	assert_int_equal(ibv_wc_read_qp_num(cq), a->qp->qp_num);
	WAIT_UNTIL(!ibv_next_poll(cq));
	assert_int_equal(cq->wr_id, second);
	ibv_end_poll(cq);
}

/* A program whose send queue is full does this to make room. */
TEST(an_earlier_request_completes_while_a_batch_is_open)
{
	struct pair pair = make_pair();
	uint64_t earlier = post_op(pair.a, IBV_WR_SEND, 8);
	struct ibv_qp_ex *qp = open_write(pair.a);

	post_receive(pair.b, 8);
	assert_int_equal(expect_send(pair.a, IBV_WC_SUCCESS).wr_id, earlier);
	finish_write(qp, pair);
}

TEST(an_earlier_request_wakes_a_thread_that_sleeps_inside_a_batch)
{
	struct pair pair = make_pair();

	assert_int_equal(ibv_req_notify_cq(pair.a->send_cq, 0), 0);
	post_op(pair.a, IBV_WR_SEND, 8);

	struct ibv_qp_ex *qp = open_write(pair.a);

	post_receive(pair.b, 8);
	REQUIRE(readable_within(pair.a->channel->fd, PATIENCE_MS));
	expect_send(pair.a, IBV_WC_SUCCESS);
	finish_write(qp, pair);
}

TEST(a_qp_that_fails_inside_a_batch_flushes_its_receives_and_then_the_batch)
{
	struct pair pair = make_pair();
	struct ibv_qp_ex *qp = open_write(pair.a);

	move_to(pair.a, IBV_QPS_ERR);
	post_receive(pair.a, 8);
	expect_receive(pair.a, IBV_WC_WR_FLUSH_ERR);
	assert_int_equal(ibv_wr_complete(qp), 0);
	expect_send(pair.a, IBV_WC_WR_FLUSH_ERR);
	expect_filled(pair.b->buffer + OFFSET, LENGTH, 0);
}

TEST(a_batch_does_not_outlive_a_reset)
{
	struct pair pair = make_pair();
	struct ibv_qp_ex *qp = open_write(pair.a);

	connect_again(pair.a, pair.b);
	assert_int_equal(ibv_wr_complete(qp), EINVAL);
	expect_no_completion(pair.a->send_cq);
	finish_write(open_write(pair.a), pair);
}

/* The man page forbids these, and a card's driver hangs. */
TEST(posting_inside_ones_own_batch_is_refused)
{
	struct pair pair = make_pair();
	struct ibv_mw *mw = make_window(pair.a->pd, IBV_MW_TYPE_1);
	struct ibv_qp_ex *qp = open_write(pair.a);

	assert_int_equal(try_post(pair.a, make_request(pair.a, IBV_WR_RDMA_WRITE, 8)), EINVAL);
	assert_int_equal(ibv_bind_mw(pair.a->qp, mw, &(struct ibv_mw_bind){ 0 }), EINVAL);
	finish_write(qp, pair);
}

TEST(a_second_start_fails_the_batch)
{
	struct pair pair = make_pair();

	open_write(pair.a);
	assert_int_equal(ibv_wr_complete(open_write(pair.a)), EINVAL);
	finish_write(open_write(pair.a), pair);
}

TEST(builders_outside_a_batch_post_nothing)
{
	struct pair pair = make_pair();
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(pair.a->qp);

	for (int round = 0; round < 2; round++) {
		add_write(qp, pair.a);
		assert_int_equal(ibv_wr_complete(qp), EINVAL);
		ibv_wr_abort(qp);
		expect_no_completion(pair.a->send_cq);
		finish_write(open_write(pair.a), pair);
		memset(pair.b->buffer + OFFSET, 0, LENGTH);
	}
}

TEST(a_setter_cannot_change_a_request_that_is_posted)
{
	struct pair pair = make_pair();
	struct ibv_qp_ex *qp = start_batch(pair.a);

	ibv_wr_send(qp);
	assert_int_equal(ibv_wr_complete(qp), 0);
	ibv_wr_set_inline_data(qp, pair.a->buffer, LENGTH);
	post_receive(pair.b, LENGTH);
	assert_int_equal(expect_receive(pair.b, IBV_WC_SUCCESS).byte_len, 0);
}

static void *post_read(void *a)
{
	post_op(a, IBV_WR_RDMA_READ, 8);
	return NULL;
}

TEST(another_threads_post_waits_for_the_batch)
{
	struct pair pair = make_pair();
	struct ibv_qp_ex *qp = open_write(pair.a);
	pthread_t thread;

	REQUIRE(!pthread_create(&thread, NULL, post_read, pair.a));
	expect_no_completion(pair.a->send_cq);
	finish_write(qp, pair);
	REQUIRE(!pthread_join(thread, NULL));
	assert_int_equal(expect_send(pair.a, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_READ);
}

enum setter {
	SGE,
	EMPTY_SGE,
	SGE_LIST,
	EMPTY_SGE_LIST,
	INLINE,
	EMPTY_INLINE,
	INLINE_LIST,
	EMPTY_INLINE_LIST,
	SETTERS
};

/* Returns the number of bytes that it has set. */
static uint32_t set_data(struct ibv_qp_ex *qp, struct endpoint *a, enum setter setter)
{
	size_t count = setter % 2 ? 0 : 1;
	struct ibv_sge sge = buffer_sge(a, OFFSET, LENGTH);
	struct ibv_data_buf piece = { a->buffer + OFFSET, LENGTH };

	if (setter <= EMPTY_SGE)
		ibv_wr_set_sge(qp, sge.lkey, sge.addr, (uint32_t)count * LENGTH);
	else if (setter <= EMPTY_SGE_LIST)
		ibv_wr_set_sge_list(qp, count, &sge);
	else if (setter <= EMPTY_INLINE)
		ibv_wr_set_inline_data(qp, piece.addr, count * LENGTH);
	else
		ibv_wr_set_inline_data_list(qp, count, &piece);
	return (uint32_t)count * LENGTH;
}

TEST(a_second_data_setter_fails_the_batch_and_one_alone_sends_its_bytes)
{
	struct pair pair = make_pair();

	fill_pattern(pair.a->buffer + OFFSET, LENGTH, 7);
	for (enum setter first = 0; first < SETTERS; first++) {
		struct ibv_qp_ex *qp;

		memset(pair.b->buffer, 0, LENGTH);
		post_receive(pair.b, LENGTH);
		for (enum setter second = 0; second < SETTERS; second++) {
			note_case("setter %u, then %u", first, second);
			ibv_wr_send(qp = start_batch(pair.a));
			set_data(qp, pair.a, first);
			set_data(qp, pair.a, second);
			assert_int_equal(ibv_wr_complete(qp), EINVAL);
		}
		ibv_wr_send(qp = start_batch(pair.a));

		uint32_t length = set_data(qp, pair.a, first);

		assert_int_equal(ibv_wr_complete(qp), 0);
		expect_send(pair.a, IBV_WC_SUCCESS);
		assert_int_equal(expect_receive(pair.b, IBV_WC_SUCCESS).byte_len, length);
		expect_pattern(pair.b->buffer, length, 7);
	}
}

TEST(an_atomic_write_takes_no_data_setter)
{
	struct endpoint *a = make_pair().a;

	for (enum setter setter = 0; setter < SETTERS; setter++) {
		struct ibv_qp_ex *qp = start_batch(a);

		ibv_wr_atomic_write(qp, a->remote.rkey, a->remote.buffer, a->buffer);
		set_data(qp, a, setter);
		assert_int_equal(ibv_wr_complete(qp), EINVAL);
	}
}
