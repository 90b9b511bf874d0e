/*
 * Whether descriptor 2 is the program's stderr. A daemon that closes it gives the number to the
 * next file or socket that it opens, and a line of ours would corrupt that.
 */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

/*
 * It is if it names what it did at the start, what the program has put there since, or a terminal.
 */
bool vb_stderr_is_intact(void);

/* For the shim: the program has just put a file at descriptor 2 on purpose. Keeps errno. */
VB_EXPORT void verbena_stderr_chosen(void);
