/* Prints and reads what other people's programs have named. */
#include "cli/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "cli/report.h"

void vb_print_line(FILE *out, const char *format, ...)
{
	va_list arguments;
	char *line;

	va_start(arguments, format);
	int length = vasprintf(&line, format, arguments);
	va_end(arguments);

	if (length < 0)
		vb_die(VB_EXIT_SETUP, "out of memory");
	vb_make_printable(line);
	fprintf(out, "%s\n", line);
	free(line);
}

FILE *vb_draft_open(struct vb_draft *draft)
{
	draft->out = open_memstream(&draft->text, &draft->size);
	if (!draft->out)
		vb_die(VB_EXIT_SETUP, "out of memory");
	return draft->out;
}

char *vb_draft_close(struct vb_draft *draft)
{
	if (fclose(draft->out))
		vb_die(VB_EXIT_SETUP, "out of memory");
	return draft->text;
}

const char *vb_string_of(const json_t *object, const char *key)
{
	const char *value = json_string_value(json_object_get(object, key));

	return value ? value : "";
}

uint64_t vb_number_of(const json_t *object, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(object, key));
}

void vb_set_string(json_t *object, const char *key, const char *text)
{
	char *printable = vb_text("%s", text);

	vb_make_printable(printable);
	json_object_set_new(object, key, json_string(printable));
	free(printable);
}

json_t *vb_read_json_lines(const char *path)
{
	FILE *file = fopen(path, "re");
	char *line = NULL;
	size_t size = 0;

	if (!file && errno != ENOENT)
		vb_die(VB_EXIT_SETUP, "cannot read %s: %s", path, strerror(errno));

	json_t *objects = json_array();

	while (file && getline(&line, &size, file) > 0) {
		json_t *object = json_loads(line, 0, NULL);

		json_array_append_new(objects, object ? object : json_null());
	}
	free(line);
	if (file)
		fclose(file);
	return objects;
}
