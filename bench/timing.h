/* What the benchmark programs share. They set up their QPs as the examples do. */
#pragma once

#include "../examples/common.h"

#include <time.h>

static inline uint64_t nanoseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

_Noreturn static inline void usage(const char *arguments)
{
	fprintf(stderr, "Usage: %s %s\n", program_invocation_short_name, arguments);
	exit(2);
}

static inline uint64_t number_between(const char *text, uint64_t least, uint64_t most)
{
	char *end;
	uint64_t number = strtoull(text, &end, 10);

	check(end == text || *end || number < least || number > most ? EINVAL : 0, text);
	return number;
}
