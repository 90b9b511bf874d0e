/* Copies payloads, choosing the quickest way for their size. */
#include "base/copy.h"

#if defined(__x86_64__)
#include <immintrin.h>
#include <stdbool.h>

enum {
	LANES = 4,
	BLOCK = LANES * sizeof(__m256i),
	/* Beyond this the caches do not hold it, and libc knows better. */
	LARGEST_BULK = 256 << 10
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

/* At these sizes glibc uses a string instruction, which on AMD is slower than a plain loop. */
VB_APART void vb_copy_bulk(char *to, const char *from, size_t length)
{
	bool are_apart = (uintptr_t)to - (uintptr_t)from >= length;
	size_t head = -(uintptr_t)to % sizeof(__m256i);
	size_t done = 0;

	if (length <= LARGEST_BULK && are_apart && __builtin_cpu_is("amd") &&
	    __builtin_cpu_supports("avx2")) {
		done = length - (length - head) % BLOCK;
		memmove(to, from, head);
		copy_blocks(to + head, from + head, done - head);
	}
	memmove(to + done, from + done, length - done);
}
#else
void vb_copy_bulk(char *to, const char *from, size_t length)
{
	memmove(to, from, length);
}
#endif
