/* How the command fails: one line on stderr, and a status that says whose fault it was. */
#pragma once

#include "base/compiler.h"

/* The last three follow env(1) and timeout(1), to stay clear of the program's own. */
enum vb_exit {
	VB_EXIT_USAGE = 2,
	VB_EXIT_SETUP = 125,
	VB_EXIT_CANNOT_RUN = 126,
	VB_EXIT_NOT_FOUND = 127,
};

_Noreturn void vb_die(enum vb_exit status, const char *format, ...) VB_PRINTF(2, 3);

/* Returns a new string. Fails the command if there is no memory. */
char *vb_text(const char *format, ...) VB_PRINTF(1, 2);

/* Exits with status 0, unless something printed did not reach stdout. */
_Noreturn void vb_finish(void);
