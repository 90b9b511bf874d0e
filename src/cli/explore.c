/*
 * verbena explore: runs a program on a hostile card with seed after seed, and explains a failure.
 */
#include "cli/explore.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "check/settings.h"
#include "cli/check_options.h"
#include "cli/diagnosis.h"
#include "cli/environment.h"
#include "cli/fault_options.h"
#include "cli/hostile_options.h"
#include "cli/junit.h"
#include "cli/real.h"
#include "cli/report.h"
#include "cli/setting_options.h"
#include "cli/text.h"
#include "fault/rule.h"

#define USUAL_TIME (60 * VB_SECOND)

enum {
	USUAL_RUNS = 100,
	TIMES_THE_FIRST_RUN = 30,
	REPLAYS = 3,
	PLAIN_RUNS_IF_FLAKY = 10,
};

static uint64_t most_runs, most_time;

static void choose_runs(const struct vb_option *option, const char *value)
{
	most_runs = vb_require_count(option, value);
}

static void choose_time(const struct vb_option *option, const char *value)
{
	most_time = vb_require_time(option, value);
}

static void turn_on(const struct vb_option *option, const char *value VB_UNUSED)
{
	vb_environment_set(option->variable, "1");
}

static const struct vb_option options[] = {
	{ "--runs", "N", "Try at most N seeds (default, with no --time: 100)", NULL, choose_runs },
	{ "--time", "TIME", "Try no new seed after this long (default, with no --runs: 60s)", NULL,
	  choose_time },
	{ "--check", NULL, "Count an error of --check that the plain run lacks as a failure",
	  VB_CHECK_VARIABLE, turn_on },
	{ 0 },
};

/* Takes the list out of the environment, where it would make the plain run hostile. */
static uint32_t take_behaviours(void)
{
	const char *text = getenv(VB_HOSTILE_VARIABLE);
	struct vb_hostile_list list;
	struct vb_error error;

	if (!vb_hostile_list_parse(&list, text && *text ? text : "all", &error))
		vb_die(VB_EXIT_USAGE, "--hostile: %s", error.text);
	if (list.range_count || !list.behaviours)
		vb_die(VB_EXIT_USAGE, "--hostile: name at least one behaviour, and no subject");
	unsetenv(VB_HOSTILE_VARIABLE);
	return list.behaviours;
}

static unsigned plain_runs = 1, plain_failures;

static _Noreturn void reject_as_flaky(const char *program)
{
	vb_die(VB_EXIT_SETUP,
	       "'%s' fails in %u of %u plain runs too, so no behaviour can be blamed; "
	       "exploring needs a program that passes",
	       program, plain_failures, plain_runs);
}

/* A program that fails by itself now and then would have the card blamed for it. */
static void run_plainly_again(const struct vb_failure *failure, const char *program)
{
	do {
		vb_trial_announce("checking that a plain run still passes");
		plain_failures += vb_fails(0, "", failure->seed, NULL);
	} while (++plain_runs < PLAIN_RUNS_IF_FLAKY && plain_failures);
	if (2 * plain_failures >= plain_runs)
		reject_as_flaky(program);
}

static unsigned count_replays(const struct vb_failure *failure)
{
	unsigned failed = 0;

	for (unsigned i = 0; i < REPLAYS; i++) {
		vb_trial_announce("replaying");
		failed += vb_fails(failure->behaviours, failure->subjects, failure->seed, NULL);
	}
	return failed;
}

static void report(const struct vb_failure *failure, const char *program)
{
	char *list = vb_hostile_list_text(failure->behaviours, failure->subjects);
	char *name = vb_hostile_list_text(failure->behaviours, "");
	unsigned failed = count_replays(failure);

	if (plain_failures && failed < REPLAYS)
		reject_as_flaky(program);

	struct vb_draft text;
	FILE *out = vb_draft_open(&text);

	vb_print_line(out, "%s passes plainly, but on a hostile card it %s.", program,
		      failure->problem);
	for (const char *line = failure->output; *line; line = strchr(line, '\n') + 1)
		fprintf(out, "  | %.*s\n", (int)strcspn(line, "\n"), line);
	vb_trial_print_evidence(out, &failure->trial);
	fputc('\n', out);
	vb_print_diagnosis(out, failure);
	fprintf(out, "Replay:    verbena run %s--hostile=%s --seed %" PRIu64 " -- ...\n",
		vb_check_wanted() ? "--check " : "", list, failure->seed);
	if (failed < REPLAYS)
		fprintf(out, "           That failed in %u of %d more runs: timing matters too.\n",
			failed, REPLAYS);
	if (plain_failures)
		fprintf(out, "           It also failed in %u of %u plain runs.\n", plain_failures,
			plain_runs);
	fputs(vb_draft_close(&text), stdout);
	vb_junit_add(name, VB_CASE_FAILED, failure->problem, text.text);
	free(text.text);
	free(name);
	free(list);
}

/* Returns how many seeds it tried. */
static uint64_t search(uint32_t behaviours, uint64_t seed, struct vb_failure *failure)
{
	uint64_t start = vb_now(), runs = 0;

	if (!most_runs && !most_time) {
		most_runs = USUAL_RUNS;
		most_time = USUAL_TIME;
	}
	do {
		vb_trial_announce("[%" PRIu64 "] seed %" PRIu64, runs + 1, seed + runs);
	} while (!vb_fails(behaviours, "", seed + runs++, failure) && runs != most_runs &&
		 (!most_time || vb_now() - start < most_time));
	return runs;
}

static void explore(char **operands)
{
	if (!operands[0])
		vb_die(VB_EXIT_USAGE, "no program given; try 'verbena explore -- ./my_test'");

	if (vb_real_wanted())
		vb_die(VB_EXIT_USAGE, "exploring needs the software device: unset VERBENA_REAL");

	const char *given = getenv(VB_SEED_VARIABLE);
	uint64_t seed = given && *given ? vb_require_seed(VB_SEED_VARIABLE, given) : 1;
	uint32_t behaviours = take_behaviours();
	struct vb_failure failure = { 0 };

	vb_junit_start("verbena.explore");

	const struct vb_trial *first = vb_trials_start(
		operands, TIMES_THE_FIRST_RUN,
		"plainly; exploring needs a run that succeeds. 'verbena run --check' may say why");
	uint64_t calls = 0;

	/* Otherwise a program that never reached Verbena would pass. */
	for (int call = 0; call < VB_CALLS; call++)
		calls += first->calls[call];
	if (!calls)
		vb_die(VB_EXIT_SETUP, "'%s' makes no RDMA call", operands[0]);

	uint64_t runs = search(behaviours, seed, &failure);
	bool has_found = failure.problem;

	if (has_found) {
		run_plainly_again(&failure, operands[0]);
		vb_shrink(&failure);
		run_plainly_again(&failure, operands[0]);
		report(&failure, operands[0]);
	} else {
		printf("No failure in %" PRIu64 " hostile run%s, from seed %" PRIu64 ".\n", runs,
		       vb_plural(runs), seed);
		vb_junit_add("the hostile runs", VB_CASE_PASSED, "", "");
	}
	vb_failure_free(&failure);
	vb_trials_finish();
	if (has_found)
		exit(EXIT_FAILURE);
}

const struct vb_command vb_explore_command = {
	.name = "explore",
	.operands = "[--] PROGRAM [ARGUMENT...]",
	.summary = "Find a legal order of events that makes a program fail, and name its cause",
	.option_tables =
		(const struct vb_option *const[]){ options, vb_trial_options, vb_hostile_options,
						   vb_suppress_options, vb_junit_options,
						   vb_setting_options, vb_fault_options, NULL },
	.run = explore,
};
