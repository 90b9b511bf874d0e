/* What `verbena run --timeout` does when the time is up. */
#pragma once

#include "base/spool.h"

/* A shell may have started others before it became the command. They are no part of the run. */
void vb_spare_present_children(void);

/* Says what this process's descendants wait for, and kills them. `trace` may be NULL. */
void vb_time_out(uint64_t limit, struct vb_spool *trace);
