/* What `verbena explore` says of a failure that it has shrunk. */
#pragma once

#include "cli/shrink.h"

/* Prints the rules, the requests with their stacks, a timeline and the cures. */
void vb_print_diagnosis(FILE *out, const struct vb_failure *failure);
