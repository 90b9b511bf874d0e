/* How `verbena sweep` learns which calls a program makes: a file that its processes all map. */
#pragma once

#include <stdatomic.h>

#include "fault/calls.h"

#define VB_TALLY_VARIABLE "VERBENA_TALLY"

struct vb_tally {
	_Atomic uint64_t most[VB_CALLS]; /* that any one process has made */
};

/* False if the variable names no such file. */
bool vb_tally_open(void);

void vb_tally_count(enum vb_call call);
