/* Small tools for the text and the JSON that come from other people's programs. */
#pragma once

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

#include "base/compiler.h"

/* Prints one line and its newline, with nothing in it that could drive a terminal. */
void vb_print_line(FILE *out, const char *format, ...) VB_PRINTF(2, 3);

/* Text that is built by printing to `out`. */
struct vb_draft {
	FILE *out;
	char *text;
	size_t size;
};

FILE *vb_draft_open(struct vb_draft *draft);

/* Returns the text, which the caller frees. */
char *vb_draft_close(struct vb_draft *draft);

/* A member's value; "" or 0 if there is none. */
const char *vb_string_of(const json_t *object, const char *key);
uint64_t vb_number_of(const json_t *object, const char *key);

/* Takes any bytes. What is not UTF-8 becomes a question mark. */
void vb_set_string(json_t *object, const char *key, const char *text);

/* A list of the objects on a file's lines, with null for a broken one. No file has no lines. */
json_t *vb_read_json_lines(const char *path);

static inline const char *vb_plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}
