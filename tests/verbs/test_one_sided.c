/* One-sided operations need nothing from the target process, and end when it says so. */
#include "verbs/memory_kinds.h"
#include "verbs/pair.h"

#include <stdatomic.h>

enum {
	SIZE = 5 * 4096 + 104,
	/* The first and the last word are counters; the bytes between them are data. */
	DATA = SIZE - 16,
};

struct target {
	const struct memory_kind *memory;
	bool spins;
};

static struct endpoint *open_target(const struct memory_kind *memory, size_t size)
{
	return ENDPOINT(.buffer = memory->allocate(size), .size = size);
}

static _Atomic uint64_t *word_at(const struct endpoint *endpoint, size_t offset)
{
	return (void *)(endpoint->buffer + offset);
}

static void run_at(struct endpoint *a, enum ibv_wr_opcode opcode, size_t offset, uint32_t length)
{
	struct request request = make_request(a, opcode, length);

	set_target(&request, a->remote.buffer + offset, a->remote.rkey);
	post(a, request);
	expect_send(a, IBV_WC_SUCCESS);
}

static void be_a_target(struct peer *parent, const void *argument)
{
	const struct target *target = argument;
	struct endpoint *b = open_target(target->memory, SIZE);

	fill_pattern(b->buffer + 8, DATA, 1);
	connect_peer(b, parent);
	while (target->spins && !*word_at(b, SIZE - 8))
		continue;
	peer_linger(parent);
	expect_pattern(b->buffer + 8, DATA, 2);
	assert_int_equal(*word_at(b, 0), 2);
	assert_int_equal(*word_at(b, SIZE - 8), 1);
}

static void operate_on(struct target target, bool stopped)
{
	struct peer *peer = peer_start(be_a_target, &target);
	struct endpoint *a = ENDPOINT(.size = SIZE);

	connect_peer(a, peer);
	if (stopped)
		peer_stop(peer);
	run_at(a, IBV_WR_RDMA_READ, 8, DATA);
	expect_pattern(a->buffer, DATA, 1);
	fill_pattern(a->buffer, DATA, 2);
	run_at(a, IBV_WR_RDMA_WRITE, 8, DATA);
	run_at(a, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 8);
	run_at(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
	assert_int_equal(*word_at(a, 0), 1);
	run_at(a, IBV_WR_ATOMIC_FETCH_AND_ADD, SIZE - 8, 8);
	if (stopped)
		peer_continue(peer);
}

TEST_EACH(operations_complete_while_the_target_spins, memory_kinds)
{
	operate_on((struct target){ row, true }, false);
}

TEST_EACH(operations_complete_while_the_target_sleeps, memory_kinds)
{
	operate_on((struct target){ row, false }, false);
}

TEST_EACH(operations_complete_while_the_target_is_stopped, memory_kinds)
{
	operate_on((struct target){ row, false }, true);
}

static void register_late(struct peer *parent, const void *argument)
{
	const struct memory_kind *memory = argument;
	struct endpoint *b = ENDPOINT(.buffer = heap_memory(8), .size = 8);

	connect_peer(b, parent);

	void *late = memory->allocate(SIZE);

	peer_tell(parent, make_mr(b->pd, late, SIZE, FULL_ACCESS)->rkey);
	peer_tell(parent, (uintptr_t)late);
	peer_linger(parent);
	expect_pattern(late, SIZE, 1);
}

TEST_EACH(memory_registered_after_connecting_is_in_reach_of_a_stopped_target, memory_kinds)
{
	struct peer *peer = peer_start(register_late, row);
	struct endpoint *a = ENDPOINT(.size = SIZE);

	connect_peer(a, peer);
	a->remote.rkey = (uint32_t)peer_hear(peer);
	a->remote.buffer = peer_hear(peer);
	peer_stop(peer);
	fill_pattern(a->buffer, SIZE, 1);
	run_at(a, IBV_WR_RDMA_WRITE, 0, SIZE);
	peer_continue(peer);
}

/* Keeps busy with verbs on the very QP, so that a stop is likely to catch it inside one. */
static void stay_busy(struct peer *parent, const void *argument)
{
	struct endpoint *b = open_target(argument, SIZE);

	connect_peer(b, parent);
	for (;;) {
		run_at(b, IBV_WR_RDMA_WRITE, 8, 64);
		query_qp(b->qp);
		release(make_mr(b->pd, b->buffer, 64, FULL_ACCESS));
	}
}

TEST_EACH(a_target_stopped_inside_a_verb_holds_nothing_up, memory_kinds)
{
	struct peer *peer = peer_start(stay_busy, row);
	struct endpoint *a = ENDPOINT(.size = SIZE);

	connect_peer(a, peer);
	for (int round = 0; round < 30; round++) {
		sleep_us(random_below(200));
		peer_stop(peer);
		for (size_t i = 0; i < COUNT_OF(one_sided_operations); i++)
			run_at(a, one_sided_operations[i].opcode, 0, 8);
		peer_continue(peer);
	}
	peer_kill(peer);
}

enum {
	WATCHED_WRITES = 60,
	WATCHED_SIZE = 256 << 10,
};

static uint32_t next_watched_length(void)
{
	return 1 + (uint32_t)random_size(WATCHED_SIZE - 1);
}

static void watch_the_last_byte(struct peer *parent, const void *argument)
{
	struct endpoint *b = open_target(argument, WATCHED_SIZE);

	connect_peer(b, parent);
	for (int round = 1; round <= WATCHED_WRITES; round++) {
		uint32_t length = next_watched_length();
		const _Atomic uint8_t *last = (void *)(b->buffer + length - 1);

		peer_tell(parent, 0);
		/*
		 * The watch has to be close, or the rest could arrive unseen after the last byte.
		 */
		for (unsigned spins = 0; *last != round; spins++)
			if (spins > 200000)
				sleep_us(20);
		for (size_t back = 1; back <= length; back += 61)
			REQUIRE(b->buffer[length - back] == round);
		expect_filled(b->buffer, length, (uint8_t)round);
	}
	peer_linger(parent);
}

TEST_EACH(the_last_byte_of_a_write_is_stored_last, memory_kinds)
{
	struct peer *peer = peer_start(watch_the_last_byte, row);
	struct endpoint *a = ENDPOINT(.size = WATCHED_SIZE);

	connect_peer(a, peer);
	for (int round = 1; round <= WATCHED_WRITES; round++) {
		uint32_t length = next_watched_length();

		memset(a->buffer, round, length);
		peer_hear(peer);
		run_at(a, IBV_WR_RDMA_WRITE, 0, length);
	}
}

enum {
	ADDERS = 3,
	ADDITIONS = 1000,
};

static void add_by_swapping(struct endpoint *a)
{
	uint64_t guess;

	do {
		struct request request = make_request(a, IBV_WR_ATOMIC_CMP_AND_SWP, 8);

		guess = *word_at(a, 0);
		request.wr.wr.atomic.compare_add = guess;
		request.wr.wr.atomic.swap = guess + 1;
		post(a, request);
		expect_send(a, IBV_WC_SUCCESS);
	} while (*word_at(a, 0) != guess);
}

static void add_many_times(struct endpoint *a)
{
	for (int i = 0; i < ADDITIONS; i += 2) {
		run_at(a, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8);
		add_by_swapping(a);
	}
}

static void be_an_adder(struct peer *parent, const void *argument)
{
	struct endpoint *a = ENDPOINT();

	(void)argument;
	connect_peer(a, parent);
	peer_hear(parent);
	add_many_times(a);
}

TEST_EACH(atomics_from_several_processes_add_up_through_any_key, memory_kinds)
{
	struct peer *adders[ADDERS];

	for (size_t i = 0; i < ADDERS; i++)
		adders[i] = peer_start(be_an_adder, NULL);

	struct endpoint *local = ENDPOINT(), *target = open_target(row, SIZE);

	connect_pair(local, target);
	for (size_t i = 0; i < ADDERS; i++)
		connect_peer(ENDPOINT(.buffer = target->buffer, .size = i ? SIZE : 8), adders[i]);
	for (size_t i = 0; i < ADDERS; i++)
		peer_tell(adders[i], 0);
	add_many_times(local);
	peers_join_all();
	assert_int_equal(*word_at(target, 0), (ADDERS + 1) * ADDITIONS);
}

enum {
	FLOOD_SIZE = 128 << 10,
	FLOOD_ROUNDS = 8,
};

static void flood(struct peer *parent, const void *argument)
{
	struct endpoint *a = ENDPOINT(.size = FLOOD_SIZE);

	(void)argument;
	memset(a->buffer, 0xff, FLOOD_SIZE);
	give_up_quickly(a);
	for (int round = 0; round < FLOOD_ROUNDS; round++) {
		connect_peer(a, parent);
		do
			post_op(a, IBV_WR_RDMA_WRITE, FLOOD_SIZE);
		while (next_completion(a->send_cq).status == IBV_WC_SUCCESS);
		peer_sync(parent);
		move_to(a, IBV_QPS_RESET);
	}
}

static void expect_flood_to_end(const struct memory_kind *memory, void (*end)(struct endpoint *b))
{
	struct peer *peer = peer_start(flood, NULL);

	for (int round = 0; round < FLOOD_ROUNDS; round++) {
		struct endpoint *b = open_target(memory, FLOOD_SIZE);

		connect_peer(b, peer);
		WAIT_UNTIL(*word_at(b, FLOOD_SIZE - 8));
		sleep_us(random_below(100));
		end(b);
		/* From the end, where a copy that is still running has yet to write. */
		for (size_t offset = FLOOD_SIZE; offset; offset -= 4096)
			memset(b->buffer + offset - 4096, 0, 4096);
		peer_sync(peer);
		expect_filled(b->buffer, FLOOD_SIZE, 0);
	}
}

static void deregister(struct endpoint *b)
{
	release(b->mr);
}

static void reset_qp(struct endpoint *b)
{
	move_to(b, IBV_QPS_RESET);
}

static void fail_qp(struct endpoint *b)
{
	move_to(b, IBV_QPS_ERR);
}

static void destroy_qp(struct endpoint *b)
{
	release(b->qp);
}

TEST_EACH(no_byte_lands_after_deregistration, memory_kinds)
{
	expect_flood_to_end(row, deregister);
}

TEST_EACH(no_byte_lands_after_a_reset, memory_kinds)
{
	expect_flood_to_end(row, reset_qp);
}

TEST_EACH(no_byte_lands_after_the_move_to_the_error_state, memory_kinds)
{
	expect_flood_to_end(row, fail_qp);
}

TEST_EACH(no_byte_lands_after_the_qp_is_destroyed, memory_kinds)
{
	expect_flood_to_end(row, destroy_qp);
}
