/* Prints the command's own errors, and exits with their status. */
#include "cli/report.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

void vb_die(enum vb_exit status, const char *format, ...)
{
	char line[2 * PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);

	vb_make_printable(line);
	fprintf(stderr, "verbena: %s\n", line);
	exit((int)status);
}

char *vb_text(const char *format, ...)
{
	char *text;
	va_list arguments;

	va_start(arguments, format);
	int length = vasprintf(&text, format, arguments);
	va_end(arguments);

	if (length < 0)
		vb_die(VB_EXIT_SETUP, "out of memory");
	return text;
}

void vb_finish(void)
{
	if (fflush(stdout) || ferror(stdout))
		vb_die(VB_EXIT_SETUP, "cannot write the output: %s", strerror(errno));
	exit(EXIT_SUCCESS);
}
