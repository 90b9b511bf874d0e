/*
 * The one clock, in nanoseconds. It follows CLOCK_MONOTONIC unless a test drives it. Deadlines and
 * the service thread's timers all use it.
 */
#pragma once

#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

#include "base/compiler.h"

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

/* The time of a clock that has been stopped, or 0. */
extern VB_SHARED _Atomic uint64_t verbena_driven_time;

static inline uint64_t vb_now(void)
{
	uint64_t driven = atomic_load_explicit(&verbena_driven_time, memory_order_relaxed);

	return vb_unlikely(driven) ? driven : vb_clock_read(CLOCK_MONOTONIC);
}

/*
 * From now on this process's time moves only by vb_clock_advance(). So a wait that is limited by a
 * deadline has no limit until the caller advances the clock.
 */
void vb_clock_stop(void);

/* Moves a stopped clock on. The timers that become due then fire on the service thread. */
void vb_clock_advance(uint64_t duration);

/* For whoever sleeps until a time: `listener` is called after each vb_clock_advance(). */
void vb_clock_listen(void (*listener)(void));

/* The CLOCK_MONOTONIC time at which the kernel should wake a sleeper for `due`, or 0 for never. */
uint64_t vb_clock_alarm_for(uint64_t due);

static inline struct timespec vb_timespec(uint64_t time)
{
	return (struct timespec){ .tv_sec = (time_t)(time / VB_SECOND),
				  .tv_nsec = (long)(time % VB_SECOND) };
}
