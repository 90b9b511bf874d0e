/* `--require-traffic`: fails a run that succeeded without using RDMA. */
#pragma once

#include "cli/command.h"

extern const struct vb_option vb_traffic_options[];

/* Before vb_supervise(). Does nothing unless the option was given. */
void vb_require_traffic_of(const char *program);
