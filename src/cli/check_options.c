/* Handles the --check, --report and --suppress options. */
#include "cli/check_options.h"

#include <string.h>

#include "check/report_file.h"
#include "check/settings.h"
#include "cli/environment.h"
#include "cli/report.h"
#include "cli/suppressions.h"

/* The flag starts a report. A run inside that one inherits the variable, and adds to it. */
static bool starts_report;

static void apply_check(const struct vb_option *option, const char *value VB_UNUSED)
{
	vb_environment_set(option->variable, "1");
}

static void apply_report(const struct vb_option *option, const char *value)
{
	vb_environment_set(option->variable, value);
	starts_report = true;
}

static void apply_suppress(const struct vb_option *option, const char *value)
{
	static bool was_given;

	if (was_given)
		vb_die(VB_EXIT_USAGE, "%s takes one file: put all entries in it", option->name);
	was_given = true;
	vb_environment_set(option->variable, value);
	vb_environment_set(VB_CHECK_VARIABLE, "1");
}

#define SUPPRESS_OPTION                                                                            \
	{                                                                                          \
		"--suppress", "FILE", "Accept the findings that this file lists; implies --check", \
			VB_SUPPRESS_VARIABLE, apply_suppress                                       \
	}

const struct vb_option vb_suppress_options[] = { SUPPRESS_OPTION, { 0 } };

const struct vb_option vb_check_options[] = {
	{ "--check", NULL, "Report misuse and leaks; an error fails the run", VB_CHECK_VARIABLE,
	  apply_check },
	{ "--report", "FILE", "Write what --check finds to this file as JSON; implies --check",
	  VB_REPORT_VARIABLE, apply_report },
	SUPPRESS_OPTION,
	{ 0 },
};

void vb_require_check_settings(bool touches_files)
{
	const char *check = vb_check_variable(VB_CHECK_VARIABLE);

	if (check && strcmp(check, "0") != 0 && strcmp(check, "1") != 0)
		vb_die(VB_EXIT_USAGE, "%s: '%s' is not 0 or 1", VB_CHECK_VARIABLE, check);
	vb_environment_make_absolute(VB_REPORT_VARIABLE);
	vb_environment_make_absolute(VB_SUPPRESS_VARIABLE);
	if (touches_files)
		vb_given_suppressions();

	const char *path = vb_check_variable(VB_REPORT_VARIABLE);
	int err = path && touches_files ? vb_report_file_prepare(path, starts_report) : 0;

	if (err)
		vb_die(VB_EXIT_SETUP, "cannot write the report to %s: %s", path,
		       vb_report_file_problem(err));
}
