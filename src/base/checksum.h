/* The Internet checksum (RFC 1071). */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Adds bytes to a running sum. Only the last call may have an odd length. */
static inline uint64_t vb_checksum_add(uint64_t sum, const void *data, size_t length)
{
	const uint8_t *bytes = data;

	for (size_t i = 0; i + 1 < length; i += 2)
		sum += (uint32_t)bytes[i] << 8 | bytes[i + 1];
	return length % 2 ? sum + ((uint32_t)bytes[length - 1] << 8) : sum;
}

/* In host order. It is 0 over bytes that include their right checksum. */
static inline uint16_t vb_checksum_finish(uint64_t sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return (uint16_t)~sum;
}

static inline uint16_t vb_checksum(const void *data, size_t length)
{
	return vb_checksum_finish(vb_checksum_add(0, data, length));
}
