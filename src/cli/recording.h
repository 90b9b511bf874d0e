/* The options of `verbena run` that keep a record of the run: --trace and --timeout. */
#pragma once

#include "cli/command.h"

extern const struct vb_option vb_recording_options[];

/* Call it once the settings are known to be good. `stats` is the path of --stats, or empty. */
void vb_start_recording(const char *stats);
