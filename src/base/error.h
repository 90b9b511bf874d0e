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

/* Prints "verbena: " and one line on stderr, if the program still has one. Keeps errno. */
void vb_log(const char *format, ...) VB_PRINTF(1, 2);

/* The steps of vb_log(), for a line that may go elsewhere. */
struct vb_line {
	size_t length;
	char text[2048]; /* ends in a newline, with no terminator */
};

void vb_line_format(struct vb_line *line, const char *format, va_list arguments) VB_PRINTF(2, 0);
void vb_line_write(int fd, const struct vb_line *line);
void vb_line_write_to_stderr(const struct vb_line *line);

/*
 * Paths and names come from outside, and may have been cut to fit. Every byte that is not valid
 * UTF-8, or that would break the line or drive the terminal, becomes a question mark.
 */
void vb_make_printable(char *text);
