/* Seeded chance. Users keep seeds, so each must go on giving the draws that version 0.1 gave. */
#include "base/random.h"
#include "support/harness.h"

static const struct draws {
	const char *name;
	uint64_t seed, topic;
	double rate;
	uint64_t hits; /* a bit for each of the occasions 1 to 64 */
} released[] = {
	{ "the first rule", 1, 0, 0.5, 0xbeb3218e3b378c2 },
	{ "the second rule", 1, 1, 0.5, 0xa7e8d8654992941c },
	{ "a low rate", 987654, 0, 0.1, 0x40008800800001 },
};

TEST_EACH(a_seed_gives_the_same_draws_in_any_order, released)
{
	uint64_t stream = vb_chance_stream(row->seed, row->topic);

	for (int i = 0; i < 1000; i++) {
		uint64_t bit = random_below(64);

		assert_int_equal(vb_chance_hits(stream, bit + 1, row->rate), row->hits >> bit & 1);
	}
}
