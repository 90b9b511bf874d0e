/* Keeps a thread on the first or the last of its CPUs, as the benchmarks do with two programs. */
#pragma once

#include "timing.h"

#include <sched.h>

static inline void pin(bool to_last_cpu)
{
	cpu_set_t allowed, one;
	int cpu = to_last_cpu ? CPU_SETSIZE - 1 : 0;

	require(!sched_getaffinity(0, sizeof(allowed), &allowed), "sched_getaffinity");
	while (!CPU_ISSET(cpu, &allowed))
		cpu += to_last_cpu ? -1 : 1;
	CPU_ZERO(&one);
	CPU_SET(cpu, &one);
	require(!sched_setaffinity(0, sizeof(one), &one), "sched_setaffinity");
}
