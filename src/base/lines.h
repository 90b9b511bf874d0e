/* Reading the small text files that people write: profiles and fault rules. */
#pragma once

#include <stdio.h>

#include "base/error.h"

/* Gets a line with no comment and no space around it, never empty, which it may change. */
typedef bool vb_line_visitor(char *line, void *argument, struct vb_error *error);

/*
 * Visits each line. Blank lines, comments from '#', any line ending and a byte order mark, of UTF-8
 * or UTF-16, make no difference. An error gets the name and the line's number put before it.
 */
bool vb_lines_read_file(const char *path, vb_line_visitor *visit, void *argument,
			struct vb_error *error);
/* `file` is NULL, with errno set, if it could not be opened. */
bool vb_lines_read_stream(const char *path, FILE *file, vb_line_visitor *visit, void *argument,
			  struct vb_error *error);
bool vb_lines_read_text(const char *name, const char *text, vb_line_visitor *visit, void *argument,
			struct vb_error *error);

/* Cuts the space off both ends, in place. */
char *vb_trim(char *text);
