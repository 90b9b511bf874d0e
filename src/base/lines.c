/* Reads a profile or a file of fault rules, line by line. */
#include "base/lines.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	LARGEST_FILE = 1 << 20
};

char *vb_trim(char *text)
{
	static const char space[] = " \t\v\f";
	size_t length;

	text += strspn(text, space);
	for (length = strlen(text); length && strchr(space, text[length - 1]);)
		length--;
	text[length] = '\0';
	return text;
}

static bool visit_lines(const char *name, char *text, vb_line_visitor *visit, void *argument,
			struct vb_error *error)
{
	for (unsigned number = 1; *text; number++) {
		char *line = text;
		char *end = line + strcspn(line, "\r\n");
		struct vb_error cause;

		text = end + (end[0] == '\r' && end[1] == '\n' ? 2 : *end != '\0');
		*end = '\0';
		*strchrnul(line, '#') = '\0';
		/* No-break spaces come with what is pasted from a web page. */
		for (char *space = line; (space = strstr(space, "\xc2\xa0"));)
			space[0] = space[1] = ' ';
		line = vb_trim(line);
		if (*line && !visit(line, argument, &cause))
			return vb_fail(error, cause.code, "%s:%u: %s", name, number, cause.text);
	}
	return true;
}

bool vb_lines_read_text(const char *name, const char *text, vb_line_visitor *visit, void *argument,
			struct vb_error *error)
{
	char *copy = strdup(text);
	bool done = copy ? visit_lines(name, copy, visit, argument, error)
			 : vb_fail(error, ENOMEM, "cannot read %s: %m", name);

	free(copy);
	return done;
}

/* Returns the new size. Nothing outside ASCII means anything here, except in a comment. */
static size_t decode(char *text, size_t size)
{
	bool little = size >= 2 && !memcmp(text, "\xff\xfe", 2);
	size_t length = 0;

	if (size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3)) {
		memmove(text, text + 3, size - 3);
		return size - 3;
	}
	if (!little && (size < 2 || memcmp(text, "\xfe\xff", 2) != 0))
		return size;
	for (size_t at = 2; at + 1 < size; at += 2)
		text[length++] = (char)(text[at + little] ? '?' : text[at + !little]);
	return length;
}

bool vb_lines_read_stream(const char *path, FILE *file, vb_line_visitor *visit, void *argument,
			  struct vb_error *error)
{
	char *text = file ? malloc(LARGEST_FILE + 1) : NULL;
	size_t size = text ? fread(text, 1, LARGEST_FILE + 1, file) : 0;
	bool done;

	if (!text || ferror(file)) {
		done = vb_fail(error, errno, "cannot read %s: %m", path);
	} else if (size > LARGEST_FILE) {
		done = vb_fail(error, EFBIG, "%s is longer than %d bytes", path, LARGEST_FILE);
	} else {
		size = decode(text, size);
		text[size] = '\0';
		done = strlen(text) == size ? visit_lines(path, text, visit, argument, error)
					    : vb_fail(error, EINVAL, "%s is not a text file", path);
	}
	free(text);
	return done;
}

bool vb_lines_read_file(const char *path, vb_line_visitor *visit, void *argument,
			struct vb_error *error)
{
	FILE *file = fopen(path, "rbe");
	bool done = vb_lines_read_stream(path, file, visit, argument, error);

	if (file)
		fclose(file);
	return done;
}
