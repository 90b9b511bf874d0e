/* verbena status: what a fabric holds, and how busy it is. */
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/setting_options.h"
#include "cli/snapshot.h"

#define WATCH_INTERVAL VB_SECOND
#define CLEAR_SCREEN "\033[H\033[2J"

static bool as_json, watching;

static void choose_json(const struct vb_option *option VB_UNUSED, const char *value VB_UNUSED)
{
	as_json = true;
}

static void choose_watch(const struct vb_option *option VB_UNUSED, const char *value VB_UNUSED)
{
	watching = true;
}

static const struct vb_option options[] = {
	{ "--fabric", "NAME", "Show this fabric instead of the default one", "VERBENA_FABRIC",
	  vb_apply_setting },
	{ "--json", NULL, "Print JSON, with one line for each report", NULL, choose_json },
	{ "--watch", NULL, "Report every second, until interrupted", NULL, choose_watch },
	{ 0 },
};

/* Waits, and says whether to go on. A signal ends us in good order, so that we leave the fabric. */
static bool pause_for(uint64_t interval)
{
	struct timespec timeout = vb_timespec(interval);
	sigset_t endings, before;

	sigemptyset(&endings);
	sigaddset(&endings, SIGINT);
	sigaddset(&endings, SIGTERM);
	sigprocmask(SIG_BLOCK, &endings, &before);
	if (sigtimedwait(&endings, NULL, &timeout) > 0)
		return false;
	sigprocmask(SIG_SETMASK, &before, NULL);
	return true;
}

static bool print(const struct vb_snapshot *snapshot)
{
	if (as_json) {
		vb_snapshot_print_json(snapshot);
	} else {
		if (watching)
			fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "\n", stdout);
		vb_snapshot_print_tables(snapshot);
	}
	return !fflush(stdout);
}

static void show_status(char **operands VB_UNUSED)
{
	struct vb_snapshot snapshot = { 0 };

	vb_snapshot_join_fabric();
	vb_snapshot_renew(&snapshot);
	vb_snapshot_pause(&snapshot);
	do
		vb_snapshot_renew(&snapshot);
	while (print(&snapshot) && watching && pause_for(WATCH_INTERVAL));
	vb_snapshot_free(&snapshot);
}

const struct vb_command vb_status_command = {
	.name = "status",
	.summary = "Show a fabric's processes, queue pairs, memory and traffic",
	.option_tables = (const struct vb_option *const[]){ options, NULL },
	.run = show_status,
};
