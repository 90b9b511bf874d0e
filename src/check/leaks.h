/* Objects that the program never destroyed. */
#pragma once

#include "check/tracked.h"

/* Warns of what this process created in `context` and still has. NULL stands for its exit. */
void vb_report_leaks(const struct vb_tracked *context);
