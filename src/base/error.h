/* Failures that a person has to read. */
#pragma once

#include <stdbool.h>

#include "base/compiler.h"

struct vb_error {
	int code;	/* an errno value */
	char text[512]; /* one line, without its newline */
};

/* Fills `error` and returns false, for `return vb_fail(...)`. */
bool vb_fail(struct vb_error *error, int code, const char *format, ...) VB_PRINTF(3, 4);

/* Prints "verbena: " and one line on stderr. Keeps errno. */
void vb_log(const char *format, ...) VB_PRINTF(1, 2);
