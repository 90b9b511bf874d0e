/* Copies payloads, choosing the quickest way for their size. */
#include "base/copy.h"

#if defined(__x86_64__)
#include <immintrin.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/clock.h"

enum {
	LANES = 4,
	BLOCK = LANES * sizeof(__m256i),
	SIZES = 7,
	/* Beyond this the caches do not hold it, and libc knows better. */
	LARGEST_BULK = VB_SMALLEST_BULK << (SIZES - 1),
	TRIAL_COPIES = 256,
	/* A way is at its best only once the caches are as it leaves them. */
	RUN_OF_COPIES = 8
};

__attribute__((target("avx2"))) static void copy_blocks(char *to, const char *from, size_t length)
{
	for (size_t at = 0; at < length; at += BLOCK) {
		/* Volatile, or the compiler would turn the loop back into a call. */
		volatile __m256i_u *target = (void *)(to + at);
		const __m256i_u *source = (const void *)(from + at);
		const __m256i block[LANES] = { source[0], source[1], source[2], source[3] };

#pragma GCC unroll 4
		for (int lane = 0; lane < LANES; lane++)
			target[lane] = block[lane];
	}
}

static void copy_by_loop(char *to, const char *from, size_t length)
{
	size_t head = -(uintptr_t)to % sizeof(__m256i);
	size_t done = length - (length - head) % BLOCK;

	memmove(to, from, head);
	copy_blocks(to + head, from + head, done - head);
	memmove(to + done, from + done, length - done);
}

/*
 * At these sizes glibc uses a string instruction, which some CPUs run faster than a plain loop and
 * some slower. So for each power of two, the first copies take turns, and the quicker way stays.
 */
static struct trial {
	_Atomic unsigned copies;
	_Atomic uint64_t best_rate[2]; /* by libc, and by the loop */
} trials[SIZES];

VB_APART void vb_copy_bulk(char *to, const char *from, size_t length)
{
	if (length > LARGEST_BULK || (uintptr_t)to - (uintptr_t)from < length ||
	    !__builtin_cpu_supports("avx2")) {
		memmove(to, from, length);
		return;
	}

	struct trial *trial = &trials[63 - __builtin_clzll(length / VB_SMALLEST_BULK)];
	bool is_trial = trial->copies < TRIAL_COPIES;
	bool by_loop = is_trial ? trial->copies++ / RUN_OF_COPIES % 2
				: trial->best_rate[true] > trial->best_rate[false];
	uint64_t start = is_trial ? vb_now() : 0;

	if (by_loop)
		copy_by_loop(to, from, length);
	else
		memmove(to, from, length);
	if (is_trial) {
		uint64_t rate = length * VB_MICROSECOND / (vb_now() - start + 1);

		if (rate > trial->best_rate[by_loop])
			trial->best_rate[by_loop] = rate;
	}
}
#else
void vb_copy_bulk(char *to, const char *from, size_t length)
{
	memmove(to, from, length);
}
#endif
