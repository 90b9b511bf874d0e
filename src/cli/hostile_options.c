/* Checks the list of behaviours, and tells how to repeat a hostile run that has failed. */
#include "cli/hostile_options.h"

#include <stdlib.h>
#include <sys/wait.h>

#include "base/journal.h"
#include "cli/environment.h"
#include "cli/fault_options.h"
#include "cli/report.h"
#include "cli/supervisor.h"

static void require_list(const char *source, const char *text)
{
	struct vb_hostile_list list;
	struct vb_error error;

	if (!vb_hostile_list_parse(&list, text, &error))
		vb_die(VB_EXIT_USAGE, "%s: %s", source, error.text);
	free(list.ranges);
}

static void apply_list(const struct vb_option *option, const char *value)
{
	if (value)
		require_list(option->name, value);
	vb_environment_set(option->variable, value ? value : "all");
}

const struct vb_option vb_hostile_options[] = {
	{ "--hostile", "[=LIST]",
	  "Do the worst that a card may; LIST has behaviours, as NAME or no-NAME",
	  VB_HOSTILE_VARIABLE, apply_list },
	{ 0 },
};

static const char *setting(const char *variable)
{
	const char *value = getenv(variable);

	return value && *value ? value : NULL;
}

static int tell_seed(int wait_status)
{
	if (!WIFEXITED(wait_status) || WEXITSTATUS(wait_status))
		vb_log("the program failed on a hostile card. Repeat that with --hostile=%s "
		       "--seed %s, or find the cause with 'verbena explore'",
		       setting(VB_HOSTILE_VARIABLE), setting(VB_SEED_VARIABLE));
	return 0;
}

void vb_require_hostile_settings(void)
{
	if (!setting(VB_HOSTILE_VARIABLE))
		return;
	require_list(VB_HOSTILE_VARIABLE, setting(VB_HOSTILE_VARIABLE));
	if (!setting(VB_SEED_VARIABLE)) {
		char *seed = vb_text("%ju", (uintmax_t)vb_fresh_seed());

		vb_environment_set(VB_SEED_VARIABLE, seed);
		free(seed);
	}
	/* Whoever keeps a journal has chosen the seed, and says more than we could. */
	if (!setting(VB_JOURNAL_VARIABLE))
		vb_supervisor_at_end(tell_seed);
}
