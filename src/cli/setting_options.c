/* Turns the options that choose settings into environment variables. */
#include "cli/setting_options.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/environment.h"
#include "cli/report.h"
#include "cli/wire_probe.h"
#include "fabric/directory.h"
#include "provider/device/profile.h"

void vb_apply_setting(const struct vb_option *option, const char *value)
{
	struct vb_settings scratch = { 0 };
	struct vb_error error;

	if (!vb_settings_set(&scratch, option->variable, value, &error))
		vb_die(VB_EXIT_USAGE, "%s: %s", option->name, error.text);
	vb_environment_set(option->variable, value);
}

static void apply_switch(const struct vb_option *option, const char *value VB_UNUSED)
{
	vb_apply_setting(option, "1");
}

/* The flag starts a capture. A run inside that one inherits the variable, and adds to it. */
static bool starts_capture;

static void apply_capture(const struct vb_option *option, const char *value)
{
	vb_apply_setting(option, value);
	starts_capture = true;
}

/* The first flag replaces what the run inherits, and each further one adds to it. */
static void apply_netdev(const struct vb_option *option, const char *value)
{
	static bool is_further;
	const char *earlier = is_further ? getenv(option->variable) : NULL;
	char *all = NULL;

	if (earlier && asprintf(&all, "%s %s", earlier, value) < 0)
		vb_die(VB_EXIT_SETUP, "there is no memory for %s", option->name);
	vb_apply_setting(option, value);
	if (all)
		vb_apply_setting(option, all);
	free(all);
	is_further = true;
}

const struct vb_option vb_setting_options[] = {
	{ "--fabric", "NAME", "Join this isolated fabric instead of the default one",
	  "VERBENA_FABRIC", vb_apply_setting },
	{ "--memory", "auto|copy|share", "How peers reach registered memory (default: auto)",
	  "VERBENA_MEMORY", vb_apply_setting },
	{ "--devices", "N", "How many devices the program sees (default: 1)", "VERBENA_DEVICES",
	  vb_apply_setting },
	{ "--profile", "NAME|FILE",
	  "The device's limits and features: default, minimal, infiniband, connectx, soft-roce or "
	  "a file",
	  "VERBENA_PROFILE", vb_apply_setting },
	{ "--netdev", "IFACE",
	  "Reach other hosts over RoCEv2 through this interface; repeat it for a device on each",
	  "VERBENA_NETDEV", apply_netdev },
	{ "--link", "auto|wire", "With wire, traffic within the host goes as packets too",
	  "VERBENA_LINK", vb_apply_setting },
	{ "--capture", "FILE", "Write the packets to this pcap file; implies --link wire",
	  "VERBENA_CAPTURE", apply_capture },
	{ "--stats", "FILE", "Each process adds a line of its traffic to this file as it exits",
	  "VERBENA_STATS", vb_apply_setting },
	{ "--quiet", NULL, "Do not explain failures", "VERBENA_QUIET", apply_switch },
	{ "--log", "FILE", "Add explanations to this file instead of stderr", "VERBENA_LOG",
	  vb_apply_setting },
	{ 0 },
};

void vb_require_settings(struct vb_settings *settings)
{
	const char *profile = getenv("VERBENA_PROFILE");
	struct vb_profile loaded;
	struct vb_error error;

	vb_environment_make_absolute("VERBENA_DIR");
	vb_environment_make_absolute("VERBENA_STATS");
	vb_environment_make_absolute("VERBENA_CAPTURE");
	vb_environment_make_absolute("VERBENA_LOG");
	if (profile && !vb_profile_is_built_in(profile))
		vb_environment_make_absolute("VERBENA_PROFILE");
	if (!vb_settings_load(settings, &error) || !vb_profile_load(settings, &loaded, &error))
		vb_die(VB_EXIT_USAGE, "%s", error.text);
}

void vb_require_fabric(const struct vb_settings *settings)
{
	struct vb_error error;

	if (!vb_directory_probe(settings, &error) ||
	    !vb_wire_probe(settings, starts_capture, &error))
		vb_die(VB_EXIT_SETUP, "%s", error.text);
}
