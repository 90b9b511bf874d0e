/* Tag matching against simple models, on seeded random histories. */
#include "extended/tags.h"

struct pattern {
	uint64_t tag, mask;
};

/* Few values, in both halves of the word, so that tags collide often. */
static uint64_t random_tag(void)
{
	return (uint64_t)random_below(3) << 40 | random_below(3);
}

static struct pattern random_pattern(void)
{
	static const uint64_t masks[] = { EXACT, EXACT, EXACT, EXACT, 0xff, EXACT << 32, 0 };
	uint64_t mask = masks[random_below(COUNT_OF(masks))];

	return (struct pattern){ random_tag() & mask, mask };
}

static bool matches(struct pattern pattern, uint64_t tag)
{
	return (tag & pattern.mask) == pattern.tag;
}

/* The first model takes one step at a time, and predicts every completion. */

enum {
	CAPACITY = 12,
	STEPS = 6000,
	SPARE = SLOTS - 1,
	LENGTH = 24,
};

struct entry {
	struct pattern pattern;
	uint32_t handle;
	size_t slot;
	bool armed;
};

struct model {
	struct matcher *matcher;
	struct endpoint *sender;
	struct entry list[CAPACITY]; /* oldest first */
	size_t count;
	uint32_t unexpected;
};

static struct entry take_entry(struct model *model, size_t index)
{
	struct entry entry = model->list[index];

	model->count--;
	memmove(&model->list[index], &model->list[index + 1],
		(model->count - index) * sizeof(entry));
	return entry;
}

static void finish_operation(struct model *model, enum ibv_wc_opcode opcode)
{
	bool in_step = model->matcher->handled == model->unexpected;

	expect_operation(model->matcher, opcode, in_step ? 0 : IBV_WC_TM_SYNC_REQ);
	for (size_t i = 0; in_step && i < model->count; i++)
		model->list[i].armed = true;
}

static void step_add(struct model *model)
{
	struct entry entry = { .pattern = random_pattern(), .slot = random_below(SPARE) };

	if (model->count == CAPACITY) {
		struct ibv_ops_wr wr = make_addition(model->matcher, NULL, 0, 0, 0);

		assert_int_equal(try_operation(model->matcher, &wr), ENOMEM);
		return;
	}
	entry.handle = post_tag(model->matcher, entry.slot, entry.pattern.tag, entry.pattern.mask);
	model->list[model->count++] = entry;
	finish_operation(model, IBV_WC_TM_ADD);
}

static void step_delete(struct model *model)
{
	if (!model->count)
		return;
	post_deletion(model->matcher, take_entry(model, random_below(model->count)).handle);
	finish_operation(model, IBV_WC_TM_DEL);
}

static void step_sync(struct model *model)
{
	post_sync(model->matcher);
	finish_operation(model, IBV_WC_TM_SYNC);
}

static void step_catch_up(struct model *model)
{
	uint32_t *handled = &model->matcher->handled;

	*handled = random_below(4) ? model->unexpected
				   : (uint32_t)random_between(*handled, model->unexpected);
}

static size_t find_match(const struct model *model, uint64_t tag)
{
	size_t i = 0;

	while (i < model->count && !(model->list[i].armed && matches(model->list[i].pattern, tag)))
		i++;
	return i;
}

static void step_arrive(struct model *model)
{
	struct matcher *m = model->matcher;
	bool tagged = random_below(8);
	uint64_t tag = random_tag(), seed = random_next();
	size_t index = find_match(model, tag);

	send_tagged(model->sender, tagged ? IBV_TMH_EAGER : IBV_TMH_NO_TAG, tag, LENGTH, seed);
	if (tagged && index < model->count) {
		size_t slot = take_entry(model, index).slot;

		assert_int_equal(expect_match(m, slot).tm.tag, tag);
		expect_pattern(slot_of(m->endpoint, slot), LENGTH, seed);
		return;
	}
	expect_tm(m, tagged ? IBV_WC_TM_RECV : IBV_WC_TM_NO_TAG, SPARE, 0);
	expect_pattern(slot_of(m->endpoint, SPARE) + sizeof(struct ibv_tmh), LENGTH, seed);
	model->unexpected += tagged;
	post_slot(m->endpoint, SPARE);
}

TEST(every_completion_is_as_the_model_predicts)
{
	static void (*const steps[])(struct model *) = {
		step_add,    step_add,	  step_add,	 step_arrive,	step_arrive,
		step_arrive, step_delete, step_catch_up, step_catch_up, step_sync,
	};
	struct model model = { .matcher = make_matcher(CAPACITY, 2) };

	model.sender = partner_of(model.matcher->endpoint);
	post_slot(model.matcher->endpoint, SPARE);
	for (int step = 0; step < STEPS; step++) {
		note_case("step %d", step);
		steps[random_below(COUNT_OF(steps))](&model);
	}
}

/*
 * In the second, another process sends while this one posts, following the protocol as an MPI
 * library does. However the two interleave, MPI's ordering rule allows only one pairing: each
 * receive in turn takes the earliest matching message that is left.
 */

enum {
	ROUNDS = 25,
	COUNT = 100,
	NONE = -1,
};

struct race {
	struct matcher *matcher;
	uint64_t tags[COUNT];
	struct pattern patterns[COUNT];
	uint32_t handles[COUNT];
	int message_of[COUNT];
	bool unclaimed[COUNT]; /* messages that came unexpected and have no receive yet */
	int posted, arrived, operations;
};

static void dawdle(void)
{
	uint64_t end = now_us() + random_below(4);

	if (random_below(16) == 0)
		sleep_us(1);
	while (now_us() < end)
		continue;
}

static void send_rounds(struct peer *parent, const void *argument)
{
	struct endpoint *sender = ENDPOINT();

	(void)argument;
	random_restart(1);
	for (int round = 0; round < ROUNDS; round++) {
		uint64_t tags[COUNT];

		peer_receive(parent, tags, sizeof(tags));
		move_to(sender, IBV_QPS_RESET);
		connect_peer(sender, parent);
		peer_sync(parent);
		for (uint64_t i = 0; i < COUNT; i++) {
			send_tagged(sender, IBV_TMH_EAGER, tags[i], LENGTH, i);
			dawdle();
		}
	}
	peer_linger(parent);
}

static void post_next_receive(struct race *race)
{
	int receive = race->posted++;
	struct pattern pattern = race->patterns[receive];

	for (int message = 0; message < race->arrived; message++) {
		if (race->unclaimed[message] && matches(pattern, race->tags[message])) {
			race->unclaimed[message] = false;
			race->message_of[receive] = message;
			return;
		}
	}
	race->handles[receive] =
		post_tag(race->matcher, (size_t)receive, pattern.tag, pattern.mask);
	race->operations++;
}

/* A receive that the message passed by was added out of step, so deleting it cannot fail. */
static void handle_unexpected(struct race *race, int message)
{
	race->matcher->handled++;
	race->operations++;
	for (int receive = 0; receive < race->posted; receive++) {
		if (race->message_of[receive] == NONE &&
		    matches(race->patterns[receive], race->tags[message])) {
			race->message_of[receive] = message;
			post_deletion(race->matcher, race->handles[receive]);
			return;
		}
	}
	race->unclaimed[message] = true;
	post_sync(race->matcher);
}

static bool handle_completion(struct race *race)
{
	struct completion completion;
	const struct ibv_wc *wc = &completion.wc;

	if (!poll_extended(race->matcher->cq, IBV_WC_EX_WITH_TM_INFO, &completion))
		return false;
	assert_int_equal(wc->status, IBV_WC_SUCCESS);
	if (wc->opcode != IBV_WC_TM_RECV) {
		race->operations--;
		return true;
	}

	int message = race->arrived++;
	const uint8_t *bytes = slot_of(race->matcher->endpoint, wc->wr_id);

	REQUIRE(message < COUNT);
	if (wc->wc_flags == MATCHED) {
		REQUIRE(wc->wr_id < COUNT && race->message_of[wc->wr_id] == NONE);
		assert_int_equal(completion.tm.tag, race->tags[message]);
		expect_pattern(bytes, LENGTH, (uint64_t)message);
		race->message_of[wc->wr_id] = message;
	} else {
		assert_int_equal(wc->wc_flags, 0);
		expect_pattern(bytes + sizeof(struct ibv_tmh), LENGTH, (uint64_t)message);
		handle_unexpected(race, message);
	}
	return true;
}

static void expect_the_only_pairing(const struct race *race)
{
	bool taken[COUNT] = { false };

	for (int receive = 0; receive < COUNT; receive++) {
		int message = 0;

		while (message < COUNT &&
		       (taken[message] || !matches(race->patterns[receive], race->tags[message])))
			message++;
		if (message < COUNT)
			taken[message] = true;
		assert_int_equal(race->message_of[receive], message < COUNT ? message : NONE);
	}
}

static void run_race(struct peer *sender)
{
	struct race race = { .matcher = make_matcher(COUNT, 2 * COUNT) };

	for (size_t i = 0; i < COUNT; i++) {
		race.tags[i] = random_tag();
		race.patterns[i] = random_pattern();
		race.message_of[i] = NONE;
		post_slot(race.matcher->endpoint, COUNT + i);
	}
	peer_send(sender, race.tags, sizeof(race.tags));
	connect_peer(race.matcher->endpoint, sender);
	peer_sync(sender);
	while (race.posted < COUNT) {
		/* Staying near the sender keeps the race close on a busy machine. */
		while (race.posted >= race.arrived + 8)
			WAIT_UNTIL(handle_completion(&race));
		post_next_receive(&race);
		for (size_t polls = random_below(5); polls; polls--)
			handle_completion(&race);
		dawdle();
	}
	while (race.arrived < COUNT || race.operations)
		WAIT_UNTIL(handle_completion(&race));
	expect_the_only_pairing(&race);
}

TEST(racing_posts_and_arrivals_pair_up_in_order)
{
	struct peer *sender = peer_start(send_rounds, NULL);

	for (int round = 0; round < ROUNDS; round++) {
		note_case("round %d", round);
		run_race(sender);
	}
}
