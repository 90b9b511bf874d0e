/* Compiler attributes and the few helpers that every room uses. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define VB_EXPORT __attribute__((visibility("default")))
/*
 * What librdmacm takes from libibverbs' base/. The uDAPL library may run on the system's
 * libibverbs, so it is built with a private copy.
 */
#ifdef VB_PRIVATE_COPY
#define VB_SHARED
#else
#define VB_SHARED VB_EXPORT
#endif
/* Runs before the library's ordinary constructors. */
#define VB_EARLY_CONSTRUCTOR __attribute__((constructor(101)))
#define VB_COLD __attribute__((cold, noinline))
/* Inlines all that the function calls, but for VB_COLD and VB_APART functions. */
#define VB_FLAT __attribute__((flatten))
#define VB_APART __attribute__((noinline))
#define VB_INLINE static inline __attribute__((always_inline))
#define VB_PRINTF(format_at, first) __attribute__((format(printf, format_at, first)))
#define VB_UNUSED __attribute__((unused))
#define VB_THREAD_LOCAL _Thread_local __attribute__((tls_model("initial-exec")))

#define VB_CACHE_LINE 64
#define VB_OWN_LINE _Alignas(VB_CACHE_LINE)

#define vb_likely(condition) __builtin_expect(!!(condition), 1)
#define vb_unlikely(condition) __builtin_expect(!!(condition), 0)

#define VB_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define VB_MIN(a, b) ((a) < (b) ? (a) : (b))
#define VB_MAX(a, b) ((a) > (b) ? (a) : (b))
#define vb_container_of(pointer, type, member) \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

static inline uint64_t vb_round_up(uint64_t value, uint64_t power_of_two)
{
	return (value + power_of_two - 1) & ~(power_of_two - 1);
}

/* The least power of two that is at least `value`, which is at most 2^31. */
static inline uint32_t vb_power_of_two(uint32_t value)
{
	return value <= 1 ? 1 : UINT32_C(1) << (32 - __builtin_clz(value - 1));
}

static inline void vb_cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}

/* Asks for a line in the exclusive state, so that a later store does not wait for its reader. */
static inline void vb_prefetch_for_write(const void *address)
{
#if defined(__x86_64__)
	__asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
	__builtin_prefetch(address, 1);
#endif
}
