/* Under `verbena sweep` and `verbena explore`, notes where a process crashes, and lets it. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/compiler.h"
#include "base/json.h"
#include "base/own_node.h"
#include "check/finding.h"
#include "check/report_file.h"
#include "check/settings.h"

/* All are made at the start, because the crash may be in the allocator. */
static char *path;
static char text[32 << 10];
static FILE *out;

static void write_note(int number)
{
	struct vb_stack stack;

	/* Drops the kernel's frame. The next is the instruction itself, not a return address. */
	vb_stack_capture(&stack);
	memmove(stack.frames, stack.frames + 1, sizeof(stack.frames) - sizeof(*stack.frames));
	stack.frames[VB_STACK_DEPTH - 1] = NULL;
	stack.frames[0] = (char *)stack.frames[0] + 1;

	fprintf(out, "{\"check\": \"crash\", \"signal\": %d, \"pid\": %d, \"program\": ", number,
		getpid());
	vb_json_write_string(out, program_invocation_short_name);
	vb_write_node_field(out, vb_own_node_name());
	fputs(", \"stack\": ", out);
	vb_stack_write_json(out, &stack);
	fputc('}', out);
	if (!fflush(out))
		vb_findings_file_add(path, text);
}

static void note_crash(int number)
{
	static atomic_flag has_crashed = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&has_crashed))
		write_note(number);
	signal(number, SIG_DFL);
	raise(number);
}

__attribute__((constructor)) static void watch_for_crashes(void)
{
	static const int crashes[] = { SIGSEGV, SIGABRT, SIGBUS, SIGFPE, SIGILL };
	const char *file = vb_check_variable(VB_ERRORS_VARIABLE);

	if (!file || !vb_check_variable(VB_CRASHES_VARIABLE))
		return;
	path = strdup(file);
	out = fmemopen(text, sizeof(text) - 1, "w");
	if (!path || !out)
		return;
	setvbuf(out, NULL, _IONBF, 0);
	vb_stack_prepare();
	for (size_t i = 0; i < VB_COUNT(crashes); i++) {
		struct sigaction action;

		if (!sigaction(crashes[i], NULL, &action) && action.sa_handler == SIG_DFL)
			sigaction(crashes[i],
				  &(struct sigaction){ .sa_handler = note_crash,
						       .sa_flags = SA_RESETHAND | SA_ONSTACK },
				  NULL);
	}
}
