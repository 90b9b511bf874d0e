/* Every verb may be called from many threads at once, on the same objects. */
#include "verbs/pair.h"

#include <stdatomic.h>

enum {
	THREADS = 4,
	PER_THREAD = 1000,
	TOTAL = THREADS * PER_THREAD,
	DEPTH = 32,
};

/* Threads post numbered sends and receives, and poll whatever has completed. */
struct traffic {
	struct pair pairs[THREADS];
	atomic_uint sends_done, receives_done;
	atomic_bool send_seen[TOTAL], receive_seen[TOTAL], message_seen[TOTAL];
	uint64_t *slots; /* one for each receive */
	uint32_t lkey;
};

static void mark_once(atomic_bool *seen, uint64_t number)
{
	REQUIRE(number < TOTAL);
	REQUIRE(!atomic_exchange(&seen[number], true));
}

static bool poll_both(struct traffic *traffic, struct pair pair)
{
	struct ibv_wc wcs[3];
	int sent = ibv_poll_cq(pair.a->send_cq, COUNT_OF(wcs), wcs);

	for (int i = 0; i < sent; i++, traffic->sends_done++) {
		assert_int_equal(wcs[i].status, IBV_WC_SUCCESS);
		mark_once(traffic->send_seen, wcs[i].wr_id);
	}

	int received = ibv_poll_cq(pair.b->recv_cq, COUNT_OF(wcs), wcs);

	for (int i = 0; i < received; i++, traffic->receives_done++) {
		assert_int_equal(wcs[i].status, IBV_WC_SUCCESS);
		mark_once(traffic->receive_seen, wcs[i].wr_id);
		mark_once(traffic->message_seen, traffic->slots[wcs[i].wr_id]);
	}
	REQUIRE(sent >= 0 && received >= 0);
	return traffic->sends_done == TOTAL && traffic->receives_done == TOTAL;
}

static bool posted(int error, struct traffic *traffic, struct pair pair)
{
	REQUIRE(error == 0 || error == ENOMEM);
	if (error || random_below(4) == 0)
		poll_both(traffic, pair);
	return !error;
}

static void make_traffic(size_t index, void *argument)
{
	struct traffic *traffic = argument;
	struct pair pair = traffic->pairs[index];

	for (uint64_t number = index; number < TOTAL; number += THREADS) {
		struct ibv_sge slot = { (uintptr_t)&traffic->slots[number], 8, traffic->lkey };
		struct request request = make_request(pair.a, IBV_WR_SEND, 8);

		request.wr.wr_id = number;
		request.wr.send_flags |= IBV_SEND_INLINE;
		request.sge.addr = (uintptr_t)&number;
		WAIT_UNTIL(posted(try_post_receive(pair.b, number, &slot, 1), traffic, pair));
		WAIT_UNTIL(posted(try_post(pair.a, request), traffic, pair));
	}
	WAIT_UNTIL(poll_both(traffic, pair));
}

static void run_traffic(struct traffic *traffic)
{
	size_t size = TOTAL * sizeof(*traffic->slots);

	traffic->slots = heap_memory(size);
	traffic->lkey = make_mr(traffic->pairs[0].b->pd, traffic->slots, size, FULL_ACCESS)->lkey;
	run_threads(THREADS, make_traffic, traffic);
	expect_no_completion(traffic->pairs[0].b->recv_cq);
}

TEST_EACH(threads_share_one_pair_of_qps, connected_services)
{
	struct traffic *traffic = heap_memory(sizeof(*traffic));
	struct pair pair = PAIR(.type = row->type, .depth = DEPTH);

	for (size_t i = 0; i < THREADS; i++)
		traffic->pairs[i] = pair;
	run_traffic(traffic);
}

TEST(threads_with_qps_of_their_own_share_an_srq_and_both_cqs)
{
	struct traffic *traffic = heap_memory(sizeof(*traffic));
	struct ibv_srq *srq = make_srq(make_pd(open_device(0)), DEPTH, 1);
	struct ibv_cq *sent = make_cq(srq->context, 1024), *received = make_cq(srq->context, 1024);

	for (size_t i = 0; i < THREADS; i++)
		traffic->pairs[i] = PAIR(.srq = srq, .send_cq = sent, .recv_cq = received);
	run_traffic(traffic);
}

static void add_ones(size_t index, void *argument)
{
	struct endpoint **adders = argument;

	for (int i = 0; i < PER_THREAD; i++) {
		post_op(adders[index], IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
		expect_send(adders[index], IBV_WC_SUCCESS);
	}
}

TEST(atomics_from_many_threads_add_up)
{
	uint64_t *counter = heap_memory(sizeof(*counter));
	struct endpoint *adders[THREADS];

	for (size_t i = 0; i < THREADS; i++) {
		adders[i] = ENDPOINT();
		connect_pair(adders[i], ENDPOINT(.buffer = counter, .size = sizeof(*counter)));
	}
	run_threads(THREADS, add_ones, adders);
	assert_int_equal(*counter, TOTAL);
}

static void use_a_fresh_qp(struct ibv_pd *pd, void *buffer, size_t size)
{
	struct endpoint self = {
		.context = pd->context, .pd = pd, .buffer = buffer, .attr = default_attributes
	};
	struct ibv_cq *cq = ibv_create_cq(pd->context, 4, NULL, NULL, 0);
	struct ibv_qp_init_attr init = {
		.send_cq = cq, .recv_cq = cq, .cap = { 1, 1, 1, 1, 0 }, .qp_type = IBV_QPT_RC
	};

	self.mr = ibv_reg_mr(pd, buffer, size, FULL_ACCESS);
	self.qp = ibv_create_qp(pd, &init);
	REQUIRE(cq && self.mr && self.qp);
	connect_to(&self, endpoint_address(&self));
	post_op(&self, IBV_WR_ATOMIC_FETCH_AND_ADD, 8);
	expect_completion(cq, IBV_WC_SUCCESS);
	assert_int_equal(ibv_destroy_qp(self.qp), 0);
	assert_int_equal(ibv_destroy_cq(cq), 0);
	assert_int_equal(ibv_dereg_mr(self.mr), 0);
}

static void create_and_destroy(size_t index, void *argument)
{
	const struct endpoint *shared = argument;

	for (int i = 0; i < 50; i++)
		use_a_fresh_qp(shared->pd, shared->buffer + 8 * index, shared->size - 8 * index);
}

TEST(threads_create_and_destroy_objects_on_one_pd)
{
	run_threads(THREADS, create_and_destroy, ENDPOINT());
}

static void open_and_close(size_t index, void *argument)
{
	uint64_t word = 0;

	(void)index;
	(void)argument;
	for (int i = 0; i < 20; i++) {
		struct ibv_device **devices = ibv_get_device_list(NULL);

		REQUIRE(devices);

		struct ibv_context *context = ibv_open_device(devices[0]);
		struct ibv_pd *pd = context ? ibv_alloc_pd(context) : NULL;

		REQUIRE(pd);
		ibv_free_device_list(devices);
		use_a_fresh_qp(pd, &word, sizeof(word));
		assert_int_equal(ibv_dealloc_pd(pd), 0);
		assert_int_equal(ibv_close_device(context), 0);
	}
}

TEST(threads_open_and_close_the_device)
{
	run_threads(THREADS, open_and_close, NULL);
}

enum {
	RACING_POSTS = 64
};

static void post_or_fail(size_t index, void *argument)
{
	const struct pair *pair = argument;

	for (size_t i = 0; i < RACING_POSTS; i++) {
		if (index == 0)
			post_op(pair->a, IBV_WR_SEND, 8);
		else if (index == 1)
			post_receive(pair->b, 8);
		else if (i == 0)
			move_to(index == 2 ? pair->a : pair->b, IBV_QPS_ERR);
	}
}

static void expect_successes_then_flushes(struct ibv_cq *cq, uint64_t last_wr_id)
{
	bool flushing = false;

	for (uint64_t wr_id = last_wr_id - RACING_POSTS + 1; wr_id <= last_wr_id; wr_id++) {
		struct ibv_wc wc = next_completion(cq);

		flushing |= wc.status != IBV_WC_SUCCESS;
		assert_int_equal(wc.wr_id, wr_id);
		assert_int_equal(wc.status, flushing ? IBV_WC_WR_FLUSH_ERR : IBV_WC_SUCCESS);
	}
}

TEST(posts_that_race_with_the_error_state_complete_once_and_in_order)
{
	struct pair pair = UNCONNECTED_PAIR(.depth = RACING_POSTS);

	for (int round = 0; round < 100; round++) {
		reconnect(pair);
		run_threads(4, post_or_fail, &pair);
		expect_successes_then_flushes(pair.a->send_cq, pair.a->last_wr_id);
		expect_successes_then_flushes(pair.b->recv_cq, pair.b->last_wr_id);
	}
}
