/* Counts the QPs that wait to send to one host, in a word that processes share. */
#include "link/roce/census.h"

#include <stdbool.h>

#include "base/compiler.h"

enum {
	PERIOD_BITS = 25, /* 34 ms, which is longer than most waits for a CPU */
	PERIODS = UINT16_MAX
};

union tally {
	uint64_t word;
	struct {
		uint16_t period, tag, before, now;
	};
};

uint16_t vb_census_period(uint64_t now)
{
	return (uint16_t)((now >> PERIOD_BITS) % PERIODS + 1);
}

/* A process whose clock reading is a little old leaves the newer period as it is. */
static union tally as_of(uint64_t word, uint16_t period)
{
	union tally tally = { word };

	if (tally.period == period || tally.period == period % PERIODS + 1)
		return tally;

	bool follows = period == tally.period % PERIODS + 1;

	return (union tally){ .period = period,
			      .tag = tally.tag,
			      .before = follows ? tally.now : 0 };
}

void vb_census_count(vb_census *census, uint16_t tag, uint16_t period)
{
	uint64_t seen = atomic_load_explicit(census, memory_order_relaxed);
	union tally tally;

	do {
		tally = as_of(seen, period);
		if (tally.tag != tag && (tally.before || tally.now))
			return;
		tally.tag = tag;
		tally.now += tally.now < UINT16_MAX;
	} while (!atomic_compare_exchange_weak(census, &seen, tally.word));
}

unsigned vb_census_read(const vb_census *census, uint16_t tag, uint16_t period)
{
	union tally tally = as_of(atomic_load_explicit(census, memory_order_relaxed), period);

	return tally.tag == tag ? VB_MAX(tally.before, tally.now) : 0;
}
