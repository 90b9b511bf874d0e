#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Paths and names come from outside: they must not break the line or drive the terminal. */
static void format_line(char *line, size_t size, const char *format, va_list arguments)
{
	vsnprintf(line, size, format, arguments);
	for (unsigned char *at = (unsigned char *)line; *at; at++) {
		if (*at < ' ' || *at == 0x7f)
			*at = '?';
	}
}

bool vb_fail(struct vb_error *error, int code, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	format_line(error->text, sizeof(error->text), format, arguments);
	va_end(arguments);
	error->code = code;
	return false;
}

void vb_log_to(int fd, const char *format, va_list arguments)
{
	int saved_errno = errno;
	char line[2048] = "verbena: ";
	size_t length = strlen(line);

	format_line(line + length, sizeof(line) - length - 1, format, arguments);
	length = strlen(line);
	line[length++] = '\n';
	/* One raw write: lines of several processes do not mix, and no thread is cancelled here. */
	syscall(SYS_write, fd, line, length);
	errno = saved_errno;
}

void vb_log(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vb_log_to(STDERR_FILENO, format, arguments);
	va_end(arguments);
}
