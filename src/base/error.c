#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

void vb_make_printable(char *text)
{
	for (unsigned char *at = (unsigned char *)text; *at; at++) {
		/* UTF-8 has a second range of controls, from U+0080 to U+009F. */
		if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
			at[0] = at[1] = '?';
		else if (*at < ' ' || *at == 0x7f)
			*at = '?';
	}
}

static void format_line(char *line, size_t size, const char *format, va_list arguments)
{
	vsnprintf(line, size, format, arguments);
	vb_make_printable(line);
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
