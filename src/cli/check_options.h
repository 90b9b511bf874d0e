/* The command's side of --check, --report and --suppress. */
#pragma once

#include <stdbool.h>

#include "cli/command.h"

extern const struct vb_option vb_check_options[], vb_suppress_options[];

/* Makes the report ready, or fails the command. Without `touches_files`, only names it. */
void vb_require_check_settings(bool touches_files);
