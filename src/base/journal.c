/* Adds lines to a hostile run's journal. */
#include "base/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cancellation.h"
#include "base/clock.h"
#include "base/handover.h"
#include "base/json.h"
#include "base/own_node.h"
#include "base/stack.h"

enum {
	REMEMBERED_STACKS = 1024
};

const char *vb_journal_path;

static _Atomic uint64_t events;
/* One that has been pushed out is only written again. */
static _Atomic uint64_t written_stacks[REMEMBERED_STACKS];

void vb_journal_start(void)
{
	const char *path = getenv(VB_JOURNAL_VARIABLE);

	if (!path || !*path)
		return;
	vb_stack_prepare();
	vb_journal_path = strdup(path);
}

/* It is small enough for any reader of JSON, and differs in a forked child. */
static uint64_t number_of(const struct vb_stack *stack)
{
	uint64_t hash = (uint64_t)getpid();

	for (unsigned i = 0; i < vb_stack_depth(stack); i++)
		hash = vb_mix(hash + (uintptr_t)stack->frames[i]);
	return hash >> 16 | UINT64_C(1) << 48;
}

static void print_stack(FILE *out, const struct vb_stack *stack, uint64_t number)
{
	fprintf(out, "{\"pid\": %d, \"stack\": %" PRIu64 ", \"frames\": [", getpid(), number);
	for (unsigned i = 0; i < vb_stack_depth(stack); i++) {
		struct vb_frame frame;

		vb_frame_describe(stack->frames[i], &frame);
		fprintf(out, "%s{\"function\": ", i ? ", " : "");
		vb_json_write_string(out, frame.function);
		fputs(", \"module\": ", out);
		vb_json_write_string(out, frame.module);
		fprintf(out, ", \"offset\": %" PRIuPTR "}", frame.offset);
	}
	fputs("]}\n", out);
}

static void print_event(FILE *out, const struct vb_journal_event *event, uint64_t stack,
			const char *text)
{
	const struct vb_subject *subject = event->subject;
	const struct vb_journal_request *request = event->request;
	const char *separator = "";

	fprintf(out,
		"{\"time\": %" PRIu64 ", \"pid\": %d, \"process\": \"%04x\", \"queue\": \"%s%u\", "
		"\"number\": %" PRIu64 ", \"event\": \"%s\", \"behaviours\": [",
		vb_clock_read(CLOCK_MONOTONIC), getpid(), vb_hostile_process(),
		vb_subject_kinds[subject->kind], subject->queue, subject->number,
		event->name ? event->name : "decision");
	for (int i = 0; i < VB_BEHAVIOURS; i++) {
		if (event->behaviours & vb_behaviour_bit(i)) {
			fprintf(out, "%s\"%s\"", separator, vb_behaviours[i].name);
			separator = ", ";
		}
	}
	fputc(']', out);
	vb_write_node_field(out, vb_own_node_name());
	if (request)
		fprintf(out,
			", \"qpn\": %u, \"opcode\": \"%s\", \"length\": %u, \"wr_id\": \"0x%" PRIx64
			"\"",
			request->qpn, request->opcode, request->length, request->wr_id);
	if (stack)
		fprintf(out, ", \"stack\": %" PRIu64, stack);
	fputs(", \"text\": ", out);
	vb_json_write_string(out, text);
	fputs("}\n", out);
}

/* The file is opened each time, so that the program never meets a descriptor of ours. */
static bool append(const char *lines, size_t size)
{
	int fd = vb_handover_open(vb_journal_path, O_WRONLY | O_APPEND | O_NOCTTY | O_NONBLOCK, 0);
	bool is_written = fd >= 0 && write(fd, lines, size) == (ssize_t)size;

	if (fd >= 0)
		close(fd);
	return is_written;
}

static void write_event(const struct vb_journal_event *event, const char *text)
{
	struct vb_stack stack;
	char *lines = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&lines, &size);

	if (!out)
		return;
	if (event->has_stack)
		vb_stack_capture(&stack);

	uint64_t number = event->has_stack ? number_of(&stack) : 0;
	_Atomic uint64_t *written = &written_stacks[number % REMEMBERED_STACKS];

	if (number && *written != number)
		print_stack(out, &stack, number);
	print_event(out, event, number, text);
	if (!fclose(out) && append(lines, size) && number)
		*written = number;
	free(lines);
}

void vb_journal_note(const struct vb_journal_event *event, const char *text)
{
	if (!vb_journal_path || events++ >= VB_JOURNAL_MOST_EVENTS)
		return;

	VB_NO_CANCELLATION;
	int saved_errno = errno;

	write_event(event, text);
	errno = saved_errno;
}
