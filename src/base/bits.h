/* Big-endian fields of any width, as the InfiniBand specification lays them out. */
#pragma once

#include <stdint.h>

/* A field: the byte that it starts in, the bit within that byte from the top, and its width. */
#define VB_BITS(byte, bit, width) (((byte)*8 + (bit)) << 8 | (width))
#define VB_BYTES(byte, count) VB_BITS(byte, 0, (count)*8)

static inline uint64_t vb_bits_mask(unsigned field)
{
	return UINT64_MAX >> (64 - (field & 0xff));
}

/* A field does not touch more than 8 bytes. */
static inline uint64_t vb_bits_get(const uint8_t *bytes, unsigned field)
{
	unsigned end = (field >> 8) + (field & 0xff);
	uint64_t value = 0;

	for (unsigned i = (field >> 8) / 8; i * 8 < end; i++)
		value = value << 8 | bytes[i];
	return value >> (-end % 8) & vb_bits_mask(field);
}

/* The field is still zero. */
static inline void vb_bits_set(uint8_t *bytes, unsigned field, uint64_t value)
{
	unsigned end = (field >> 8) + (field & 0xff);

	value = (value & vb_bits_mask(field)) << (-end % 8);
	for (unsigned i = (end + 7) / 8; i-- > (field >> 8) / 8; value >>= 8)
		bytes[i] |= (uint8_t)value;
}
