/* What the command does with the findings of a whole run. */
#pragma once

#include "cli/command.h"

extern const struct vb_option vb_baseline_options[];

/*
 * If anything asks for checks, has the supervisor print the summary, write the files, and fail the
 * run for an error in any of its processes.
 */
void vb_summarize_checks_at_end(void);

/* For a command that reads the findings of its runs itself: the call above then does nothing. */
void vb_summarize_no_checks(void);
