/*
 * CRC-32, by tables and by whatever the CPU has that is faster. A payload's CRC is a sender's
 * largest cost outside the kernel, so it is computed in the same pass as the copy. No library
 * offers that: copying and then calling libdeflate takes 1.2 to 2.2 times as long.
 *
 * The static functions work on the remainder, which is the CRC with its bits inverted.
 */
#include "link/roce/crc.h"

#include <endian.h>
#include <pthread.h>
#include <string.h>

#include "base/compiler.h"

/* tables[n][byte] is the remainder of that byte followed by n zero bytes. */
static uint32_t tables[8][256];

static uint32_t times_x_to_the(uint32_t value, unsigned power)
{
	while (power--)
		value = vb_crc_times_x(value);
	return value;
}

static void fill_tables(void)
{
	for (unsigned byte = 0; byte < 256; byte++) {
		uint32_t remainder = byte;

		for (size_t zeros = 0; zeros < VB_COUNT(tables); zeros++)
			tables[zeros][byte] = remainder = times_x_to_the(remainder, 8);
	}
}

static uint32_t add_byte(uint32_t remainder, uint8_t byte)
{
	return remainder >> 8 ^ tables[0][(uint8_t)remainder ^ byte];
}

static inline uint32_t add_word(uint32_t remainder, uint64_t word)
{
	word ^= remainder;
	remainder = 0;
#pragma GCC unroll 8
	for (int byte = 0; byte < 8; byte++)
		remainder ^= tables[7 - byte][(uint8_t)(word >> 8 * byte)];
	return remainder;
}

/* Reads each word once, so that the CRC is the copy's even if the bytes change meanwhile. */
static inline uint64_t fetch_word(const uint8_t *bytes, uint8_t *copy, size_t at)
{
	uint64_t word;

	memcpy(&word, bytes + at, sizeof(word));
	if (copy)
		memcpy(copy + at, &word, sizeof(word));
	return le64toh(word);
}

#if defined(__x86_64__)
#include <immintrin.h>

/*
 * Folding: a carry-less multiplication moves 128 bits further on in the message without changing
 * its CRC. There they are added to the bits that they land on, until only 128 are left.
 */
#define NARROW __attribute__((target("pclmul")))
#define WIDE __attribute__((target("avx2,pclmul,vpclmulqdq")))
#define WIDEST __attribute__((target("avx512f,pclmul,vpclmulqdq")))

enum {
	/* Independent sums, which keep the multiplier busy. */
	LANES = 4,
	NARROW_BLOCK = LANES * sizeof(__m128i),
	WIDE_BLOCK = LANES * sizeof(__m256i),
	WIDEST_BLOCK = LANES * sizeof(__m512i)
};

static bool folds, folds_wide, folds_widest;
static __m128i by_one_vector, by_narrow_block, by_wide_block, by_widest_block;

/* A product of reflected numbers comes out 33 powers higher. */
static __m128i factors_to_move_by(unsigned bytes)
{
	return (__m128i){ times_x_to_the(VB_CRC_ONE, 8 * bytes + 64 - 33),
			  times_x_to_the(VB_CRC_ONE, 8 * bytes - 33) };
}

static void ask_cpu(void)
{
	__builtin_cpu_init();
	folds = __builtin_cpu_supports("pclmul");
	folds_wide = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("vpclmulqdq");
	folds_widest = folds_wide && __builtin_cpu_supports("avx512f");
	by_one_vector = factors_to_move_by(sizeof(__m128i));
	by_narrow_block = factors_to_move_by(NARROW_BLOCK);
	by_wide_block = factors_to_move_by(WIDE_BLOCK);
	by_widest_block = factors_to_move_by(WIDEST_BLOCK);
}

NARROW static inline __m128i move(__m128i sum, __m128i factors)
{
	return _mm_clmulepi64_si128(sum, factors, 0x00) ^ _mm_clmulepi64_si128(sum, factors, 0x11);
}

static inline __m128i fetch(const __m128i_u *input, __m128i_u *copy, size_t index)
{
	__m128i value = input[index];

	if (copy)
		copy[index] = value;
	return value;
}

/* Takes at least LANES vectors. */
NARROW static uint32_t fold(uint32_t remainder, const __m128i_u *input, __m128i_u *copy,
			    size_t vectors)
{
	const __m128i factors = by_narrow_block;
	__m128i sums[LANES];
	size_t at = LANES;

#pragma GCC unroll 4
	for (int lane = 0; lane < LANES; lane++)
		sums[lane] = fetch(input, copy, lane);
	sums[0] ^= (__m128i){ remainder };
	for (; at + LANES <= vectors; at += LANES) {
#pragma GCC unroll 4
		for (int lane = 0; lane < LANES; lane++)
			sums[lane] = move(sums[lane], factors) ^ fetch(input, copy, at + lane);
	}

	__m128i sum = sums[0];

#pragma GCC unroll 4
	for (int lane = 1; lane < LANES; lane++)
		sum = move(sum, by_one_vector) ^ sums[lane];
	for (; at < vectors; at++)
		sum = move(sum, by_one_vector) ^ fetch(input, copy, at);
	return add_word(add_word(0, (uint64_t)sum[0]), (uint64_t)sum[1]);
}

WIDE static inline __m256i fetch_wide(const __m256i_u *input, __m256i_u *copy, size_t index)
{
	__m256i value = input[index];

	if (copy)
		copy[index] = value;
	return value;
}

WIDE static uint32_t fold_wide(uint32_t remainder, const __m256i_u *input, __m256i_u *copy,
			       size_t blocks)
{
	const __m256i factors = _mm256_broadcastsi128_si256(by_wide_block);
	__m256i sums[LANES];

#pragma GCC unroll 4
	for (int lane = 0; lane < LANES; lane++)
		sums[lane] = fetch_wide(input, copy, lane);
	sums[0] ^= (__m256i){ remainder };
	for (size_t at = LANES; at < blocks * LANES; at += LANES) {
#pragma GCC unroll 4
		for (int lane = 0; lane < LANES; lane++)
			sums[lane] = _mm256_clmulepi64_epi128(sums[lane], factors, 0x00) ^
				     _mm256_clmulepi64_epi128(sums[lane], factors, 0x11) ^
				     fetch_wide(input, copy, at + lane);
	}

	const __m256i folded[LANES] = { sums[0], sums[1], sums[2], sums[3] };

	/* The narrow instructions are slow while the upper halves of the registers are in use. */
	_mm256_zeroupper();
	return fold(0, (const void *)folded, NULL, 2 * (size_t)LANES);
}

WIDEST static inline __m512i fetch_widest(const __m512i_u *input, __m512i_u *copy, size_t index)
{
	__m512i value = input[index];

	if (copy)
		copy[index] = value;
	return value;
}

WIDEST static inline __m512i move_widest(__m512i sum, __m128i factors)
{
	const __m512i each = _mm512_broadcast_i32x4(factors);

	return _mm512_clmulepi64_epi128(sum, each, 0x00) ^
	       _mm512_clmulepi64_epi128(sum, each, 0x11);
}

WIDEST static uint32_t fold_widest(uint32_t remainder, const __m512i_u *input, __m512i_u *copy,
				   size_t blocks)
{
	const __m128i factors = by_widest_block;
	__m512i sums[LANES];

#pragma GCC unroll 4
	for (int lane = 0; lane < LANES; lane++)
		sums[lane] = fetch_widest(input, copy, lane);
	sums[0] ^= (__m512i){ remainder };
	for (size_t at = LANES; at < blocks * LANES; at += LANES) {
#pragma GCC unroll 4
		for (int lane = 0; lane < LANES; lane++)
			sums[lane] = move_widest(sums[lane], factors) ^
				     fetch_widest(input, copy, at + lane);
	}

	/* One such vector is as long as a narrow block, and two as a wide one. */
	const __m512i folded =
		move_widest(move_widest(sums[0], by_wide_block) ^ sums[2], by_narrow_block) ^
		move_widest(sums[1], by_wide_block) ^ sums[3];

	_mm256_zeroupper();
	return fold(0, (const void *)&folded, NULL, LANES);
}

/* Returns how many of the bytes it has added, and copied unless `copy` is NULL. */
static size_t add_by_cpu(uint32_t *remainder, const uint8_t *bytes, uint8_t *copy, size_t size)
{
	size_t done = 0;

	if (folds_widest && size >= 2 * (size_t)WIDEST_BLOCK) {
		*remainder = fold_widest(*remainder, (const void *)bytes, (void *)copy,
					 size / WIDEST_BLOCK);
		done = size - size % WIDEST_BLOCK;
	} else if (folds_wide && size >= 2 * (size_t)WIDE_BLOCK) {
		*remainder =
			fold_wide(*remainder, (const void *)bytes, (void *)copy, size / WIDE_BLOCK);
		done = size - size % WIDE_BLOCK;
	}
	if (folds && size - done >= NARROW_BLOCK) {
		*remainder =
			fold(*remainder, (const void *)(bytes + done),
			     copy ? (void *)(copy + done) : NULL, (size - done) / sizeof(__m128i));
		done = size - size % sizeof(__m128i);
	}
	return done;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

static bool has_instruction;

static void ask_cpu(void)
{
	has_instruction = getauxval(AT_HWCAP) & HWCAP_CRC32;
}

static size_t add_by_cpu(uint32_t *remainder, const uint8_t *bytes, uint8_t *copy, size_t size)
{
	uint32_t sum = *remainder;
	size_t done = 0;

	/* In assembler, because gcc and clang enable the intrinsic in different ways. */
	for (; has_instruction && done + sizeof(uint64_t) <= size; done += sizeof(uint64_t))
		__asm__(".arch_extension crc\n\tcrc32x %w0, %w0, %x1"
			: "+r"(sum)
			: "r"(fetch_word(bytes, copy, done)));
	*remainder = sum;
	return done;
}
#else
#define ask_cpu()
#define add_by_cpu(remainder, bytes, copy, size) 0
#endif

static void prepare(void)
{
	fill_tables();
	ask_cpu();
}

void vb_crc_prepare(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, prepare);
}

static uint32_t add(uint32_t remainder, const uint8_t *bytes, uint8_t *copy, size_t size)
{
	size_t done = add_by_cpu(&remainder, bytes, copy, size);

	for (; done + sizeof(uint64_t) <= size; done += sizeof(uint64_t))
		remainder = add_word(remainder, fetch_word(bytes, copy, done));
	for (; done < size; done++)
		remainder = add_byte(remainder, copy ? (copy[done] = bytes[done]) : bytes[done]);
	return remainder;
}

uint32_t vb_crc_add(uint32_t crc, const uint8_t *bytes, size_t size)
{
	return ~add(~crc, bytes, NULL, size);
}

uint32_t vb_crc_add_and_copy(uint32_t crc, uint8_t *to, const uint8_t *from, size_t size)
{
	return ~add(~crc, from, to, size);
}
