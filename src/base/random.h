/* Chance: numbers that nobody can predict, and draws that a seed repeats. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define VB_SEED_VARIABLE "VERBENA_SEED"

/* For secrets and unique names. No seed affects it. */
uint64_t vb_random(void);

/* A bijection that spreads every input bit over the result. */
static inline uint64_t vb_mix(uint64_t value)
{
	value = (value ^ value >> 32) * UINT64_C(0xd6e8feb86659fd93);
	value = (value ^ value >> 32) * UINT64_C(0xd6e8feb86659fd93);
	return value ^ value >> 32;
}

/*
 * A seeded draw keeps no state. It depends on the seed, on a topic such as a fault rule, and on an
 * occasion such as the nth request, so neither threads nor timing can change it. Users keep seeds
 * to replay failures: these formulas must stay as they are.
 */
static inline uint64_t vb_chance_stream(uint64_t seed, uint64_t topic)
{
	return vb_mix(vb_mix(seed) + topic + 1);
}

static inline uint64_t vb_chance_draw(uint64_t stream, uint64_t occasion)
{
	return vb_mix(stream + vb_mix(occasion));
}

/* True for the fraction `rate` of all occasions. */
static inline bool vb_chance_hits(uint64_t stream, uint64_t occasion, double rate)
{
	return (double)(vb_chance_draw(stream, occasion) >> 11) * 0x1p-53 < rate;
}
