/* Failures that a person has to read. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>

#include "base/compiler.h"

struct vb_error {
	int code;	 /* an errno value */
	char text[1024]; /* one line, without its newline */
};

/* Fills `error` and returns false, for `return vb_fail(...)`. */
bool vb_fail(struct vb_error *error, int code, const char *format, ...) VB_PRINTF(3, 4);

/* Prints "verbena: " and one line on stderr. Keeps errno. */
void vb_log(const char *format, ...) VB_PRINTF(1, 2);
void vb_log_to(int fd, const char *format, va_list arguments) VB_PRINTF(2, 0);

/* Paths and names come from outside: they must not break the line or drive the terminal. */
void vb_make_printable(char *text);
