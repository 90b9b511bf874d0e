/* Each cell of the specification's table of which request may pass which, on one QP. */
#include "hostile/litmus.h"

#define SEND IBV_WR_SEND
#define WRITE IBV_WR_RDMA_WRITE
#define READ IBV_WR_RDMA_READ
#define ATOMIC IBV_WR_ATOMIC_FETCH_AND_ADD

enum {
	START = 1,
	FIRST = 0x10,
	SECOND = 0x200,
};

struct cell {
	const char *name;
	enum ibv_wr_opcode first, second;
	bool is_fenced;
	enum verdict verdict;
};

#define PLAIN(first, second, verdict)                                  \
	{                                                              \
#first "_then_" #second, first, second, false, verdict \
	}
#define FENCED(first, second)                                              \
	{                                                                  \
#first "_then_fenced_" #second, first, second, true, NEVER \
	}

static bool fetches(enum ibv_wr_opcode opcode)
{
	return opcode == READ || opcode == ATOMIC;
}

/* Both requests act on one word of b. Each has a word of its own in a. */
static void post_both(struct rig *rig, const struct cell *cell, size_t second_from)
{
	struct request second;

	store(rig->b, WORD_C, START);
	store(rig->a, WORD_A, FIRST);
	store(rig->a, WORD_B, SECOND);
	for (int i = (cell->first == SEND) + (cell->second == SEND); i--;)
		post_receive_into(rig->b, buffer_sge(rig->b, WORD_C, 8));
	post(rig->a, request_between(rig->a, cell->first, WORD_A, WORD_C, 8));
	second = request_between(rig->a, cell->second, second_from, WORD_C, 8);
	second.wr.send_flags |= cell->is_fenced ? IBV_SEND_FENCE : 0;
	post(rig->a, second);
}

/* Completions come in the order posted, whatever passes what. */
static void finish_both(struct rig *rig, const struct cell *cell)
{
	uint64_t first = await_success(rig, rig->a).wr_id;

	assert_true(await_success(rig, rig->a).wr_id > first);
	for (int i = (cell->first == SEND) + (cell->second == SEND); i--;)
		await_success(rig, rig->b);
}

static uint64_t after(enum ibv_wr_opcode opcode, uint64_t word, uint64_t operand)
{
	return opcode == READ ? word : opcode == ATOMIC ? word + operand : operand;
}

static bool acts_out_of_order(struct rig *rig, const void *argument)
{
	const struct cell *cell = argument;
	uint64_t between = after(cell->first, START, FIRST);

	post_both(rig, cell, WORD_B);
	finish_both(rig, cell);
	assert_int_equal(load(rig->b, WORD_C), after(cell->second, between, SECOND));
	if (fetches(cell->second))
		assert_int_equal(load(rig->a, WORD_B), between);
	return fetches(cell->first) && load(rig->a, WORD_A) != START;
}

/* A responder executes SENDs, WRITEs and atomics in order. Only a READ may be put off. */
static const struct cell at_the_responder[] = {
	PLAIN(SEND, SEND, NEVER),     PLAIN(SEND, WRITE, NEVER),   PLAIN(SEND, READ, NEVER),
	PLAIN(SEND, ATOMIC, NEVER),   PLAIN(WRITE, SEND, NEVER),   PLAIN(WRITE, WRITE, NEVER),
	PLAIN(WRITE, READ, NEVER),    PLAIN(WRITE, ATOMIC, NEVER), PLAIN(READ, SEND, MAY),
	PLAIN(READ, WRITE, MAY),      PLAIN(READ, READ, NEVER),	   PLAIN(READ, ATOMIC, MAY),
	PLAIN(ATOMIC, SEND, NEVER),   PLAIN(ATOMIC, WRITE, NEVER), PLAIN(ATOMIC, READ, NEVER),
	PLAIN(ATOMIC, ATOMIC, NEVER), FENCED(READ, SEND),	   FENCED(READ, WRITE),
	FENCED(READ, ATOMIC),
};

TEST_EACH(the_second_acts_first, at_the_responder)
{
	litmus(row->verdict, IBV_QPT_RC, acts_out_of_order, row);
}

static bool acts_before_the_result(struct rig *rig, const void *argument)
{
	const struct cell *cell = argument;
	uint64_t last = after(cell->second, after(cell->first, START, FIRST), SECOND);

	post_both(rig, cell, WORD_B);
	if (cell->second == READ)
		WATCH_UNTIL(rig, load(rig->a, WORD_B) != SECOND);
	else
		WATCH_UNTIL(rig, load(rig->b, WORD_C) == last);

	bool has_passed = load(rig->a, WORD_A) == FIRST;

	finish_both(rig, cell);
	return has_passed;
}

static const struct cell before_the_result[] = {
	PLAIN(READ, SEND, MAY_WITHIN_A_HOST),
	PLAIN(READ, WRITE, MAY_WITHIN_A_HOST),
	PLAIN(READ, ATOMIC, MAY_WITHIN_A_HOST),
	PLAIN(ATOMIC, SEND, MAY_WITHIN_A_HOST),
	PLAIN(ATOMIC, WRITE, MAY_WITHIN_A_HOST),
	PLAIN(ATOMIC, ATOMIC, MAY_WITHIN_A_HOST),
	PLAIN(READ, READ, NEVER),
	PLAIN(ATOMIC, READ, NEVER),
	FENCED(READ, SEND),
	FENCED(READ, WRITE),
	FENCED(READ, ATOMIC),
	FENCED(ATOMIC, SEND),
	FENCED(ATOMIC, WRITE),
	FENCED(ATOMIC, ATOMIC),
};

TEST_EACH(the_second_acts_before_the_first_has_its_result, before_the_result)
{
	litmus(row->verdict, IBV_QPT_RC, acts_before_the_result, row);
}

static bool sends_what_was_there(struct rig *rig, const void *argument)
{
	post_both(rig, argument, WORD_A);
	finish_both(rig, argument);
	return load(rig->b, WORD_C) == FIRST;
}

static const struct cell from_the_result[] = {
	PLAIN(READ, SEND, MAY),	   PLAIN(READ, WRITE, MAY), PLAIN(ATOMIC, SEND, MAY),
	PLAIN(ATOMIC, WRITE, MAY), FENCED(READ, SEND),	    FENCED(READ, WRITE),
	FENCED(ATOMIC, SEND),	   FENCED(ATOMIC, WRITE),
};

TEST_EACH(the_second_sends_the_first_buffer_too_early, from_the_result)
{
	litmus(row->verdict, IBV_QPT_RC, sends_what_was_there, row);
}

static bool passes_through_a_fence(struct rig *rig, const void *argument)
{
	struct request fenced = request_between(rig->a, WRITE, WORD_B, WORD_B, 8);

	(void)argument;
	store(rig->a, WORD_A, 0);
	store(rig->b, WORD_A, START);
	fenced.wr.send_flags |= IBV_SEND_FENCE;
	post(rig->a, request_between(rig->a, READ, WORD_A, WORD_A, 8));
	post(rig->a, fenced);
	post(rig->a, request_between(rig->a, WRITE, WORD_A, WORD_C, 8));
	for (int i = 0; i < 3; i++)
		await_success(rig, rig->a);
	return load(rig->b, WORD_C) != START;
}

TEST(a_fence_holds_back_all_that_follow_it)
{
	litmus(NEVER, IBV_QPT_RC, passes_through_a_fence, NULL);
}

static bool reads_go_backwards(struct rig *rig, const void *argument)
{
	(void)argument;
	store(rig->b, WORD_C, START);
	store(rig->a, WORD_C, SECOND);
	post(rig->a, request_between(rig->a, READ, WORD_A, WORD_C, 8));
	post(rig->a, request_between(rig->a, READ, WORD_B, WORD_C, 8));
	post(rig->a, request_between(rig->a, WRITE, WORD_C, WORD_C, 8));
	for (int i = 0; i < 3; i++)
		await_success(rig, rig->a);
	return load(rig->a, WORD_A) > load(rig->a, WORD_B);
}

TEST(reads_that_are_passed_keep_their_own_order)
{
	litmus(NEVER, IBV_QPT_RC, reads_go_backwards, NULL);
}

static int dispose_window(void *window)
{
	return ibv_dealloc_mw(window);
}

struct window {
	struct ibv_mr *mr;
	struct ibv_mw *mw;
};

/*
 * The bind stands between two requests of the given kind, and b uses it once the second has come.
 */
static bool passes_a_bind(struct rig *rig, const void *argument)
{
	static struct window window;
	const struct cell *cell = argument;
	struct endpoint *a = rig->a, *b = rig->b;

	if (!rig->extra) {
		window.mr = make_mr(a->pd, a->buffer, a->size, FULL_ACCESS | IBV_ACCESS_MW_BIND);
		window.mw = defer(dispose_window, ibv_alloc_mw(a->pd, IBV_MW_TYPE_1));
		rig->extra = &window;
	}

	struct ibv_mw_bind bind = { .wr_id = UINT64_MAX,
				    .send_flags = IBV_SEND_SIGNALED,
				    .bind_info = { window.mr, (uintptr_t)a->buffer, 8,
						   IBV_ACCESS_REMOTE_READ } };
	struct request use = request_between(b, READ, 0, 0, 8);

	store(b, WORD_C, 0);
	store(b, WORD_B, START);
	store(a, WORD_A, FIRST);
	store(a, WORD_B, SECOND);
	if (cell->first == SEND) {
		post_receive_into(b, buffer_sge(b, WORD_A, 8));
		post_receive_into(b, buffer_sge(b, WORD_B, 8));
	}
	post(a, request_between(a, cell->first, WORD_A, WORD_A, 8));
	assert_int_equal(ibv_bind_mw(a->qp, window.mw, &bind), 0);
	post(a, request_between(a, cell->first, WORD_B, WORD_B, 8));
	WATCH_UNTIL(rig, cell->first == READ ? load(a, WORD_B) == START : load(b, WORD_B) != START);
	set_target(&use, (uintptr_t)a->buffer, window.mw->rkey);
	post(b, use);
	for (int i = cell->first == SEND ? 3 : 1; i--;)
		await_success(rig, b);

	bool is_out_of_order = await_success(rig, a).wr_id == UINT64_MAX;

	is_out_of_order |= await_success(rig, a).wr_id != UINT64_MAX;
	await_success(rig, a);
	return is_out_of_order;
}

static const struct cell around_a_bind[] = {
	{ .name = "SEND", .first = SEND },
	{ .name = "WRITE", .first = WRITE },
	{ .name = "READ", .first = READ },
	{ .name = "ATOMIC", .first = ATOMIC },
};

TEST_EACH(a_bind_keeps_its_place, around_a_bind)
{
	litmus(NEVER, IBV_QPT_RC, passes_a_bind, row);
}

int main(int argc, char **argv)
{
	return run_hostile_suite(argc, argv, "all");
}
