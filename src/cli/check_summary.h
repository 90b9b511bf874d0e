/* What the command does with the findings of a whole run. */
#pragma once

/* Has the supervisor print the summary, and fail the run for an error in any of its processes. */
void vb_summarize_checks_at_end(void);
