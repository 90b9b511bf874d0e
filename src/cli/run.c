/*
 * verbena run: the command becomes the program, so signals, stdio and the status are its own. If an
 * option has work to do at the end, its child does, and the command passes them on.
 */
#include "cli/run.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/environment.h"
#include "cli/report.h"
#include "cli/required_traffic.h"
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

void vb_run_prepare(struct vb_settings *settings)
{
	vb_require_settings(settings);
	vb_require_fault_settings();
	vb_require_hostile_settings();
	if (vb_real_wanted())
		vb_require_real(settings);
	else
		vb_require_fabric(settings);
	require_stats_file(settings->stats);
	vb_require_check_settings(true);
	vb_start_recording(settings->stats);
	vb_summarize_checks_at_end();
	vb_environment_visit(export_list);
}

void vb_run_exec(char **operands)
{
	const char *program = operands[0];

	execvp(program, operands);

	int cause = errno;
	if (!strchr(program, '/') && (!*program || !exists_on_path(program)))
		vb_die(VB_EXIT_NOT_FOUND, "cannot run '%s': not found in PATH", program);
	vb_die(cause == ENOENT ? VB_EXIT_NOT_FOUND : VB_EXIT_CANNOT_RUN, "cannot run '%s': %s",
	       program, strerror(cause));
}

static void run(char **operands)
{
	struct vb_settings settings;

	if (!operands[0])
		vb_die(VB_EXIT_USAGE, "no program given; try 'verbena run -- ibv_devices'");
	vb_run_prepare(&settings);
	vb_sysfs_mount_if_wanted(&settings);
	vb_require_traffic_of(operands[0]);
	vb_supervise();
	vb_run_exec(operands);
}

const struct vb_command vb_run_command = {
	.name = "run",
	.operands = "[--] PROGRAM [ARGUMENT...]",
	.summary = "Run a program, and all that it starts, on Verbena's devices",
	.option_tables = (const struct vb_option *const[]){ VB_RUN_OPTIONS, vb_sysfs_options,
							    vb_traffic_options, NULL },
	.run = run,
};
