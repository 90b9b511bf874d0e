/* CRC-32, as zlib has it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Its polynomial and the number one, with the lowest power in the highest bit. */
#define VB_CRC_POLYNOMIAL UINT32_C(0xedb88320)
#define VB_CRC_ONE UINT32_C(0x80000000)

/* Call it first. It fills tables, which programs that stay on one host then never pay for. */
void vb_crc_prepare(void);

uint32_t vb_crc_add(uint32_t crc, const uint8_t *bytes, size_t size);

/* Also copies the bytes, in the same pass. If they change meanwhile, the CRC is the copy's. */
uint32_t vb_crc_add_and_copy(uint32_t crc, uint8_t *to, const uint8_t *from, size_t size);

static inline uint32_t vb_crc_times_x(uint32_t value)
{
	return value >> 1 ^ (-(value & 1) & VB_CRC_POLYNOMIAL);
}
