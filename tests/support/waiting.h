/* Bounded waits. The bounds only turn a hang into a failure; they say nothing about speed. */
#pragma once

#include "support/runner.h"

enum {
	/* How long something that must happen may take. */
	PATIENCE_MS = 20000,
	/* How long something that must not happen is watched for. */
	QUIET_MS = 5,
};

#define WAIT_UNTIL(condition)                          \
	for (struct wait wait_ = { 0 }; !(condition);) \
		if (!keep_waiting(&wait_))             \
	FAIL("timed out waiting until %s", #condition)

struct wait {
	uint64_t start_us;
};

/* Gives up the processor. False once the patience has run out. Start with a zeroed `wait`. */
bool keep_waiting(struct wait *wait);

uint64_t now_us(void);
void sleep_us(uint64_t microseconds);
void sleep_ms(uint64_t milliseconds);
bool readable_within(int fd, int milliseconds);
void set_nonblocking(int fd);
