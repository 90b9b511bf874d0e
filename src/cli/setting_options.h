/* The options that choose settings. They reach the libraries as environment variables. */
#pragma once

#include "cli/command.h"
#include "fabric/settings.h"

extern const struct vb_option vb_setting_options[];

/* Loads the settings that a program would get. Fails the command on a bad variable. */
void vb_require_settings(struct vb_settings *settings);

/* Fails the command if the fabric cannot be joined, which a program could only report as errno. */
void vb_require_fabric(const struct vb_settings *settings);

/* The `apply` of an option that carries a setting. */
void vb_apply_setting(const struct vb_option *option, const char *value);
