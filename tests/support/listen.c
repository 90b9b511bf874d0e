#include "support/listen.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
	NAME_SIZE = 96
};

static int real_stderr, heard;
static char text[16384];

static char *read_heard(void)
{
	ssize_t length = pread(heard, text, sizeof(text) - 1, 0);

	text[length < 0 ? 0 : length] = '\0';
	return text;
}

/* What was heard is passed on, because it includes the reason for a failed test. */
static int stop_listening(void *unused)
{
	(void)unused;
	dup2(real_stderr, STDERR_FILENO);
	fputs(read_heard(), stderr);
	return close(real_stderr) | close(heard);
}

void start_listening(void)
{
	real_stderr = dup(STDERR_FILENO);
	heard = memfd_create("stderr", 0);
	REQUIRE(real_stderr >= 0 && heard >= 0 && !fcntl(heard, F_SETFL, O_APPEND));
	REQUIRE(dup2(heard, STDERR_FILENO) >= 0);
	defer(stop_listening, &heard);
}

static bool has_line(const char *pattern)
{
	char *rest = read_heard();

	for (const char *line; (line = strsep(&rest, "\n"));) {
		if (!fnmatch(pattern, line, 0))
			return true;
	}
	return false;
}

void expect_line_at(const char *file, int line, const char *format, ...)
{
	char pattern[1024] = "verbena: ";
	size_t start = strlen(pattern);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(pattern + start, sizeof(pattern) - start, format, arguments);
	va_end(arguments);
	for (struct wait wait = { 0 }; !has_line(pattern);) {
		if (!keep_waiting(&wait))
			fail_at(file, line, "no line like: %s", pattern);
	}
}

size_t count_lines(void)
{
	size_t count = 0;

	for (const char *at = read_heard(); *at; at++)
		count += *at == '\n';
	return count;
}

const char *name_of(uint32_t qpn, pid_t pid)
{
	char *name = heap_memory(NAME_SIZE);

	snprintf(name, NAME_SIZE, "QP %#x of pid %d (%s)", qpn, pid, program_invocation_short_name);
	return name;
}

const char *own_name(const struct endpoint *endpoint)
{
	return name_of(endpoint->qp->qp_num, getpid());
}
