/* A request that has succeeded many times is still checked as strictly as the first. */
#include "verbs/pair.h"

#include <sys/mman.h>

enum {
	REPEATS = 40,
	SIZE = 16384,
	STALE = 0x55,
	FRESH = 0xaa,
};

struct scene {
	struct pair pair;
	struct request request;
	struct ibv_sge receive;
};

static void take_rights(struct endpoint *owner)
{
	assert_int_equal(ibv_rereg_mr(owner->mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0), 0);
}

static void change_nothing(struct scene *scene)
{
	(void)scene;
}

static void deregister_own(struct scene *scene)
{
	release(scene->pair.a->mr);
}

static void deregister_theirs(struct scene *scene)
{
	release(scene->pair.b->mr);
}

static void take_own_rights(struct scene *scene)
{
	take_rights(scene->pair.a);
	scene->request.sge.lkey = scene->pair.a->mr->lkey;
}

static void take_their_rights(struct scene *scene)
{
	take_rights(scene->pair.b);
}

static void close_their_qp(struct scene *scene)
{
	scene->pair.b->attr.qp_access_flags = 0;
	assert_int_equal(try_modify(scene->pair.b, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_ACCESS_FLAGS),
			 0);
}

static void fail_their_qp(struct scene *scene)
{
	fail_a_send(scene->pair.b);
}

static void destroy_their_qp(struct scene *scene)
{
	release(scene->pair.b->qp);
	scene->pair.b->qp = NULL;
}

static void expect_another_psn(struct scene *scene)
{
	move_to(scene->pair.b, IBV_QPS_RESET);
	scene->pair.b->attr.rq_psn = (query_qp(scene->pair.a->qp).sq_psn - 1000) & 0xffffff;
	move_to(scene->pair.b, IBV_QPS_RTS);
}

static void overrun_own(struct scene *scene)
{
	scene->request.sge.addr += SIZE - scene->request.sge.length + 1;
}

static void overrun_theirs(struct scene *scene)
{
	scene->request.wr.wr.rdma.remote_addr += SIZE - scene->request.sge.length + 1;
	scene->receive.addr += SIZE - scene->request.sge.length + 1;
}

static void underrun_theirs(struct scene *scene)
{
	scene->request.wr.wr.rdma.remote_addr--;
	scene->receive.addr--;
}

static void alter_their_key(struct scene *scene)
{
	scene->request.wr.wr.rdma.rkey ^= 1;
	scene->receive.lkey ^= 1;
}

static void shorten_the_receive(struct scene *scene)
{
	scene->receive.length--;
}

#define OK IBV_WC_SUCCESS
#define ALL(status)                    \
	{                              \
		status, status, status \
	}
#define DENIED                                                                  \
	{                                                                       \
		IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR, IBV_WC_REM_OP_ERR \
	}
#define CHANGE(function, ...)                    \
	{                                        \
#function, function, __VA_ARGS__ \
	}

static const enum ibv_wr_opcode repeated[] = { IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND };

static const struct change {
	const char *name;
	void (*make)(struct scene *scene);
	enum ibv_wc_status statuses[COUNT_OF(repeated)];
} changes[] = {
	CHANGE(change_nothing, ALL(OK)),
	CHANGE(deregister_own, ALL(IBV_WC_LOC_PROT_ERR)),
	CHANGE(deregister_theirs, DENIED),
	CHANGE(take_own_rights, { OK, IBV_WC_LOC_PROT_ERR, OK }),
	CHANGE(take_their_rights, DENIED),
	CHANGE(close_their_qp, { IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_INV_REQ_ERR, OK }),
	CHANGE(fail_their_qp, ALL(IBV_WC_RETRY_EXC_ERR)),
	CHANGE(destroy_their_qp, ALL(IBV_WC_RETRY_EXC_ERR)),
	CHANGE(expect_another_psn, ALL(IBV_WC_RETRY_EXC_ERR)),
	CHANGE(overrun_own, ALL(IBV_WC_LOC_PROT_ERR)),
	CHANGE(overrun_theirs, DENIED),
	CHANGE(underrun_theirs, DENIED),
	CHANGE(alter_their_key, DENIED),
	CHANGE(shorten_the_receive, { OK, OK, IBV_WC_REM_INV_REQ_ERR }),
};

static struct pair repeat(struct pair pair, enum ibv_wr_opcode opcode, uint32_t length)
{
	for (int i = 0; i < REPEATS; i++) {
		post(pair.a, prepare(pair, opcode, length));
		finish(pair, opcode);
	}
	return pair;
}

static struct pair impatient_pair(void)
{
	struct pair pair = UNCONNECTED_PAIR(.size = SIZE);

	give_up_quickly(pair.a);
	return pair_connect(pair);
}

static void try_change(const struct change *change, size_t column, uint32_t length)
{
	enum ibv_wr_opcode opcode = repeated[column];
	struct pair pair = repeat(impatient_pair(), opcode, length);
	struct scene scene = { pair, make_request(pair.a, opcode, length),
			       buffer_sge(pair.b, 0, length) };
	uint8_t *target = (opcode == IBV_WR_RDMA_READ ? pair.a : pair.b)->buffer;
	enum ibv_wc_status status = change->statuses[column];

	memset(pair.a->buffer, FRESH, SIZE);
	memset(pair.b->buffer, FRESH, SIZE);
	memset(target, STALE, SIZE);
	change->make(&scene);
	if (is_send(opcode) && pair.b->qp)
		post_receive_into(pair.b, scene.receive);
	post(pair.a, scene.request);
	expect_send(pair.a, status);
	if (is_send(opcode) && !status)
		assert_int_equal(expect_receive(pair.b, OK).byte_len, length);
	expect_filled(target, length, status ? STALE : FRESH);
	expect_filled(target + length, SIZE - length, STALE);
}

TEST_EACH(a_change_counts_at_once, changes)
{
	for (size_t column = 0; column < COUNT_OF(repeated); column++)
		try_change(row, column, column % 2 ? 8 : 200);
}

TEST(a_key_that_served_one_operation_lends_no_rights_to_another)
{
	struct pair pair = repeat(impatient_pair(), IBV_WR_RDMA_WRITE, 8);
	struct ibv_mr *read_only =
		make_mr(pair.b->pd, pair.b->buffer, SIZE, IBV_ACCESS_REMOTE_READ);

	pair.a->remote.rkey = read_only->rkey;
	repeat(pair, IBV_WR_RDMA_READ, 8);
	post_op(pair.a, IBV_WR_RDMA_WRITE, 8);
	expect_send(pair.a, IBV_WC_REM_ACCESS_ERR);
}

TEST(memory_that_has_been_unmapped_is_left_alone)
{
	uint8_t *pages = map_memory(SIZE, MAP_SHARED);
	struct pair pair = { ENDPOINT(), ENDPOINT(.buffer = pages, .size = SIZE) };

	repeat(pair_connect(pair), IBV_WR_RDMA_WRITE, 8);
	REQUIRE(mmap(pages, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
		     -1, 0) == pages);
	memset(pair.a->buffer, FRESH, 8);
	post_op(pair.a, IBV_WR_RDMA_WRITE, 8);
	next_completion(pair.a->send_cq);
	expect_filled(pages, SIZE, 0);
}

TEST(completions_keep_their_details)
{
	struct pair pair = PAIR();

	for (uint32_t length = 1; length < 200; length++) {
		bool has_immediate = length % 3;
		uint64_t receive = post_receive(pair.b, 256);

		fill_pattern(pair.a->buffer, length, length);
		post_op(pair.a, has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND, length);
		expect_send(pair.a, OK);

		struct ibv_wc wc = expect_receive(pair.b, OK);

		REQUIRE(wc.wr_id == receive && wc.byte_len == length && wc.opcode == IBV_WC_RECV);
		REQUIRE(wc.qp_num == pair.b->qp->qp_num);
		assert_int_equal(wc.wc_flags, has_immediate ? IBV_WC_WITH_IMM : 0);
		REQUIRE(!has_immediate || be32toh(wc.imm_data) == IMMEDIATE);
		expect_pattern(pair.b->buffer, length, length);
	}
	assert_int_equal(query_qp(pair.a->qp).sq_psn, query_qp(pair.b->qp).rq_psn);
}

TEST(a_limit_that_is_armed_late_still_fires)
{
	struct ibv_srq *srq = make_srq(make_pd(open_device(0)), 16, 1);
	struct pair pair = pair_connect((struct pair){ ENDPOINT(), ENDPOINT(.srq = srq) });

	repeat(pair, IBV_WR_SEND, 8);
	post_receive(pair.b, 8);
	assert_int_equal(
		ibv_modify_srq(srq, &(struct ibv_srq_attr){ .srq_limit = 1 }, IBV_SRQ_LIMIT), 0);
	post_op(pair.a, IBV_WR_SEND, 8);
	expect_event(srq->context, IBV_EVENT_SRQ_LIMIT_REACHED);
}

static void be_a_target(struct peer *parent, const void *argument)
{
	(void)argument;
	connect_peer(ENDPOINT(), parent);
	peer_linger(parent);
}

TEST(a_peer_that_is_killed_stops_answering)
{
	struct peer *target = peer_start(be_a_target, NULL);
	struct pair pair = { .a = ENDPOINT() };

	give_up_quickly(pair.a);
	connect_peer(pair.a, target);
	repeat(pair, IBV_WR_RDMA_WRITE, 8);
	peer_kill(target);
	post_op(pair.a, IBV_WR_RDMA_WRITE, 8);
	expect_send(pair.a, IBV_WC_RETRY_EXC_ERR);
}
