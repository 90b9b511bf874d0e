/* One run of a program under `verbena sweep` or `verbena explore`, and what became of it. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "base/compiler.h"
#include "cli/command.h"
#include "fault/tally.h"

/* What sets a run apart. Each may be NULL. */
struct vb_trial_plan {
	const char *rule;    /* a fault, beside those that the user gave */
	const char *hostile; /* a list of behaviours. The run then keeps a journal */
	const char *seed;
};

struct vb_trial {
	bool hung;
	int signal; /* that ended it, or 0 */
	int status; /* if it exited */
	uint64_t duration;
	uint64_t leaks;	  /* objects that --check found, and no suppression accepts */
	json_t *findings; /* the rest that none accepts, and the crashes */
	uint64_t calls[VB_CALLS];
};

extern const struct vb_option vb_trial_options[];

/* For options. They fail the command on a bad value, or on 0. */
uint64_t vb_require_time(const struct vb_option *option, const char *value);
uint64_t vb_require_count(const struct vb_option *option, const char *value);

/*
 * Checks the settings, and runs the program as it is. That run must succeed; if not, the command
 * fails with "'PROGRAM' fails `needed`". Later runs are compared with it, and unless the user says
 * otherwise may take `slowdown` times as long.
 */
const struct vb_trial *vb_trials_start(char **program, unsigned slowdown, const char *needed);

/* What the program started in its process group ends with it. */
struct vb_trial vb_trial_run(struct vb_trial_plan plan);

void vb_trial_free(struct vb_trial *trial);

/* Says in a new string that it hung, crashed or misused a verb, as the first did not; or NULL. */
char *vb_trial_problem(const struct vb_trial *trial);

/* Prints which processes crashed and where, and the errors that the first run did not have. */
void vb_trial_print_evidence(FILE *out, const struct vb_trial *trial);

/* What the last run printed: at most `lines` from its end, as a new string. */
char *vb_trial_output(size_t lines);

/* The last run's journal, as a new list of its lines. */
json_t *vb_trial_journal(void);

/* Shows a line of progress on stderr. On a terminal it stays until the run has ended. */
void vb_trial_announce(const char *format, ...) VB_PRINTF(1, 2);

/* Names the suppressions that no run needed, and writes the JUnit file. */
void vb_trials_finish(void);
