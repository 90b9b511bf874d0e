/* Arithmetic on packet sequence numbers, which have 24 bits and wrap around. */
#pragma once

#include <stdint.h>

/* How far `psn` is after `from`: negative if it is before. */
static inline int32_t vb_psn_distance(uint32_t from, uint32_t psn)
{
	return (int32_t)((psn - from) << 8) / 256;
}

static inline uint32_t vb_psn_add(uint32_t psn, uint32_t count)
{
	return (psn + count) & 0xffffff;
}
