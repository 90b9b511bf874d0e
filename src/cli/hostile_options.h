/* The --hostile option. */
#pragma once

#include "cli/command.h"

extern const struct vb_option vb_hostile_options[];

/* Checks the list, chooses a seed if there is none, and has a run that fails say which it was. */
void vb_require_hostile_settings(void);
