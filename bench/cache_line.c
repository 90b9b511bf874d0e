/*
 * Prints the nanoseconds that a cache line takes from one CPU to another and back. No transport
 * between them can be quicker, and a virtual machine's host changes it when it moves them.
 */
#include "pinning.h"
#include "scale.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
	TRIPS_IN_A_LAP = 1000,
	LAPS = 21,
	LINE = 128
};

static struct {
	_Alignas(LINE) _Atomic unsigned trip;
} there, back;

static void *answer(void *unused)
{
	pin(true);
	for (unsigned trip = 1; trip <= LAPS * TRIPS_IN_A_LAP; trip++) {
		while (there.trip != trip)
			;
		atomic_store_explicit(&back.trip, trip, memory_order_release);
	}
	return unused;
}

static int compare(const void *one, const void *other)
{
	return (*(const uint64_t *)one > *(const uint64_t *)other) -
	       (*(const uint64_t *)one < *(const uint64_t *)other);
}

int main(void)
{
	uint64_t laps[LAPS];
	unsigned trip = 0;
	pthread_t partner;
	cpu_set_t allowed;

	require(!sched_getaffinity(0, sizeof(allowed), &allowed), "sched_getaffinity");
	check(CPU_COUNT(&allowed) > 1 ? 0 : ENODEV, "finding a second CPU");
	check(pthread_create(&partner, NULL, answer, NULL), "pthread_create");
	pin(false);
	for (unsigned lap = 0; lap < LAPS; lap++) {
		uint64_t start = nanoseconds();

		for (unsigned i = 0; i < TRIPS_IN_A_LAP; i++) {
			atomic_store_explicit(&there.trip, ++trip, memory_order_release);
			while (back.trip != trip)
				;
		}
		laps[lap] = nanoseconds() - start;
	}
	qsort(laps, LAPS, sizeof(*laps), compare);
	report("round-trip", laps[LAPS / 2], TRIPS_IN_A_LAP);
	return pthread_join(partner, NULL);
}
