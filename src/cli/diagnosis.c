/* Tells from a failing run's journal what the card did, to what, and how to cure it. */
#include "cli/diagnosis.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/findings.h"
#include "cli/frames.h"
#include "cli/report.h"
#include "cli/text.h"

enum {
	MOST_CULPRITS = 3,
	MOST_ROWS = 12,
	COLUMN = 36,
	WIDTH = 88,
};

static bool is_event(const json_t *line)
{
	return json_object_get(line, "event");
}

static bool is_request(const json_t *event)
{
	return json_object_get(event, "opcode");
}

static bool agree(const json_t *one, const json_t *other, const char *key)
{
	return json_equal(json_object_get(one, key), json_object_get(other, key));
}

static bool have_one_subject(const json_t *one, const json_t *other)
{
	return agree(one, other, "number") && agree(one, other, "queue") &&
	       agree(one, other, "process") && agree(one, other, "pid");
}

static bool is_among(const json_t *event, const json_t *subjects)
{
	for (size_t i = 0; i < json_array_size(subjects); i++) {
		if (have_one_subject(event, json_array_get(subjects, i)))
			return true;
	}
	return false;
}

/* The first event of each subject that was treated badly; one more than are shown. */
static json_t *find_culprits(const struct vb_failure *failure)
{
	json_t *culprits = json_array();

	for (size_t i = 0;
	     i < json_array_size(failure->journal) && json_array_size(culprits) <= MOST_CULPRITS;
	     i++) {
		json_t *event = json_array_get(failure->journal, i);

		if (vb_behaviours_of(event) & failure->behaviours && !is_among(event, culprits))
			json_array_append(culprits, event);
	}
	return culprits;
}

/* The subject's first event with a stack, which for a request is its post. */
static const json_t *call_behind(const json_t *journal, const json_t *subject)
{
	for (size_t i = 0; i < json_array_size(journal); i++) {
		const json_t *event = json_array_get(journal, i);

		if (have_one_subject(event, subject) && json_object_get(event, "stack"))
			return event;
	}
	return NULL;
}

static void print_stack(FILE *out, const json_t *journal, const json_t *call)
{
	for (size_t i = 0; i < json_array_size(journal); i++) {
		const json_t *line = json_array_get(journal, i);
		json_t *frames = json_object_get(line, "frames");

		if (frames && agree(line, call, "pid") && agree(line, call, "stack")) {
			vb_frames_name(frames);
			vb_frames_print(out, frames);
			return;
		}
	}
}

static char *name_of(const json_t *event)
{
	if (!is_request(event))
		return vb_text("%s", vb_string_of(event, "queue"));
	return vb_text("%s %" PRIu64 " of %s", vb_string_of(event, "opcode"),
		       vb_number_of(event, "number"), vb_string_of(event, "queue"));
}

static void print_subject(FILE *out, const json_t *journal, const json_t *event)
{
	const json_t *call = call_behind(journal, event);
	char *name = name_of(event);

	if (is_request(event))
		vb_print_line(out, "  %s (QP %#" PRIx64 " of %s, %" PRIu64 " byte%s, wr_id %s)%s",
			      name, vb_number_of(event, "qpn"), vb_process_of(event).text,
			      vb_number_of(event, "length"),
			      vb_plural(vb_number_of(event, "length")),
			      vb_string_of(event, "wr_id"),
			      !call				      ? ""
			      : vb_finding_has(call, "event", "post") ? ", posted at:"
								      : ", at:");
	else
		vb_print_line(out, "  %s of %s %s%s", name, vb_process_of(event).text,
			      vb_string_of(event, "text"), call ? ", at:" : "");
	if (call)
		print_stack(out, journal, call);
	free(name);
}

struct span {
	uint64_t start, end;
};

static struct span life_of(const json_t *journal, const json_t *subject)
{
	struct span span = { UINT64_MAX, 0 };

	for (size_t i = 0; i < json_array_size(journal); i++) {
		const json_t *event = json_array_get(journal, i);

		if (have_one_subject(event, subject)) {
			span.start = VB_MIN(span.start, vb_number_of(event, "time"));
			span.end = VB_MAX(span.end, vb_number_of(event, "time"));
		}
	}
	return span;
}

/*
 * The request that the same process posted next, while this one was outstanding. It is the one that
 * passes, or that reuses the buffer.
 */
static json_t *find_follower(const json_t *journal, const json_t *culprit)
{
	struct span life = life_of(journal, culprit);

	for (size_t i = 0; is_request(culprit) && i < json_array_size(journal); i++) {
		json_t *event = json_array_get(journal, i);
		uint64_t time = vb_number_of(event, "time");

		if (vb_finding_has(event, "event", "post") && agree(event, culprit, "pid") &&
		    time > life.start && time < life.end)
			return event;
	}
	return NULL;
}

static int compare_times(const void *one, const void *other)
{
	uint64_t a = vb_number_of(*(const json_t *const *)one, "time");
	uint64_t b = vb_number_of(*(const json_t *const *)other, "time");

	return (a > b) - (a < b);
}

static void print_timeline(FILE *out, const json_t *journal, const json_t *subjects)
{
	const json_t *rows[4 * MOST_ROWS];
	size_t count = 0;

	for (size_t i = 0; i < json_array_size(journal) && count < VB_COUNT(rows); i++) {
		const json_t *event = json_array_get(journal, i);

		if (is_event(event) && is_among(event, subjects))
			rows[count++] = event;
	}
	if (count < 2)
		return;
	qsort((void *)rows, count, sizeof(const json_t *), compare_times);
	fprintf(out, "\n        µs  %-*sThe card\n", COLUMN, "The program");
	for (size_t i = 0; i < VB_MIN(count, MOST_ROWS); i++) {
		char *name = name_of(rows[i]);

		vb_print_line(
			out, "%10.1f  %*s%s %s",
			(double)(vb_number_of(rows[i], "time") - vb_number_of(rows[0], "time")) /
				1e3,
			vb_finding_has(rows[i], "event", "post") ? 0 : COLUMN, "", name,
			vb_string_of(rows[i], "text"));
		free(name);
	}
	if (count > MOST_ROWS)
		fputs("       ...\n", out);
}

static void print_wrapped(FILE *out, const char *label, const char *text)
{
	for (; *text; label = "") {
		size_t length = strlen(text);
		const char *space = length > WIDTH ? memrchr(text, ' ', WIDTH) : NULL;

		length = space ? (size_t)(space - text) : length;
		fprintf(out, "%-11s%.*s\n", label, (int)length, text);
		text += length + (space != NULL);
	}
}

static void print_subjects(FILE *out, const struct vb_failure *failure)
{
	json_t *culprits = find_culprits(failure);
	bool has_more = !json_array_remove(culprits, MOST_CULPRITS);

	if (!json_array_size(culprits)) {
		json_decref(culprits);
		return;
	}
	fprintf(out, "\nThe card did that to%s:\n", has_more ? " these, among others" : "");
	for (size_t i = 0; i < json_array_size(culprits); i++)
		print_subject(out, failure->journal, json_array_get(culprits, i));

	json_t *follower = find_follower(failure->journal, json_array_get(culprits, 0));

	if (follower && !is_among(follower, culprits)) {
		fputs("While it was outstanding, the program went on to:\n", out);
		print_subject(out, failure->journal, follower);
		json_array_append(culprits, follower);
	}
	print_timeline(out, failure->journal, culprits);
	json_decref(culprits);
}

void vb_print_diagnosis(FILE *out, const struct vb_failure *failure)
{
	const struct vb_behaviour_info *first = NULL;

	for (int i = 0; i < VB_BEHAVIOURS; i++) {
		const struct vb_behaviour_info *behaviour = &vb_behaviours[i];

		if (!(failure->behaviours & vb_behaviour_bit(i)))
			continue;

		char *heading = vb_text("%s. %s", behaviour->name, behaviour->does);

		print_wrapped(out, first ? "Along with" : "Behaviour:", heading);
		if (!first)
			print_wrapped(out, "Rule:", behaviour->rule);
		first = first ? first : behaviour;
		free(heading);
	}
	print_subjects(out, failure);
	fputc('\n', out);
	if (first)
		print_wrapped(out, "Cure:", first->cure);
}
