/* verbena sweep: fails each call that a program makes, one in each run. */
#include <stdio.h>
#include <stdlib.h>

#include "check/settings.h"
#include "cli/check_options.h"
#include "cli/environment.h"
#include "cli/fault_options.h"
#include "cli/junit.h"
#include "cli/real.h"
#include "cli/report.h"
#include "cli/setting_options.h"
#include "cli/text.h"
#include "cli/trial.h"

enum {
	TIMES_THE_FIRST_RUN = 10,
	DATA_PATH_LIMIT = 3,
};

static uint64_t call_limit;

static void choose_call_limit(const struct vb_option *option, const char *value)
{
	call_limit = vb_require_count(option, value);
}

static const struct vb_option options[] = {
	{ "--limit", "N", "Fail only the first N calls of each verb (default: all; 3 for data)",
	  NULL, choose_call_limit },
	{ 0 },
};

struct sweep {
	const struct vb_trial *first; /* with no fault */
	uint64_t runs, done, found, missed;
};

static uint64_t runs_for(const struct sweep *sweep, int call)
{
	uint64_t usual = vb_calls[call].class == VB_CALL_MOVES_DATA ? DATA_PATH_LIMIT : UINT64_MAX;

	return VB_MIN(sweep->first->calls[call], call_limit ? call_limit : usual);
}

static void run_first(struct sweep *sweep, char **program)
{
	const struct vb_trial *first =
		vb_trials_start(program, TIMES_THE_FIRST_RUN,
				"with no call failed; a sweep needs a run that succeeds");

	sweep->first = first;
	for (int call = 0; call < VB_CALLS; call++)
		sweep->runs += runs_for(sweep, call);
	if (!sweep->runs)
		vb_die(VB_EXIT_SETUP, "'%s' makes no call that can fail", program[0]);
	if (first->leaks)
		vb_log("with no call failed it leaks %ju objects; only runs that leak more are "
		       "listed",
		       (uintmax_t)first->leaks);
}

/* What went wrong, as a new string; or NULL. */
static char *verdict(const struct sweep *sweep, const struct vb_trial *trial, int call)
{
	char *problem = vb_trial_problem(trial);

	/* What could not be released is bound to be left. */
	if (problem || trial->leaks <= sweep->first->leaks ||
	    vb_calls[call].class == VB_CALL_RELEASES)
		return problem;
	return vb_text("leaked %ju object%s", (uintmax_t)trial->leaks, vb_plural(trial->leaks));
}

static void fail_one(struct sweep *sweep, int call, uint64_t nth)
{
	char *rule = vb_text("fail:verb=%s,nth=%ju", vb_calls[call].name, (uintmax_t)nth);

	vb_trial_announce("[%ju/%ju] %s", (uintmax_t)++sweep->done, (uintmax_t)sweep->runs, rule);

	struct vb_trial trial = vb_trial_run((struct vb_trial_plan){ .rule = rule });
	char *problem = verdict(sweep, &trial, call);
	struct vb_draft text;

	vb_draft_open(&text);
	if (problem) {
		fprintf(text.out, "%-30s %s%s--fault %s\n", problem,
			vb_real_wanted() ? "--real " : "",
			trial.hung || trial.signal ? "" : "--check ", rule);
		vb_trial_print_evidence(text.out, &trial);
	}
	fputs(vb_draft_close(&text), stdout);
	fflush(stdout);
	vb_junit_add(rule, problem ? VB_CASE_FAILED : VB_CASE_PASSED, problem, text.text);
	sweep->found += problem != NULL;
	sweep->missed += trial.calls[call] < nth;
	vb_trial_free(&trial);
	free(text.text);
	free(problem);
	free(rule);
}

static void sweep_program(char **operands)
{
	struct sweep sweep = { 0 };

	if (!operands[0])
		vb_die(VB_EXIT_USAGE, "no program given; try 'verbena sweep -- ibv_devinfo'");
	vb_environment_set(VB_CHECK_VARIABLE, "1");
	vb_junit_start("verbena.sweep");
	run_first(&sweep, operands);
	for (int call = 0; call < VB_CALLS; call++) {
		for (uint64_t nth = 1; nth <= runs_for(&sweep, call); nth++)
			fail_one(&sweep, call, nth);
	}
	printf("%ju of %ju runs went wrong", (uintmax_t)sweep.found, (uintmax_t)sweep.runs);
	if (sweep.missed)
		printf("; %ju never made the call that was to fail", (uintmax_t)sweep.missed);
	puts(sweep.found ? ". Give a run's flags to 'verbena run' to replay it." : ".");
	vb_trials_finish();
	if (sweep.found)
		exit(EXIT_FAILURE);
}

const struct vb_command vb_sweep_command = {
	.name = "sweep",
	.operands = "[--] PROGRAM [ARGUMENT...]",
	.summary =
		"Fail each call that a program makes, and list the runs that crash, hang or leak",
	.option_tables =
		(const struct vb_option *const[]){ vb_trial_options, options, vb_suppress_options,
						   vb_junit_options, vb_real_options,
						   vb_setting_options, vb_fault_options, NULL },
	.run = sweep_program,
};
