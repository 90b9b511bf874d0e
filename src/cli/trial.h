/* One run of a program under `verbena sweep`, and what became of it. */
#pragma once

#include "fault/tally.h"

struct vb_trial {
	bool hung;
	int signal; /* that ended it, or 0 */
	int status; /* if it exited */
	uint64_t duration;
	uint64_t leaks, errors; /* objects, and misuses that --check found */
	uint64_t calls[VB_CALLS];
};

/* Makes the files that trials need. They go at exit, and when a signal ends the command. */
void vb_trials_prepare(void);

/* `rule` may be NULL. What the program started in its process group ends with it. */
struct vb_trial vb_trial_run(char **program, const char *rule, uint64_t time_limit);

/* Copies what the last run printed to stderr. */
void vb_trial_show_output(void);
