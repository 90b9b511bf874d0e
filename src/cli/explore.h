/* verbena explore. */
#pragma once

#include "cli/command.h"

extern const struct vb_command vb_explore_command;
