/*
 * TEST_LENGTH random verbs, valid and not, each checked against a model. TEST_SEED picks the walk.
 */
#include "model/model.h"

#include <sys/mman.h>

enum {
	USUAL_STEPS = 40000
};

static const struct step {
	const char *name;
	void (*take)(struct side *side);
	size_t weight;
} steps[] = {
	{ "create", create_something, 12 }, { "destroy", destroy_something, 2 },
	{ "reregister", change_an_mr, 1 },  { "resize", resize_a_cq, 1 },
	{ "connect", connect_two_qps, 10 }, { "modify", change_a_state, 3 },
	{ "receive", post_a_receive, 36 },  { "request", post_a_request, 35 },
};

/* The weights add up to 100. */
static const struct step *choose_step(void)
{
	const struct step *step = steps;

	for (size_t lot = random_below(100); lot >= step->weight; step++)
		lot -= step->weight;
	return step;
}

static void open_side(struct side *side)
{
	side->context = open_device(0);
	side->memory = map_memory(MEMORY_SIZE, MAP_PRIVATE);
	side->expected_memory = heap_memory(MEMORY_SIZE);
	fill_pattern(side->expected_memory, MEMORY_SIZE, random_next());
	memcpy(side->memory, side->expected_memory, MEMORY_SIZE);
}

static void expect_every_outcome(void)
{
	static const enum ibv_wc_status statuses[] = {
		IBV_WC_SUCCESS,	     IBV_WC_LOC_LEN_ERR,     IBV_WC_LOC_PROT_ERR,
		IBV_WC_WR_FLUSH_ERR, IBV_WC_REM_INV_REQ_ERR, IBV_WC_REM_ACCESS_ERR,
		IBV_WC_REM_OP_ERR,   IBV_WC_RETRY_EXC_ERR,   IBV_WC_RNR_RETRY_EXC_ERR,
	};

	for (size_t i = 0; i < COUNT_OF(statuses); i++) {
		print_message("%7zu %s\n", times_seen(statuses[i]), ibv_wc_status_str(statuses[i]));
		REQUIRE(times_seen(statuses[i]));
	}
}

TEST(a_random_walk_agrees_with_the_model)
{
	size_t length = test_length(USUAL_STEPS);

	setenv("VERBENA_QUIET", "1", 0);
	for (struct side *side = sides; side < sides + SIDES; side++)
		open_side(side);
	for (size_t i = 0; i < length; i++) {
		const struct step *step = choose_step();

		note_case("step %zu, %s", i, step->name);
		if (i % USUAL_STEPS == 0)
			keep_watchdog_away();
		step->take(&sides[random_below(SIDES)]);
		settle();
	}
	for (struct side *side = sides; side < sides + SIDES; side++)
		destroy_everything(side);
	settle();
	/* Another walk may miss the rarest by chance. */
	if (!getenv("TEST_SEED") && length >= USUAL_STEPS)
		expect_every_outcome();
}
