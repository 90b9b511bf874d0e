/* verbena profile: prints a built-in profile, or one of a real device. */
#include "cli/command.h"

#include "cli/cards/card.h"
#include "cli/report.h"

static bool is_real;
static const char *devinfo;

static void choose_real(const struct vb_option *option VB_UNUSED, const char *value VB_UNUSED)
{
	is_real = true;
}

static void choose_devinfo(const struct vb_option *option VB_UNUSED, const char *value)
{
	devinfo = value;
}

static const struct vb_option options[] = {
	{ "--real", NULL, "Describe a real device of this host (default: the first)", NULL,
	  choose_real },
	{ "--from", "FILE", "Describe a device in saved 'ibv_devinfo -v' output; - is stdin", NULL,
	  choose_devinfo },
	{ 0 },
};

static void print_named(const char *name)
{
	struct vb_settings settings = { 0 };
	struct vb_profile profile;
	struct vb_error error;

	if (!name)
		vb_die(VB_EXIT_USAGE, "no profile given; try 'verbena profile connectx', --real or "
				      "--from FILE");
	if (!vb_settings_set(&settings, "VERBENA_PROFILE", name, &error) ||
	    !vb_profile_load(&settings, &profile, &error))
		vb_die(VB_EXIT_USAGE, "%s", error.text);
	vb_profile_print(&profile);
}

static void print_profile(char **operands)
{
	struct vb_card card;

	if (operands[0] && operands[1])
		vb_die(VB_EXIT_USAGE, "unexpected argument '%s'; see 'verbena profile --help'",
		       operands[1]);
	if (is_real && devinfo)
		vb_die(VB_EXIT_USAGE, "give --real or --from, not both");
	if (!is_real && !devinfo) {
		print_named(operands[0]);
		return;
	}
	if (is_real)
		vb_card_survey(&card, operands[0]);
	else
		vb_card_read_devinfo(&card, devinfo, operands[0]);
	vb_card_print(&card);
}

const struct vb_command vb_profile_command = {
	.name = "profile",
	.operands = "[NAME]",
	.summary = "Print a built-in profile, or make one from a real device",
	.option_tables = (const struct vb_option *const[]){ options, NULL },
	.run = print_profile,
};
