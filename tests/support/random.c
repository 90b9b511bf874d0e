#include "support/random.h"

#include <stdlib.h>
#include <string.h>

static _Thread_local uint64_t thread_state;

/* SplitMix64. */
static uint64_t advance(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15;

	value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
	value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
	return value ^ (value >> 31);
}

static uint64_t number_in(const char *variable, uint64_t usual)
{
	const char *text = getenv(variable);

	return text ? strtoull(text, NULL, 0) : usual;
}

void random_restart(uint64_t stream)
{
	uint64_t seed = number_in("TEST_SEED", 1);

	thread_state = advance(&seed) ^ stream;
}

size_t test_length(size_t usual)
{
	return number_in("TEST_LENGTH", usual);
}

uint64_t random_next(void)
{
	return advance(&thread_state);
}

size_t random_below(size_t limit)
{
	return limit ? random_next() % limit : 0;
}

size_t random_between(size_t lowest, size_t highest)
{
	return lowest + random_below(highest - lowest + 1);
}

size_t random_size(size_t highest)
{
	size_t bits = 0;

	while (highest >> bits)
		bits++;
	return random_between(0, highest >> random_below(bits));
}

void fill_pattern(void *memory, size_t length, uint64_t seed)
{
	uint8_t *bytes = memory;
	uint64_t word;

	for (; length >= sizeof(word); bytes += sizeof(word), length -= sizeof(word)) {
		word = advance(&seed);
		memcpy(bytes, &word, sizeof(word));
	}
	word = advance(&seed);
	memcpy(bytes, &word, length);
}
