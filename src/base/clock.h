/* Monotonic time, in nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define VB_MICROSECOND UINT64_C(1000)
#define VB_MILLISECOND UINT64_C(1000000)
#define VB_SECOND UINT64_C(1000000000)
#define VB_NEVER UINT64_MAX

static inline uint64_t vb_clock_read(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * VB_SECOND + (uint64_t)now.tv_nsec;
}

static inline uint64_t vb_now(void)
{
	return vb_clock_read(CLOCK_MONOTONIC);
}

static inline struct timespec vb_timespec(uint64_t time)
{
	return (struct timespec){ .tv_sec = (time_t)(time / VB_SECOND),
				  .tv_nsec = (long)(time % VB_SECOND) };
}
