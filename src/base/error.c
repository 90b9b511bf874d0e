/* Records a failure as an errno value and a sentence for the user. */
#include "base/error.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/stderr.h"
#include "base/utf8.h"

/* Besides the two ranges of controls, Unicode has line breaks and marks that reorder a line. */
static bool is_printable(uint32_t character)
{
	return character >= ' ' && !(character >= 0x7f && character < 0xa0) && character != 0x61c &&
	       character != 0x200e && character != 0x200f &&
	       !(character >= 0x2028 && character <= 0x202e) &&
	       !(character >= 0x2066 && character <= 0x2069) && character != VB_UTF8_REPLACEMENT;
}

void vb_make_printable(char *text)
{
	for (const unsigned char *next = (const unsigned char *)text; *text;) {
		bool printable = is_printable(vb_utf8_take(&next));
		size_t length = (size_t)((const char *)next - text);

		if (!printable)
			memset(text, '?', length);
		text += length;
	}
}

/* A pipe that nobody reads, or a file at its size limit, must not get the program killed. */
void vb_line_write(int fd, const struct vb_line *line)
{
	sigset_t fatal, before, pending;

	sigemptyset(&fatal);
	sigaddset(&fatal, SIGPIPE);
	sigaddset(&fatal, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &fatal, &before);
	sigpending(&pending);
	/* One raw write: lines of several processes do not mix, and no thread is cancelled here. */
	if (syscall(SYS_write, fd, line->text, line->length) < 0 &&
	    (errno == EPIPE || errno == EFBIG)) {
		int raised = errno == EPIPE ? SIGPIPE : SIGXFSZ;

		sigdelset(&fatal, raised == SIGPIPE ? SIGXFSZ : SIGPIPE);
		if (!sigismember(&pending, raised))
			syscall(SYS_rt_sigtimedwait, &fatal, NULL, &(struct timespec){ 0 },
				(size_t)_NSIG / 8);
	}
	pthread_sigmask(SIG_SETMASK, &before, NULL);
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

void vb_line_format(struct vb_line *line, const char *format, va_list arguments)
{
	static const char prefix[] = "verbena: ";
	size_t length = strlen(prefix);

	memcpy(line->text, prefix, length);
	format_line(line->text + length, sizeof(line->text) - length, format, arguments);
	line->length = strlen(line->text);
	line->text[line->length++] = '\n';
}

void vb_line_write_to_stderr(const struct vb_line *line)
{
	if (vb_stderr_is_intact())
		vb_line_write(STDERR_FILENO, line);
}

void vb_log(const char *format, ...)
{
	int saved_errno = errno;
	struct vb_line line;
	va_list arguments;

	va_start(arguments, format);
	vb_line_format(&line, format, arguments);
	va_end(arguments);
	vb_line_write_to_stderr(&line);
	errno = saved_errno;
}
