/* Repeats a failing run with less and less hostility, and keeps the last run that failed. */
#include "cli/shrink.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cli/report.h"
#include "cli/text.h"

/* Fewer subjects only make a report shorter, so the search for them is cut short. */
#define TIME_FOR_SUBJECTS (15 * VB_SECOND)

enum {
	SEEDS_FOR_A_BEHAVIOUR = 3,
	CONFIRMATIONS = 3,
	RUNS_FOR_SUBJECTS = 100,
	OUTPUT_LINES = 5,
	LONGEST_LIST = 32 << 10,
};

char *vb_hostile_list_text(uint32_t behaviours, const char *subjects)
{
	struct vb_draft list;
	const char *comma = "";

	vb_draft_open(&list);
	for (int i = 0; i < VB_BEHAVIOURS; i++) {
		if (behaviours & vb_behaviour_bit(i)) {
			fprintf(list.out, "%s%s", comma, vb_behaviours[i].name);
			comma = ",";
		}
	}
	fputs(subjects, list.out);
	return vb_draft_close(&list);
}

void vb_failure_free(struct vb_failure *failure)
{
	vb_trial_free(&failure->trial);
	json_decref(failure->journal);
	free(failure->subjects);
	free(failure->problem);
	free(failure->output);
}

static char *problem_of(const struct vb_trial *trial)
{
	char *problem = vb_trial_problem(trial);

	return problem || !trial->status ? problem : vb_text("exited with %d", trial->status);
}

bool vb_fails(uint32_t behaviours, const char *subjects, uint64_t seed, struct vb_failure *failure)
{
	char *list = vb_hostile_list_text(behaviours, subjects);
	char *seed_text = vb_text("%" PRIu64, seed);
	struct vb_failure run = {
		.behaviours = behaviours,
		.subjects = vb_text("%s", subjects),
		.seed = seed,
		.trial = vb_trial_run((struct vb_trial_plan){ .hostile = behaviours ? list : NULL,
							      .seed = seed_text }),
	};

	run.problem = problem_of(&run.trial);

	bool has_failed = run.problem;

	if (has_failed && failure) {
		run.output = vb_trial_output(OUTPUT_LINES);
		run.journal = vb_trial_journal();
		vb_failure_free(failure);
		*failure = run;
	} else {
		vb_failure_free(&run);
	}
	free(seed_text);
	free(list);
	return has_failed;
}

uint32_t vb_behaviours_of(const json_t *event)
{
	const json_t *names = json_object_get(event, "behaviours");
	uint32_t bits = 0;

	for (size_t i = 0; i < json_array_size(names); i++) {
		const char *name = json_string_value(json_array_get(names, i));

		for (int known = 0; name && known < VB_BEHAVIOURS; known++)
			bits |= strcmp(name, vb_behaviours[known].name) ? 0
									: vb_behaviour_bit(known);
	}
	return bits;
}

static uint32_t applied_behaviours(const struct vb_failure *failure)
{
	uint32_t bits = 0;

	for (size_t i = 0; i < json_array_size(failure->journal); i++)
		bits |= vb_behaviours_of(json_array_get(failure->journal, i));
	return bits & failure->behaviours;
}

/* A race may need luck too, so one run that passes clears no behaviour. */
static bool fails_with(uint32_t behaviours, uint64_t seed, struct vb_failure *failure)
{
	for (unsigned i = 0; i < SEEDS_FOR_A_BEHAVIOUR; i++) {
		if (vb_fails(behaviours, "", seed + i, failure))
			return true;
	}
	return false;
}

/* 0 if the behaviour alone does no harm; 1 if it fails every time; between if it needs luck. */
static double try_alone(int behaviour, uint64_t seed, struct vb_failure *failure)
{
	vb_trial_announce("shrinking: %s alone", vb_behaviours[behaviour].name);
	if (!fails_with(vb_behaviour_bit(behaviour), seed, failure))
		return 0;

	/* A hang takes long to wait for. */
	unsigned repeats = failure->trial.hung ? 1 : CONFIRMATIONS, failed = 0;

	while (failed < repeats && vb_fails(failure->behaviours, "", failure->seed, NULL))
		failed++;
	return (1.0 + failed) / (1 + repeats);
}

/* In the table's order, which puts the most telling first. A failure by chance may not win. */
static bool find_one_behaviour(uint32_t candidates, struct vb_failure *failure)
{
	uint64_t seed = failure->seed;
	double best = 0;

	for (int i = 0; i < VB_BEHAVIOURS && best < 1; i++) {
		struct vb_failure run = { 0 };
		double score = candidates & vb_behaviour_bit(i) ? try_alone(i, seed, &run) : 0;

		vb_failure_free(score > best ? failure : &run);
		if (score > best) {
			*failure = run;
			best = score;
		}
	}
	return best > 0;
}

static void shrink_behaviours(struct vb_failure *failure)
{
	uint32_t applied = applied_behaviours(failure);

	if (__builtin_popcount(failure->behaviours) == 1 || find_one_behaviour(applied, failure))
		return;
	if (applied && applied != failure->behaviours)
		fails_with(applied, failure->seed, failure);
	for (int i = VB_BEHAVIOURS - 1; i >= 0; i--) {
		uint32_t rest = failure->behaviours & ~vb_behaviour_bit(i);

		if (rest && rest != failure->behaviours) {
			vb_trial_announce("shrinking: without %s", vb_behaviours[i].name);
			fails_with(rest, failure->seed, failure);
		}
	}
}

struct subject {
	char queue[32]; /* as in "3fa2:qp1" */
	uint64_t number;
	size_t rank; /* among all that the failing run treated badly */
};

static int compare_subjects(const void *one, const void *other)
{
	const struct subject *a = one, *b = other;
	int order = strcmp(a->queue, b->queue);

	return order ? order : (a->number > b->number) - (a->number < b->number);
}

/* Fills `subjects`, in order and each once, and returns how many there are. */
static size_t find_subjects(const struct vb_failure *failure, struct subject *subjects)
{
	size_t count = 0, kept = 0;

	for (size_t i = 0; i < json_array_size(failure->journal); i++) {
		const json_t *event = json_array_get(failure->journal, i);

		if (!(vb_behaviours_of(event) & failure->behaviours))
			continue;
		snprintf(subjects[count].queue, sizeof(subjects->queue), "%s:%s",
			 vb_string_of(event, "process"), vb_string_of(event, "queue"));
		subjects[count++].number = vb_number_of(event, "number");
	}
	qsort(subjects, count, sizeof(*subjects), compare_subjects);
	for (size_t i = 0; i < count; i++) {
		if (kept && !compare_subjects(&subjects[kept - 1], &subjects[i]))
			continue;
		subjects[kept] = subjects[i];
		subjects[kept].rank = kept;
		kept++;
	}
	return kept;
}

static void write_ranges(FILE *out, const struct subject *subjects, size_t count)
{
	for (size_t first = 0, last; first < count; first = last + 1) {
		for (last = first; last + 1 < count &&
				   subjects[last + 1].rank == subjects[last].rank + 1 &&
				   !strcmp(subjects[last + 1].queue, subjects[first].queue);)
			last++;
		fprintf(out, ",@%s:%" PRIu64, subjects[first].queue, subjects[first].number);
		if (last > first)
			fprintf(out, "-%" PRIu64, subjects[last].number);
	}
}

/* Drops the subjects from `first` up to `end`, if the run fails without them. */
static bool drop(struct vb_failure *failure, struct subject *subjects, size_t *count, size_t first,
		 size_t end)
{
	struct vb_draft list;

	write_ranges(vb_draft_open(&list), subjects, first);
	write_ranges(list.out, subjects + end, *count - end);
	vb_draft_close(&list);
	vb_trial_announce("shrinking: %zu of %zu requests and decisions", *count - (end - first),
			  *count);

	/* A list that the run would refuse must not pass for a failure of the program. */
	struct vb_hostile_list parsed = { 0 };
	struct vb_error error;
	bool fails = list.size < LONGEST_LIST &&
		     vb_hostile_list_parse(&parsed, list.text + 1, &error) &&
		     vb_fails(failure->behaviours, list.text, failure->seed, failure);

	if (fails) {
		memmove(subjects + first, subjects + end, (*count - end) * sizeof(*subjects));
		*count -= end - first;
	}
	free(parsed.ranges);
	free(list.text);
	return fails;
}

/* Delta debugging: drops halves, then quarters, and so on. From the end, to keep the earliest. */
static void shrink_subjects(struct vb_failure *failure)
{
	struct subject *subjects = calloc(json_array_size(failure->journal) + 1, sizeof(*subjects));
	uint64_t deadline = vb_now() + VB_MAX(TIME_FOR_SUBJECTS, 3 * failure->trial.duration);
	unsigned runs = 0;

	if (!subjects)
		vb_die(VB_EXIT_SETUP, "out of memory");

	size_t count = find_subjects(failure, subjects);

	for (size_t step = count; step > 1 && count > 1;) {
		step = (VB_MIN(step, count) + 1) / 2;
		for (size_t end = count; end && runs < RUNS_FOR_SUBJECTS && vb_now() < deadline;) {
			size_t first = end > step ? end - step : 0;

			if (end - first < count) {
				drop(failure, subjects, &count, first, end);
				runs++;
			}
			end = first;
		}
	}
	free(subjects);
}

void vb_shrink(struct vb_failure *failure)
{
	shrink_behaviours(failure);
	shrink_subjects(failure);
}
