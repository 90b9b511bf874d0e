/* Counts the errors that --check found in any process of a run, and turns them into a status. */
#include "cli/check_summary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/random.h"
#include "check/report_file.h"
#include "check/settings.h"
#include "cli/environment.h"
#include "cli/report.h"
#include "cli/supervisor.h"

enum {
	EXIT_CHECK_FAILED = 99
};

/* Only an error creates the file, so a run that is killed rarely leaves one. */
static char *name_error_file(void)
{
	const char *const places[] = { getenv("TMPDIR"), "/tmp", "/dev/shm",
				       getenv("VERBENA_DIR") };

	for (size_t i = 0; i < VB_COUNT(places); i++) {
		if (places[i] && *places[i] == '/' && !access(places[i], W_OK | X_OK))
			return vb_text("%s/verbena-errors-%016" PRIx64, places[i], vb_random());
	}
	vb_die(VB_EXIT_SETUP, "--check needs a directory that it can write to: set TMPDIR");
}

static size_t take_error_count(const char *path)
{
	struct stat status;

	if (lstat(path, &status))
		return 0;
	unlink(path);
	return (size_t)status.st_size;
}

static char *error_file;
static const char *outer_file;

static int summarize(int wait_status VB_UNUSED)
{
	size_t errors = take_error_count(error_file);

	if (!errors)
		return 0;
	if (outer_file)
		vb_error_file_add(outer_file, errors);
	vb_log("--check found %zu error%s", errors, errors == 1 ? "" : "s");
	return EXIT_CHECK_FAILED;
}

void vb_summarize_checks_at_end(void)
{
	error_file = name_error_file();
	outer_file = vb_check_variable(VB_ERRORS_VARIABLE);
	vb_environment_set(VB_ERRORS_VARIABLE, error_file);
	vb_supervisor_at_end(summarize);
}
