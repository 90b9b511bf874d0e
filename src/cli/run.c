/*
 * verbena run: the command becomes the program, so signals, stdio and the status are its own. If an
 * option has work to do at the end, its child does, and the command passes them on.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/check_options.h"
#include "cli/check_summary.h"
#include "cli/command.h"
#include "cli/environment.h"
#include "cli/fault_options.h"
#include "cli/junit.h"
#include "cli/report.h"
#include "cli/setting_options.h"
#include "cli/supervisor.h"
#include "cli/sysfs_mount.h"
#include "fabric/traffic.h"

static void export_list(const struct vb_variable *variable)
{
	if (!variable->separators)
		return;

	char *value = vb_variable_merge(variable);
	vb_environment_set(variable->name, value);
	free(value);
}

/* execvp gives EACCES for a missing program too, if PATH has a directory that we cannot search. */
static bool exists_on_path(const char *program)
{
	const char *path = getenv("PATH");
	char *directories = vb_text("%s", path ? path : "/bin:/usr/bin");
	bool found = false;

	for (char *rest = directories; rest && !found;) {
		const char *directory = strsep(&rest, ":");
		char *candidate = vb_text("%s/%s", *directory ? directory : ".", program);

		found = !access(candidate, F_OK);
		free(candidate);
	}
	free(directories);
	return found;
}

/* Fails now if the file cannot be written, rather than when the program has ended. */
static void require_stats_file(const char *path)
{
	if (!*path)
		return;

	int fd = vb_traffic_open_report(path);

	if (fd < 0)
		vb_die(VB_EXIT_SETUP, "cannot write statistics to %s: %s", path, strerror(errno));
	close(fd);
}

static void run(char **operands)
{
	const char *program = operands[0];
	struct vb_settings settings;

	if (!program)
		vb_die(VB_EXIT_USAGE, "no program given; try 'verbena run -- ibv_devices'");
	vb_require_settings(&settings);
	vb_require_fault_settings();
	vb_require_fabric(&settings);
	require_stats_file(settings.stats);
	vb_require_check_settings(true);
	vb_environment_visit(export_list);
	vb_sysfs_mount_if_wanted(&settings);
	vb_summarize_checks_at_end();
	vb_supervise();

	execvp(program, operands);

	int cause = errno;
	if (!strchr(program, '/') && (!*program || !exists_on_path(program)))
		vb_die(VB_EXIT_NOT_FOUND, "cannot run '%s': not found in PATH", program);
	vb_die(cause == ENOENT ? VB_EXIT_NOT_FOUND : VB_EXIT_CANNOT_RUN, "cannot run '%s': %s",
	       program, strerror(cause));
}

const struct vb_command vb_run_command = {
	.name = "run",
	.operands = "[--] PROGRAM [ARGUMENT...]",
	.summary = "Run a program, and all that it starts, on Verbena's devices",
	.option_tables =
		(const struct vb_option *const[]){ vb_setting_options, vb_check_options, vb_baseline_options, vb_junit_options,
						   vb_fault_options, vb_sysfs_options, NULL },
	.run = run,
};
