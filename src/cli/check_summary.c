/* Gathers what --check found in all processes of a run, and turns it into a status and files. */
#include "cli/check_summary.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/random.h"
#include "check/report_file.h"
#include "check/settings.h"
#include "cli/environment.h"
#include "cli/findings.h"
#include "cli/junit.h"
#include "cli/report.h"
#include "cli/supervisor.h"
#include "cli/suppressions.h"
#include "cli/text.h"

enum {
	EXIT_CHECK_FAILED = 99
};

static char *findings_path;
static const char *outer_path; /* of the run that this one is a part of */
static const char *baseline_path;
static bool is_left_to_caller;

static void choose_baseline(const struct vb_option *option VB_UNUSED, const char *value)
{
	baseline_path = value;
}

const struct vb_option vb_baseline_options[] = {
	{ "--write-suppressions", "FILE", "Write a file that accepts all that --check finds now",
	  NULL, choose_baseline },
	{ 0 },
};

/* Only a finding creates the file, so a run that is killed rarely leaves one. */
static char *name_findings_file(void)
{
	const char *const places[] = { getenv("TMPDIR"), "/tmp", "/dev/shm",
				       getenv("VERBENA_DIR") };

	for (size_t i = 0; i < VB_COUNT(places); i++) {
		if (places[i] && *places[i] == '/' && !access(places[i], W_OK | X_OK))
			return vb_text("%s/verbena-errors-%016" PRIx64, places[i], vb_random());
	}
	vb_die(VB_EXIT_SETUP, "--check needs a directory that it can write to: set TMPDIR");
}

static void tell_outer_run(const json_t *finding)
{
	char *object = json_dumps(finding, JSON_ENSURE_ASCII);
	int err = vb_findings_file_add(outer_path, object ? object : "");

	if (err)
		vb_log("cannot count a finding in %s: %s", outer_path, strerror(err));
	free(object);
}

/* A warning does not fail the run, so its case passes, with the warning as its output. */
static void add_case(const json_t *finding, bool is_suppressed)
{
	char *origin = vb_finding_origin(finding);
	char *name = vb_text("%s in %s at %s", vb_string_of(finding, "check"),
			     vb_string_of(finding, "program"), origin);
	struct vb_draft details;

	vb_finding_print(vb_draft_open(&details), finding);
	vb_junit_add(name,
		     is_suppressed				    ? VB_CASE_SKIPPED
		     : vb_finding_has(finding, "severity", "error") ? VB_CASE_FAILED
								    : VB_CASE_PASSED,
		     is_suppressed ? "suppressed" : vb_string_of(finding, "message"),
		     vb_draft_close(&details));
	free(details.text);
	free(name);
	free(origin);
}

/* It keeps the entries of --suppress, so that a baseline can grow over several runs. */
static bool write_baseline(const json_t *findings)
{
	struct vb_suppressions *list = vb_given_suppressions();
	FILE *file = fopen(baseline_path, "we");
	size_t count = 0;

	for (size_t i = 0; i < json_array_size(findings); i++) {
		const json_t *finding = json_array_get(findings, i);

		if (vb_finding_has(finding, "severity", "error") ||
		    vb_finding_has(finding, "severity", "warning"))
			vb_suppressions_accept(list, finding);
	}
	if (file)
		fputs("# Findings that `verbena run --suppress FILE` accepts.\n", file);
	for (const struct vb_suppression *entry = list->first; file && entry; entry = entry->next) {
		fprintf(file, "%s\n", entry->text);
		count++;
	}

	bool has_failed = !file || ferror(file);

	if ((file && fclose(file)) || has_failed) {
		vb_log("cannot write %s: %s", baseline_path, strerror(errno));
		return false;
	}
	vb_log("wrote %zu suppression%s to %s", count, vb_plural(count), baseline_path);
	return true;
}

static int summarize(int wait_status)
{
	json_t *findings = vb_findings_read(findings_path);
	size_t errors = 0, suppressed = 0;

	unlink(findings_path);
	for (size_t i = 0; i < json_array_size(findings); i++) {
		json_t *finding = json_array_get(findings, i);

		if (vb_suppressions_match(vb_given_suppressions(), finding))
			json_object_set_new(finding, "suppressed", json_true());

		bool is_suppressed = json_object_get(finding, "suppressed");

		suppressed += is_suppressed;
		errors += !is_suppressed && vb_finding_has(finding, "severity", "error");
		if (outer_path)
			tell_outer_run(finding);
		if (!vb_finding_has(finding, "severity", "note"))
			add_case(finding, is_suppressed);
	}
	vb_name_unused_suppressions();
	if (suppressed)
		vb_log("--check suppressed %zu finding%s", suppressed, vb_plural(suppressed));
	if (errors)
		vb_log("--check found %zu error%s", errors, vb_plural(errors));
	vb_junit_add("the run", wait_status ? VB_CASE_FAILED : VB_CASE_PASSED, "the program failed",
		     "");

	bool are_written = !baseline_path || write_baseline(findings);

	are_written &= vb_junit_finish();
	json_decref(findings);
	return errors ? EXIT_CHECK_FAILED : are_written ? 0 : VB_EXIT_SETUP;
}

/* Leaves the contents, which may be the suppressions of this very run. */
static void require_baseline_file(void)
{
	FILE *file = fopen(baseline_path, "ae");

	if (!file)
		vb_die(VB_EXIT_SETUP, "cannot write %s: %s", baseline_path, strerror(errno));
	fclose(file);
}

void vb_summarize_checks_at_end(void)
{
	if (is_left_to_caller)
		return;
	if (baseline_path || vb_junit_wanted())
		vb_environment_set(VB_CHECK_VARIABLE, "1");
	if (!vb_check_wanted())
		return;
	if (baseline_path)
		require_baseline_file();
	vb_junit_start("verbena.check");
	findings_path = name_findings_file();
	outer_path = vb_check_variable(VB_ERRORS_VARIABLE);
	vb_environment_set(VB_ERRORS_VARIABLE, findings_path);
	vb_supervisor_at_end(summarize);
}

void vb_summarize_no_checks(void)
{
	is_left_to_caller = true;
}
