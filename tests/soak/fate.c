/* When a worker is killed, and which errors that explains. */
#include "soak/worker.h"

enum {
	MOST_TURNS = 24,
	LONGEST_DELAY_NS = 400000,
};

/* The kernel kills the worker a moment after it begins an activity for the so-manyeth time. */
static struct {
	enum activity activity;
	size_t turns_left;
	uint64_t delay_ns;
} fate;

void choose_fate(void)
{
	if (self % SEATS < SURVIVORS)
		return;
	fate.activity = random_below(ACTIVITIES);
	fate.turns_left = fate.activity == JOINING ? 1 : random_between(1, MOST_TURNS);
	fate.delay_ns = 2000 + random_size(LONGEST_DELAY_NS);
	if (fate.activity == JOINING)
		fate.delay_ns *= 8;
}

void begin(enum activity activity)
{
	struct seat *seat = &board->seats[self % SEATS];

	seat->doing = activity;
	if (activity == fate.activity && fate.turns_left && !--fate.turns_left) {
		seat->doomed = self;
		die_after(fate.delay_ns);
	}
}

bool is_dead(worker_id worker)
{
	return board->seats[worker % SEATS].worker != worker;
}

bool is_doomed(worker_id worker)
{
	return board->seats[worker % SEATS].doomed >= worker;
}

void excuse(enum ibv_wc_status status, worker_id other)
{
	if (!is_doomed(other) && !is_doomed(self))
		FAIL("worker %u got \"%s\" from worker %u, which lives", self,
		     ibv_wc_status_str(status), other);
	board->errors++;
}
