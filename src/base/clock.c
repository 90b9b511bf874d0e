/* Stopping the clock, and moving it by hand. */
#include "base/clock.h"

_Atomic uint64_t verbena_driven_time;

static void (*on_advance)(void);

void vb_clock_stop(void)
{
	verbena_driven_time = vb_now();
}

void vb_clock_advance(uint64_t duration)
{
	verbena_driven_time = vb_now() + duration;
	if (on_advance)
		on_advance();
}

void vb_clock_listen(void (*listener)(void))
{
	on_advance = listener;
}

uint64_t vb_clock_alarm_for(uint64_t due)
{
	const uint64_t long_ago = 1;
	uint64_t driven = verbena_driven_time;

	if (!driven)
		return VB_MAX(due, long_ago);
	return due <= driven ? long_ago : 0;
}
