/* verbena sweep: fails each call that a program makes, one in each run. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/fault_options.h"
#include "cli/report.h"
#include "cli/setting_options.h"
#include "cli/trial.h"
#include "fault/values.h"

#define SHORTEST_TIME_LIMIT (5 * VB_SECOND)

enum {
	TIMES_THE_FIRST_RUN = 10,
	DATA_PATH_LIMIT = 3,
};

static uint64_t time_limit, call_limit;

static void choose_time_limit(const struct vb_option *option, const char *value)
{
	struct vb_error error;

	if (!vb_read_time(&time_limit, value, &error))
		vb_die(VB_EXIT_USAGE, "%s: %s", option->name, error.text);
	if (!time_limit)
		vb_die(VB_EXIT_USAGE, "%s: use a time that is more than 0", option->name);
}

static void choose_call_limit(const struct vb_option *option, const char *value)
{
	struct vb_error error;

	if (!vb_read_number(&call_limit, value, 1, UINT32_MAX, &error))
		vb_die(VB_EXIT_USAGE, "%s: %s", option->name, error.text);
}

static const struct vb_option options[] = {
	{ "--timeout", "TIME", "A longer run has hung (default: 10 times the first, at least 5s)",
	  NULL, choose_time_limit },
	{ "--limit", "N", "Fail only the first N calls of each verb (default: all; 3 for data)",
	  NULL, choose_call_limit },
	{ 0 },
};

struct sweep {
	char **program;
	struct vb_trial first; /* with no fault */
	uint64_t runs, done, found, missed;
	bool on_terminal;
};

static uint64_t runs_for(const struct sweep *sweep, int call)
{
	uint64_t usual = vb_calls[call].class == VB_CALL_MOVES_DATA ? DATA_PATH_LIMIT : UINT64_MAX;

	return VB_MIN(sweep->first.calls[call], call_limit ? call_limit : usual);
}

static void run_first(struct sweep *sweep)
{
	const struct vb_trial *first = &sweep->first;

	sweep->first = vb_trial_run(sweep->program, NULL, time_limit ? time_limit : VB_NEVER);
	if (first->hung || first->signal || first->status) {
		vb_trial_show_output();
		vb_die(first->status == VB_EXIT_NOT_FOUND || first->status == VB_EXIT_CANNOT_RUN
			       ? first->status
			       : VB_EXIT_SETUP,
		       "'%s' %s with no call failed; a sweep needs a run that succeeds",
		       sweep->program[0],
		       first->hung     ? "runs out of time"
		       : first->signal ? "crashes"
				       : "fails");
	}
	for (int call = 0; call < VB_CALLS; call++)
		sweep->runs += runs_for(sweep, call);
	if (!sweep->runs)
		vb_die(VB_EXIT_SETUP, "'%s' makes no call that can fail", sweep->program[0]);
	if (first->leaks)
		vb_log("with no call failed it leaks %ju objects; only runs that leak more are "
		       "listed",
		       (uintmax_t)first->leaks);
	if (!time_limit)
		time_limit = VB_MAX(SHORTEST_TIME_LIMIT, TIMES_THE_FIRST_RUN * first->duration);
}

/* What went wrong, as a new string; or NULL. */
static char *verdict(const struct sweep *sweep, const struct vb_trial *trial, int call)
{
	if (trial->hung)
		return vb_text("hung");
	if (trial->signal)
		return vb_text("crashed (%s)", strsignal(trial->signal));
	if (trial->errors > sweep->first.errors)
		return vb_text("misused a verb");
	/* What could not be released is bound to be left. */
	if (trial->leaks > sweep->first.leaks && vb_calls[call].class != VB_CALL_RELEASES)
		return vb_text("leaked %ju object%s", (uintmax_t)trial->leaks,
			       trial->leaks == 1 ? "" : "s");
	return NULL;
}

static void fail_one(struct sweep *sweep, int call, uint64_t nth)
{
	char *rule = vb_text("fail:verb=%s,nth=%ju", vb_calls[call].name, (uintmax_t)nth);

	fprintf(stderr, "[%ju/%ju] %s%s", (uintmax_t)++sweep->done, (uintmax_t)sweep->runs, rule,
		sweep->on_terminal ? "" : "\n");

	struct vb_trial trial = vb_trial_run(sweep->program, rule, time_limit);
	char *problem = verdict(sweep, &trial, call);

	if (sweep->on_terminal)
		fputs("\r\033[K", stderr);
	if (problem)
		printf("%-30s %s--fault %s\n", problem,
		       trial.hung || trial.signal ? "" : "--check ", rule);
	fflush(stdout);
	sweep->found += problem != NULL;
	sweep->missed += trial.calls[call] < nth;
	free(problem);
	free(rule);
}

static void sweep_program(char **operands)
{
	struct sweep sweep = { .program = operands, .on_terminal = isatty(STDERR_FILENO) };
	struct vb_settings settings;

	if (!operands[0])
		vb_die(VB_EXIT_USAGE, "no program given; try 'verbena sweep -- ibv_devinfo'");
	vb_require_settings(&settings);
	vb_require_fault_settings();
	vb_trials_prepare();
	run_first(&sweep);
	for (int call = 0; call < VB_CALLS; call++) {
		for (uint64_t nth = 1; nth <= runs_for(&sweep, call); nth++)
			fail_one(&sweep, call, nth);
	}
	printf("%ju of %ju runs went wrong", (uintmax_t)sweep.found, (uintmax_t)sweep.runs);
	if (sweep.missed)
		printf("; %ju never made the call that was to fail", (uintmax_t)sweep.missed);
	puts(sweep.found ? ". Give a run's flags to 'verbena run' to replay it." : ".");
	if (sweep.found)
		exit(EXIT_FAILURE);
}

const struct vb_command vb_sweep_command = {
	.name = "sweep",
	.operands = "[--] PROGRAM [ARGUMENT...]",
	.summary =
		"Fail each call that a program makes, and list the runs that crash, hang or leak",
	.option_tables = (const struct vb_option *const[]){ options, vb_setting_options,
							    vb_fault_options, NULL },
	.run = sweep_program,
};
