/* Prints explanations, and keeps the reason why the latest call was refused. */
#include "base/explain.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/handover.h"

struct entry {
	struct vb_line line;
	bool is_written;
};

static bool is_quiet;
static const char *log_path = "";
static atomic_bool keeps_reasons;
static _Thread_local bool has_reason;
static _Thread_local char reason[256];

void vb_explain_configure(bool quiet, const char *log)
{
	is_quiet = quiet;
	log_path = log;
}

bool vb_explains(void)
{
	return !is_quiet;
}

/* The log is opened for each line, so the program never meets a descriptor of ours. */
static void add_to_log(void *argument)
{
	struct entry *entry = argument;
	int log = vb_handover_open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_NOCTTY, 0666);

	if (log < 0)
		return;
	vb_line_write(log, &entry->line);
	syscall(SYS_close, log);
	entry->is_written = true;
}

VB_PRINTF(1, 0) static void print(const char *format, va_list arguments)
{
	int saved_errno = errno;
	struct entry entry = { .is_written = false };

	vb_line_format(&entry.line, format, arguments);
	if (*log_path)
		add_to_log(&entry);
	if (*log_path && !entry.is_written && errno == EMFILE)
		vb_run_aside(add_to_log, &entry);
	if (!entry.is_written)
		vb_line_write_to_stderr(&entry.line);
	errno = saved_errno;
}

void vb_explain(const char *format, ...)
{
	va_list arguments;

	if (is_quiet)
		return;
	va_start(arguments, format);
	print(format, arguments);
	va_end(arguments);
}

void vb_report(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print(format, arguments);
	va_end(arguments);
}

void vb_reasons_enable(void)
{
	atomic_store_explicit(&keeps_reasons, true, memory_order_relaxed);
}

void vb_note_reason(const char *format, ...)
{
	va_list arguments;

	if (!atomic_load_explicit(&keeps_reasons, memory_order_relaxed))
		return;

	int saved_errno = errno;

	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	has_reason = true;
	errno = saved_errno;
}

const char *vb_reason_take(void)
{
	if (!has_reason)
		return NULL;
	has_reason = false;
	return reason;
}
