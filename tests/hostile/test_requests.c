/* When a hostile card reads a request's buffer, lands its bytes and completes it. */
#include "hostile/litmus.h"

#include <sys/mman.h>

enum {
	OLD = 0x11,
	NEW = 0x22
};

static const struct reuse {
	const char *name;
	enum ibv_qp_type type;
	unsigned flags;
	bool awaits_completion;
	uint8_t sought;
	enum verdict verdict;
} reuses[] = {
	{ "late_on_rc", IBV_QPT_RC, IBV_SEND_SIGNALED, false, NEW, MAY },
	{ "late_on_uc", IBV_QPT_UC, IBV_SEND_SIGNALED, false, NEW, MAY },
	{ "late_on_ud", IBV_QPT_UD, IBV_SEND_SIGNALED, false, NEW, MAY },
	{ "late_if_unsignaled", IBV_QPT_RC, 0, false, NEW, MAY },
	{ "at_once", IBV_QPT_RC, IBV_SEND_SIGNALED, false, OLD, MAY },
	{ "late_if_inline", IBV_QPT_RC, IBV_SEND_SIGNALED | IBV_SEND_INLINE, false, NEW, NEVER },
	{ "after_its_completion_on_rc", IBV_QPT_RC, IBV_SEND_SIGNALED, true, NEW, NEVER },
	{ "after_its_completion_on_uc", IBV_QPT_UC, IBV_SEND_SIGNALED, true, NEW, NEVER },
	{ "after_its_completion_on_ud", IBV_QPT_UD, IBV_SEND_SIGNALED, true, NEW, NEVER },
};

static bool sends_the_sought_byte(struct rig *rig, const void *argument)
{
	const struct reuse *reuse = argument;
	struct request request = make_request(rig->a, IBV_WR_SEND, 32);

	/* Unsignaled requests keep their slots until a later one completes. */
	request.wr.send_flags = reuse->flags | (rig->round % 8 == 7 ? IBV_SEND_SIGNALED : 0);
	post_receive(rig->b, 32);
	memset(rig->a->buffer, OLD, 32);
	post(rig->a, request);
	if (reuse->awaits_completion)
		await_success(rig, rig->a);
	memset(rig->a->buffer, NEW, 32);
	await_success(rig, rig->b);
	if (!reuse->awaits_completion && (request.wr.send_flags & IBV_SEND_SIGNALED))
		await_success(rig, rig->a);
	return rig->b->buffer[payload_offset(rig->b)] == reuse->sought;
}

TEST_EACH(a_buffer_is_read, reuses)
{
	litmus(row->verdict, row->type, sends_the_sought_byte, row);
}

enum sight {
	NOTHING_YET, /* just after the post */
	HEAD_WITHOUT_TAIL,
	TAIL_WITHOUT_HEAD,
	FLAG_WITHOUT_DATA, /* of a second WRITE */
	UNFINISHED,	   /* at the first completion on either side */
};

static const struct landing {
	const char *name;
	enum ibv_wr_opcode opcode;
	bool data_is_relaxed, flag_is_relaxed;
	enum sight sight;
	enum verdict verdict;
} landings[] = {
	{ "write_is_late", IBV_WR_RDMA_WRITE, false, false, NOTHING_YET, MAY },
	{ "read_is_late", IBV_WR_RDMA_READ, false, false, NOTHING_YET, MAY },
	{ "write_in_pieces", IBV_WR_RDMA_WRITE, false, false, HEAD_WITHOUT_TAIL,
	  MAY_WITHIN_A_HOST },
	{ "write_with_immediate_in_pieces", IBV_WR_RDMA_WRITE_WITH_IMM, false, false,
	  HEAD_WITHOUT_TAIL, MAY_WITHIN_A_HOST },
	{ "send_in_pieces", IBV_WR_SEND, false, false, HEAD_WITHOUT_TAIL, MAY_WITHIN_A_HOST },
	{ "strict_write_backwards", IBV_WR_RDMA_WRITE, false, false, TAIL_WITHOUT_HEAD, NEVER },
	{ "read_backwards", IBV_WR_RDMA_READ, false, false, TAIL_WITHOUT_HEAD, NEVER },
	{ "relaxed_write_backwards", IBV_WR_RDMA_WRITE, true, false, TAIL_WITHOUT_HEAD,
	  MAY_WITHIN_A_HOST },
	{ "strict_flag_first", IBV_WR_RDMA_WRITE, false, false, FLAG_WITHOUT_DATA, NEVER },
	{ "strict_flag_before_relaxed_data", IBV_WR_RDMA_WRITE, true, false, FLAG_WITHOUT_DATA,
	  NEVER },
	{ "relaxed_flag_first", IBV_WR_RDMA_WRITE, true, true, FLAG_WITHOUT_DATA,
	  MAY_WITHIN_A_HOST },
	{ "write_after_completion", IBV_WR_RDMA_WRITE, false, false, UNFINISHED, NEVER },
	{ "relaxed_write_after_completion", IBV_WR_RDMA_WRITE, true, false, UNFINISHED, NEVER },
	{ "relaxed_write_after_its_receive", IBV_WR_RDMA_WRITE_WITH_IMM, true, false, UNFINISHED,
	  NEVER },
	{ "send_after_its_receive", IBV_WR_SEND, false, false, UNFINISHED, NEVER },
	{ "read_after_completion", IBV_WR_RDMA_READ, false, false, UNFINISHED, NEVER },
};

static void post_to(struct rig *rig, struct request request, size_t there, bool is_relaxed)
{
	struct endpoint *b = rig->b;

	if (is_relaxed && !rig->extra)
		rig->extra = make_mr(b->pd, b->buffer, b->size,
				     FULL_ACCESS | IBV_ACCESS_RELAXED_ORDERING);
	if (is_relaxed)
		set_target(&request, (uintptr_t)b->buffer + there,
			   ((struct ibv_mr *)rig->extra)->rkey);
	post(rig->a, request);
}

static bool is_whole(const struct endpoint *to, const struct endpoint *from)
{
	return !memcmp(to->buffer, from->buffer, BULK);
}

static bool shows_the_sight(struct rig *rig, const void *argument)
{
	const struct landing *landing = argument;
	bool is_read = landing->opcode == IBV_WR_RDMA_READ;
	struct endpoint *from = is_read ? rig->b : rig->a, *to = is_read ? rig->a : rig->b;
	unsigned receives = consumes_receive(landing->opcode), sends = 1;
	bool is_seen = false;

	memset(from->buffer, NEW, WORD_B);
	memset(to->buffer, 0, WORD_B);
	if (receives)
		post_receive(rig->b, BULK);
	post_to(rig, make_request(rig->a, landing->opcode, BULK), 0, landing->data_is_relaxed);
	switch (landing->sight) {
	case NOTHING_YET:
		is_seen = !load(to, 0);
		break;
	case HEAD_WITHOUT_TAIL:
		WATCH_UNTIL(rig, load(to, 0));
		is_seen = !load(to, BULK - 8);
		break;
	case TAIL_WITHOUT_HEAD:
		WATCH_UNTIL(rig, __atomic_load_n(&to->buffer[BULK - 1], __ATOMIC_ACQUIRE));
		is_seen = !is_whole(to, from);
		break;
	case FLAG_WITHOUT_DATA:
		post_to(rig, request_between(rig->a, IBV_WR_RDMA_WRITE, WORD_A, WORD_A, 8), WORD_A,
			landing->flag_is_relaxed);
		sends++;
		WATCH_UNTIL(rig, load(to, WORD_A));
		is_seen = !is_whole(to, from);
		break;
	case UNFINISHED:
		await_success(rig, receives ? rig->b : rig->a);
		--*(receives ? &receives : &sends);
		is_seen = !is_whole(to, from);
		break;
	}
	while (sends--)
		await_success(rig, rig->a);
	if (receives)
		assert_int_equal(await_success(rig, rig->b).byte_len, BULK);
	assert_true(is_whole(to, from));
	return is_seen;
}

TEST_EACH(bytes_land, landings)
{
	litmus(row->verdict, IBV_QPT_RC, shows_the_sight, row);
}

static bool relaxed_writes_swap(struct rig *rig, const void *argument)
{
	(void)argument;
	store(rig->a, WORD_A, OLD);
	store(rig->a, WORD_B, NEW);
	post_to(rig, request_between(rig->a, IBV_WR_RDMA_WRITE, WORD_A, 0, 8), 0, true);
	post_to(rig, request_between(rig->a, IBV_WR_RDMA_WRITE, WORD_B, 0, 8), 0, true);
	await_success(rig, rig->a);
	await_success(rig, rig->a);
	return load(rig->b, 0) != NEW;
}

TEST(relaxed_writes_to_one_place_keep_their_order)
{
	litmus(NEVER, IBV_QPT_RC, relaxed_writes_swap, NULL);
}

TEST(the_qp_promises_no_order_of_bytes)
{
	assert_int_equal(ibv_query_qp_data_in_order(ENDPOINT()->qp, IBV_WR_RDMA_WRITE, 0), 0);
}

static bool result_comes_after_the_effect(struct rig *rig, const void *argument)
{
	(void)argument;
	store(rig->a, WORD_A, NEW);
	store(rig->b, WORD_A, OLD);
	post(rig->a, request_between(rig->a, IBV_WR_ATOMIC_FETCH_AND_ADD, WORD_A, WORD_A, 8));
	WATCH_UNTIL(rig, load(rig->b, WORD_A) != OLD);

	bool is_late = load(rig->a, WORD_A) != OLD;

	await_success(rig, rig->a);
	assert_int_equal(load(rig->a, WORD_A), OLD);
	assert_int_equal(load(rig->b, WORD_A), OLD + NEW);
	return is_late;
}

TEST(the_result_of_an_atomic_is_stored_late)
{
	litmus(MAY_WITHIN_A_HOST, IBV_QPT_RC, result_comes_after_the_effect, NULL);
}

static struct endpoint *sibling_of(const struct endpoint *endpoint)
{
	return ENDPOINT(.context = endpoint->context, .pd = endpoint->pd,
			.send_cq = endpoint->send_cq, .recv_cq = endpoint->recv_cq);
}

static bool second_qp_passes(struct rig *rig, const void *argument)
{
	(void)argument;
	if (!rig->extra) {
		rig->extra = sibling_of(rig->a);
		connect_pair(rig->extra, sibling_of(rig->b));
	}
	post_op(rig->a, IBV_WR_RDMA_WRITE, 8);
	post_op(rig->extra, IBV_WR_RDMA_WRITE, 8);

	bool has_passed = await_success(rig, rig->a).qp_num != rig->a->qp->qp_num;

	await_success(rig, rig->a);
	return has_passed;
}

TEST(qps_on_one_cq_pass_one_another)
{
	litmus(MAY, IBV_QPT_RC, second_qp_passes, NULL);
}

static bool reply_completes_first(struct rig *rig, const void *argument)
{
	(void)argument;
	post_receive(rig->a, 8);
	post_receive(rig->b, 8);
	post_op(rig->a, IBV_WR_SEND, 8);
	await_success(rig, rig->b);
	post_op(rig->b, IBV_WR_SEND, 8);

	bool is_reply = await_success(rig, rig->a).opcode == IBV_WC_RECV;

	await_success(rig, rig->a);
	await_success(rig, rig->b);
	return is_reply;
}

TEST(a_reply_completes_before_the_send_that_caused_it)
{
	litmus(MAY, IBV_QPT_RC, reply_completes_first, NULL);
}

static void reconnect(struct rig *rig)
{
	move_to(rig->a, IBV_QPS_RESET);
	move_to(rig->b, IBV_QPS_RESET);
	connect_pair(rig->a, rig->b);
}

enum stop {
	MOVE_TO_ERR,
	DESTROY,
	DEREGISTER
};

static const struct cut {
	const char *name;
	enum stop stop;
	bool awaits_completion;
} cuts[] = {
	{ "by_err", MOVE_TO_ERR, false },
	{ "by_destroying", DESTROY, false },
	{ "by_deregistering", DEREGISTER, false },
	{ "not_by_err_once_complete", MOVE_TO_ERR, true },
	{ "not_by_destroying_once_complete", DESTROY, true },
	{ "not_by_deregistering_once_complete", DEREGISTER, true },
};

static bool write_is_lost(struct rig *rig, const void *argument)
{
	const struct cut *cut = argument;
	struct endpoint *a = rig->a;
	struct ibv_mr *mr = make_mr(a->pd, a->buffer, 8, 0);
	struct request request = make_request(a, IBV_WR_RDMA_WRITE, 8);

	store(a, 0, NEW);
	store(rig->b, 0, OLD);
	request.sge.lkey = mr->lkey;
	post(a, request);
	if (cut->awaits_completion)
		await_success(rig, a);
	if (cut->stop == MOVE_TO_ERR)
		move_to(a, IBV_QPS_ERR);
	if (cut->stop == DESTROY) {
		struct ibv_qp_init_attr init = { .send_cq = a->send_cq,
						 .recv_cq = a->recv_cq,
						 .cap = a->cap,
						 .qp_type = IBV_QPT_RC };

		release(a->qp);
		a->qp = own_qp(ibv_create_qp(a->pd, &init));
	}
	release(mr);
	if (!cut->awaits_completion && cut->stop != DESTROY) {
		enum ibv_wc_status status = await_any(rig, a->send_cq).status;

		if (status)
			assert_int_equal(status, cut->stop == DEREGISTER ? IBV_WC_LOC_PROT_ERR
									 : IBV_WC_WR_FLUSH_ERR);
	}
	reconnect(rig);
	return load(rig->b, 0) != NEW;
}

TEST_EACH(work_is_cut_off, cuts)
{
	litmus(row->awaits_completion ? NEVER : MAY, IBV_QPT_RC, write_is_lost, row);
}

/* The failure must reach the request that caused it, though its neighbours are under way too. */
static bool wrong_request_fails(struct rig *rig, const void *argument)
{
	struct request bad = make_request(rig->a, IBV_WR_RDMA_WRITE, 8);
	static const enum ibv_wc_status expected[] = { IBV_WC_SUCCESS, IBV_WC_SUCCESS,
						       IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR };
	bool is_wrong = false;

	(void)argument;
	bad.wr.wr.rdma.rkey++;
	store(rig->a, WORD_A, NEW);
	store(rig->b, WORD_A, OLD);
	post_op(rig->a, IBV_WR_RDMA_READ, BULK);
	post(rig->a, request_between(rig->a, IBV_WR_RDMA_WRITE, WORD_B, WORD_B, 8));
	post(rig->a, bad);
	post(rig->a, request_between(rig->a, IBV_WR_RDMA_WRITE, WORD_A, WORD_A, 8));
	for (size_t i = 0; i < COUNT_OF(expected); i++)
		is_wrong |= await_any(rig, rig->a->send_cq).status != expected[i];
	expect_event(rig->b->context, IBV_EVENT_QP_ACCESS_ERR);
	reconnect(rig);
	return is_wrong || load(rig->b, WORD_A) != OLD;
}

TEST(an_error_spares_those_before_it_and_flushes_those_behind)
{
	litmus(NEVER, IBV_QPT_RC, wrong_request_fails, NULL);
}

enum giving_back {
	KEEP,
	UNMAP,
	DISCARD,
	DISCARD_SHARED,
	DISCARD_AND_REGISTER
};

static const struct staleness {
	const char *name;
	enum giving_back way;
	enum verdict verdict;
} stalenesses[] = {
	{ "after_munmap", UNMAP, MAY },
	{ "after_dontneed", DISCARD, MAY },
	{ "not_if_kept", KEEP, NEVER },
	{ "not_in_a_shared_mapping", DISCARD_SHARED, NEVER },
	{ "not_if_registered_again", DISCARD_AND_REGISTER, NEVER },
};

static bool sends_stale_bytes(struct rig *rig, const void *argument)
{
	enum giving_back way = ((const struct staleness *)argument)->way;
	uint8_t *block = map_memory(BULK, way == DISCARD_SHARED ? MAP_SHARED : MAP_PRIVATE);
	struct request request = make_request(rig->a, IBV_WR_RDMA_WRITE, BULK);

	memset(block, OLD, BULK);

	struct ibv_mr *mr = make_mr(rig->a->pd, block, BULK, IBV_ACCESS_LOCAL_WRITE);

	if (way == UNMAP)
		assert_ptr_equal(mmap(block, BULK, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
				 block);
	else if (way != KEEP)
		assert_int_equal(madvise(block, BULK, MADV_DONTNEED), 0);
	if (way == DISCARD_AND_REGISTER)
		mr = make_mr(rig->a->pd, block, BULK, IBV_ACCESS_LOCAL_WRITE);
	memset(block, NEW, BULK);
	request.sge = (struct ibv_sge){ (uintptr_t)block, BULK, mr->lkey };
	post(rig->a, request);
	await_success(rig, rig->a);
	expect_filled(block, BULK, NEW);
	return memcmp(rig->b->buffer, block, BULK) != 0;
}

TEST_EACH(an_mr_is_stale, stalenesses)
{
	litmus(row->verdict, IBV_QPT_RC, sends_stale_bytes, row);
}

enum {
	RNR_CODE_82_MS = 26,
	TIMEOUT_CODE_67_MS = 14
};

TEST(an_rnr_timer_takes_its_full_time)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();

	b->attr.min_rnr_timer = RNR_CODE_82_MS;
	connect_pair(a, b);
	/* On a busy machine the receive may be there before the first attempt. */
	for (int round = 0; round < 50; round++) {
		uint64_t start = now_us();

		post_op(a, IBV_WR_SEND, 8);
		sleep_ms(15);
		post_receive(b, 8);

		uint64_t posted = now_us();

		expect_send(a, IBV_WC_SUCCESS);
		expect_receive(b, IBV_WC_SUCCESS);
		if (now_us() - start >= 81000 && now_us() - posted >= 20000)
			return;
	}
	FAIL("every SEND came as soon as its receive");
}

TEST(a_retry_timer_takes_its_full_time)
{
	for (int round = 0; round < 50; round++) {
		struct endpoint *a = ENDPOINT(), *b = ENDPOINT();
		uint64_t start = now_us();

		a->attr.timeout = TIMEOUT_CODE_67_MS;
		connect_to(a, endpoint_address(b));
		post_op(a, IBV_WR_RDMA_WRITE, 8);
		sleep_ms(20);
		connect_to(b, endpoint_address(a));

		uint64_t connected = now_us();

		expect_send(a, IBV_WC_SUCCESS);
		if (now_us() - start >= 67000 && now_us() - connected >= 20000)
			return;
	}
	FAIL("every WRITE came as soon as its responder");
}

TEST(requests_finish_with_no_further_call)
{
	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();

	connect_pair(a, b);
	for (uint64_t round = 1; round <= 20; round++) {
		store(b, WORD_A, round);
		post(a, request_between(a, IBV_WR_RDMA_READ, WORD_A, WORD_A, 8));

		struct request echo = request_between(a, IBV_WR_RDMA_WRITE, WORD_A, WORD_B, 8);

		echo.wr.send_flags |= IBV_SEND_FENCE;
		post(a, echo);
		WAIT_UNTIL(load(b, WORD_B) == round);
		expect_send(a, IBV_WC_SUCCESS);
		expect_send(a, IBV_WC_SUCCESS);
	}
}

static void write_and_exit(struct peer *parent, const void *argument)
{
	struct endpoint *a = ENDPOINT();

	(void)argument;
	connect_peer(a, parent);
	/* By now this process can reach the other's memory. */
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	expect_send(a, IBV_WC_SUCCESS);
	store(a, 0, NEW);
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	exit(0);
}

TEST(a_request_goes_out_though_its_process_exits)
{
	struct peer *peer = peer_start(write_and_exit, NULL);
	struct endpoint *b = ENDPOINT();

	connect_peer(b, peer);
	WAIT_UNTIL(load(b, 0) == NEW);
}

int main(int argc, char **argv)
{
	setenv("VERBENA_QUIET", "1", 0);
	return run_hostile_suite(argc, argv, "all");
}
