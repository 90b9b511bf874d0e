/* Numbers that another process cannot predict. */
#pragma once

#include <stdint.h>

uint64_t vb_random(void);

/* A bijection that spreads every input bit over the result. */
static inline uint64_t vb_mix(uint64_t value)
{
	value = (value ^ value >> 32) * UINT64_C(0xd6e8feb86659fd93);
	value = (value ^ value >> 32) * UINT64_C(0xd6e8feb86659fd93);
	return value ^ value >> 32;
}
