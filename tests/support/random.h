/* A seeded generator, one for each thread. Every test starts from the same state. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Starts sequence number `stream`. TEST_SEED in the environment changes all sequences. */
void random_restart(uint64_t stream);

/* How long a random test goes on: TEST_LENGTH in the environment, or else `usual`. */
size_t test_length(size_t usual);

uint64_t random_next(void);
size_t random_below(size_t limit);
size_t random_between(size_t lowest, size_t highest);

/* 0 to `highest`, each order of magnitude as likely as any other. */
size_t random_size(size_t highest);

/* Bytes that depend on `seed` alone, so that another process can check them. */
void fill_pattern(void *memory, size_t length, uint64_t seed);
