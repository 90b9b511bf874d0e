/* RC over a network that loses, delays and doubles packets, in simulated time. */
#include "base/clock.h"
#include "protocol/network.h"

enum {
	SEEDS = 1000,
	STEPS = 16,
	SLOT = 5000, /* at the smallest MTU, a READ of this size is asked for in pieces */
	USED = 0xee,
};

/* Each request has slots of its own, so its effect can be told from every other's. */
struct memory {
	uint64_t counter;
	uint8_t local[STEPS][SLOT], remote[STEPS][SLOT];
};

struct step {
	enum ibv_wr_opcode opcode;
	uint32_t length;
	uint64_t value; /* the data's pattern, or what an atomic must find */
	uint64_t post_at, receive_at;
};

/* The traffic that one endpoint asks for. Each cursor is an index of `steps`. */
struct direction {
	struct endpoint *from, *to;
	struct memory *memory;
	struct ibv_mr *mr;
	struct step steps[STEPS];
	size_t posted, offered, completed;
	uint64_t atomics;
};

static struct network *network;
static struct direction directions[2];

static void set_up(void)
{
	choose_wire();

	struct ibv_pd *pd = make_pd(open_device(0));
	struct endpoint *ends[] = { ENDPOINT(.pd = pd), ENDPOINT(.pd = pd) };

	network = make_network(pd->context);
	for (int i = 0; i < 2; i++) {
		struct memory *memory = heap_memory(sizeof(*memory));

		directions[i] = (struct direction){
			.from = ends[i],
			.to = ends[!i],
			.memory = memory,
			.mr = make_mr(pd, memory, sizeof(*memory), FULL_ACCESS),
		};
	}
}

static void reconnect(void)
{
	enum ibv_mtu mtu = random_between(IBV_MTU_256, IBV_MTU_1024);

	empty_network(network);
	for (int i = 0; i < 2; i++) {
		struct endpoint *end = directions[i].from;

		move_to(end, IBV_QPS_RESET);
		end->attr.path_mtu = mtu;
		/* Most runs cross the end of the PSN space. */
		end->attr.sq_psn = VB_PSN_MASK - random_size(200);
		end->attr.max_rd_atomic = random_between(1, VB_MOST_FETCHES);
		end->attr.max_dest_rd_atomic = VB_MOST_FETCHES;
		end->attr.min_rnr_timer = random_below(32);
	}
	connect_pair(directions[0].from, directions[1].from);
}

static uint8_t *source_of(const struct direction *way, size_t i)
{
	return way->steps[i].opcode == IBV_WR_RDMA_READ ? way->memory->remote[i]
							: way->memory->local[i];
}

static uint8_t *sink_of(const struct direction *way, size_t i)
{
	return way->steps[i].opcode == IBV_WR_RDMA_READ || is_atomic(way->steps[i].opcode)
		       ? way->memory->local[i]
		       : way->memory->remote[i];
}

static void plan(struct direction *way)
{
	way->posted = way->offered = way->completed = way->atomics = 0;
	memset(way->memory, 0, sizeof(*way->memory));
	for (size_t i = 0; i < STEPS; i++) {
		struct step *step = &way->steps[i];

		*step = (struct step){
			.opcode = random_below(IBV_WR_ATOMIC_FETCH_AND_ADD + 1),
			.length = random_below(4) ? random_size(SLOT) : random_below(SLOT),
			.value = random_next(),
			.post_at = network->now + i * random_size(VB_MILLISECOND),
			.receive_at = network->now + random_size(100 * VB_MILLISECOND),
		};
		if (is_atomic(step->opcode)) {
			step->length = sizeof(uint64_t);
			step->value = way->atomics++;
		} else {
			fill_pattern(source_of(way, i), step->length, step->value);
		}
	}
}

static void post_step(const struct direction *way, size_t i)
{
	const struct step *step = &way->steps[i];
	struct request request = make_request(way->from, step->opcode, step->length);
	const void *target = way->memory->remote[i];

	request.wr.wr_id = request.wr.imm_data = i;
	request.sge =
		(struct ibv_sge){ (uintptr_t)way->memory->local[i], step->length, way->mr->lkey };
	if (is_atomic(step->opcode))
		target = &way->memory->counter;
	if (step->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
		request.wr.wr.atomic.compare_add = step->value;
		request.wr.wr.atomic.swap = step->value + 1;
	}
	set_target(&request, (uintptr_t)target, way->mr->rkey);
	REQUIRE(queue_request(way->from, request));
}

/* Returns when there is more to post. */
static uint64_t post_what_is_due(struct direction *way)
{
	while (way->posted < STEPS && way->steps[way->posted].post_at <= network->now)
		post_step(way, way->posted++);
	for (; way->offered < STEPS && way->steps[way->offered].receive_at <= network->now;
	     way->offered++) {
		struct ibv_sge sge = { (uintptr_t)way->memory->remote[way->offered], SLOT,
				       way->mr->lkey };

		if (consumes_receive(way->steps[way->offered].opcode))
			REQUIRE(!try_post_receive(way->to, way->offered, &sge, 1));
	}
	return VB_MIN(way->posted < STEPS ? way->steps[way->posted].post_at : VB_NEVER,
		      way->offered < STEPS ? way->steps[way->offered].receive_at : VB_NEVER);
}

static void check_receive(const struct direction *way, size_t i)
{
	struct ibv_wc wc;

	assert_int_equal(ibv_poll_cq(way->to->recv_cq, 1, &wc), 1);
	assert_int_equal(wc.status, IBV_WC_SUCCESS);
	assert_int_equal(wc.wr_id, i);
	assert_int_equal(wc.byte_len, way->steps[i].length);
	if (way->steps[i].opcode != IBV_WR_SEND)
		assert_int_equal(wc.imm_data, i);
}

/* The data is then overwritten, so that a second delivery would show. */
static void check_completion(const struct direction *way, size_t i)
{
	const struct step *step = &way->steps[i];

	assert_int_equal(expect_send(way->from, IBV_WC_SUCCESS).wr_id, i);
	if (consumes_receive(step->opcode))
		check_receive(way, i);
	if (is_atomic(step->opcode))
		assert_memory_equal(sink_of(way, i), &step->value, sizeof(step->value));
	else
		REQUIRE(!memcmp(sink_of(way, i), source_of(way, i), step->length));
	memset(sink_of(way, i), USED, step->length);
}

static uint32_t unfinished(const struct endpoint *endpoint)
{
	return vb_sq_posted(&record_of(endpoint)->sq) - record_of(endpoint)->sq.completed;
}

/* Returns when it has more to do of its own accord. */
static uint64_t take_turn(struct direction *way)
{
	uint64_t posts_at = post_what_is_due(way);
	uint64_t runs_at = run_requester(way->from, &network->outbox, network->now);

	while (way->completed < way->posted - unfinished(way->from))
		check_completion(way, way->completed++);
	return VB_MIN(posts_at, runs_at);
}

static void check_nothing_happened_twice(const struct direction *way)
{
	static uint8_t expected[SLOT];
	struct ibv_wc wc;

	assert_int_equal(way->completed, STEPS);
	assert_int_equal(way->memory->counter, way->atomics);
	assert_int_equal(ibv_poll_cq(way->to->recv_cq, 1, &wc), 0);
	for (size_t i = 0; i < STEPS; i++) {
		memset(expected, 0, SLOT);
		memset(expected, USED, way->steps[i].length);
		REQUIRE(!memcmp(sink_of(way, i), expected, SLOT));
	}
}

static void simulate(void)
{
	uint64_t deadline = network->now + 60000 * VB_MILLISECOND;

	reconnect();
	plan(&directions[0]);
	plan(&directions[1]);
	for (;;) {
		uint64_t first = take_turn(&directions[0]);
		uint64_t second = take_turn(&directions[1]);

		if (VB_MIN(first, second) == VB_NEVER && !network->count)
			break;
		advance_network(network, VB_MIN(first, second));
		REQUIRE(network->now < deadline);
	}
	check_nothing_happened_twice(&directions[0]);
	check_nothing_happened_twice(&directions[1]);
}

TEST(rc_delivers_every_byte_once_and_in_order)
{
	set_up();
	for (unsigned seed = 0; seed < SEEDS; seed++) {
		note_case("seed %u", seed);
		random_restart(seed);
		network->lost_percent = random_size(25);
		network->late_percent = random_size(50);
		network->doubled_percent = random_size(50);
		simulate();
	}
}

static void run_until_finished(struct endpoint *endpoint)
{
	for (uint64_t due;
	     (due = run_requester(endpoint, &network->outbox, network->now)) != VB_NEVER;)
		advance_network(network, due);
}

static const struct {
	const char *name;
	enum ibv_wr_opcode opcode;
	uint32_t length;
} operations[] = {
	{ "SEND", IBV_WR_SEND, SLOT },
	{ "WRITE", IBV_WR_RDMA_WRITE, SLOT },
	{ "READ", IBV_WR_RDMA_READ, SLOT },
	{ "FETCH_ADD", IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof(uint64_t) },
};

TEST_EACH(a_partition_uses_up_the_retries, operations)
{
	set_up();
	reconnect();

	struct endpoint *end = directions[0].from;
	uint64_t patience = (end->attr.retry_cnt + 1) * vb_ack_timeout(&end->attr);

	REQUIRE(queue_request(end, make_request(end, IBV_WR_RDMA_WRITE, SLOT)));
	run_until_finished(end);
	expect_send(end, IBV_WC_SUCCESS);

	uint64_t cut_at = network->now;

	network->lost_percent = 100;
	for (int i = 0; i < 2; i++)
		REQUIRE(queue_request(end, make_request(end, row->opcode, row->length)));
	run_until_finished(end);
	expect_send(end, IBV_WC_RETRY_EXC_ERR);
	expect_state(end, IBV_QPS_ERR);
	assert_in_range(network->now - cut_at, patience, patience + patience / 10);
}

static bool has_endless_backlog(void)
{
	return true;
}

/* Runs a WRITE until a little after its retries are used up, and returns that time. */
static uint64_t outlast_retries_with_backlog(struct endpoint *end)
{
	uint64_t until = network->now + vb_retry_patience(&end->attr) + 100 * VB_MILLISECOND;

	network->outbox.has_backlog = has_endless_backlog;
	REQUIRE(queue_request(end, make_request(end, IBV_WR_RDMA_WRITE, sizeof(uint64_t))));
	while (network->now < until)
		advance_network(network, run_requester(end, &network->outbox, network->now));
	expect_state(end, IBV_QPS_RTS);
	return until;
}

TEST(an_answer_that_waits_unread_counts_after_the_retries)
{
	set_up();
	reconnect();

	struct endpoint *end = directions[0].from;

	network->stalled_until = network->now + vb_retry_patience(&end->attr) + VB_SECOND / 2;
	outlast_retries_with_backlog(end);
	run_until_finished(end);
	expect_send(end, IBV_WC_SUCCESS);
}

TEST(a_backlog_buys_no_further_retry)
{
	set_up();
	reconnect();

	struct endpoint *end = directions[0].from;

	network->lost_percent = 100;

	uint64_t healed_at = outlast_retries_with_backlog(end);

	network->lost_percent = 0;
	run_until_finished(end);
	expect_send(end, IBV_WC_RETRY_EXC_ERR);
	assert_in_range(network->now, healed_at, healed_at + VB_SECOND + VB_SECOND / 10);
}

TEST(a_receiver_that_is_never_ready_uses_up_the_rnr_retries)
{
	set_up();

	struct endpoint *end = directions[0].from;

	end->attr.rnr_retry = 3;
	reconnect();

	uint64_t patience = 3 * vb_rnr_delay(directions[0].to->attr.min_rnr_timer);

	REQUIRE(queue_request(end, make_request(end, IBV_WR_SEND, SLOT)));
	run_until_finished(end);
	expect_send(end, IBV_WC_RNR_RETRY_EXC_ERR);
	REQUIRE(network->now >= patience);
}

TEST_EACH(a_faultless_network_carries_no_packet_twice, operations)
{
	set_up();
	reconnect();

	struct endpoint *end = directions[0].from;
	uint32_t packets = vb_packets_in(row->length, end->attr.path_mtu);

	post_receive(directions[0].to, SLOT);
	REQUIRE(queue_request(end, make_request(end, row->opcode, row->length)));
	run_until_finished(end);
	expect_send(end, IBV_WC_SUCCESS);
	/* One packet in sixteen, and the last, has another going the other way. */
	assert_in_range(network->sent, packets + 1, packets + packets / 16 + 1);
}
