#include "link/roce/crc.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

static uint32_t (*library_crc)(uint32_t crc, const void *bytes, size_t size);

#if defined(__x86_64__)
#include <immintrin.h>

/*
 * Debian 12's libdeflate multiplies only 128 bits at a time, and a payload's CRC is then the
 * largest cost outside the kernel. We fold long input into one block with the same CRC, twice as
 * fast.
 */
#define WIDE __attribute__((target("avx2,vpclmulqdq")))

enum {
	LANES = 4,
	BLOCK = LANES * sizeof(__m256i)
};

/* What carries each half of 128 bits one block on. Zero if the CPU cannot. */
static long long first_factor, second_factor;

static uint32_t x_to_the(unsigned power)
{
	uint32_t value = VB_CRC_ONE;

	while (power--)
		value = vb_crc_times_x(value);
	return value;
}

static void prepare_folding(void)
{
	if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("vpclmulqdq"))
		return;
	/* A product of reflected numbers comes out 33 powers higher. */
	first_factor = x_to_the(8 * BLOCK + 64 - 33);
	second_factor = x_to_the(8 * BLOCK - 33);
}

WIDE static inline __m256i fetch(const __m256i_u *input, __m256i_u *copy, size_t index)
{
	__m256i value = input[index];

	if (copy)
		copy[index] = value;
	return value;
}

WIDE static uint32_t add_blocks(uint32_t crc, const __m256i_u *input, __m256i_u *copy,
				size_t blocks)
{
	const __m256i factors = { first_factor, second_factor, first_factor, second_factor };
	__m256i sums[LANES];

	for (int lane = 0; lane < LANES; lane++)
		sums[lane] = fetch(input, copy, lane);
	sums[0] ^= (__m256i){ ~crc };
	for (size_t at = LANES; at < blocks * LANES; at += LANES) {
#pragma GCC unroll 4
		for (int lane = 0; lane < LANES; lane++)
			sums[lane] = _mm256_clmulepi64_epi128(sums[lane], factors, 0x00) ^
				     _mm256_clmulepi64_epi128(sums[lane], factors, 0x11) ^
				     fetch(input, copy, at + lane);
	}

	const __m256i folded[LANES] = { sums[0], sums[1], sums[2], sums[3] };

	return library_crc(UINT32_MAX, folded, sizeof(folded));
}

/* Returns how many of the bytes it has added, and copied unless `copy` is NULL. */
static size_t fold(uint32_t *crc, const uint8_t *bytes, uint8_t *copy, size_t size)
{
	if (!first_factor || size < 4 * (size_t)BLOCK)
		return 0;
	*crc = add_blocks(*crc, (const void *)bytes, (void *)copy, size / BLOCK);
	return size - size % BLOCK;
}
#else
#define prepare_folding()
#define fold(crc, bytes, copy, size) 0
#endif

bool vb_crc_init(struct vb_error *error)
{
	void *library = library_crc ? NULL : dlopen("libdeflate.so.0", RTLD_NOW | RTLD_LOCAL);

	if (library) {
		prepare_folding();
		*(void **)&library_crc = dlsym(library, "libdeflate_crc32");
	}
	return library_crc ||
	       vb_fail(error, ELIBACC, "packets need libdeflate.so.0: install libdeflate0");
}

uint32_t vb_crc_add(uint32_t crc, const uint8_t *bytes, size_t size)
{
	size_t done = fold(&crc, bytes, NULL, size);

	return done == size ? crc : library_crc(crc, bytes + done, size - done);
}

uint32_t vb_crc_add_and_copy(uint32_t crc, uint8_t *to, const uint8_t *from, size_t size)
{
	size_t done = fold(&crc, from, to, size);

	return done == size
		       ? crc
		       : library_crc(crc, memcpy(to + done, from + done, size - done), size - done);
}
