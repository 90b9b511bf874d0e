/* Prints each finding once, and adds it to the report. */
#include "check/finding.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/explain.h"
#include "base/json.h"
#include "base/own_node.h"
#include "base/random.h"
#include "base/trace.h"
#include "check/describer.h"
#include "check/report_file.h"
#include "check/settings.h"

static const char *const severity_names[] = { "note", "warning", "error" };
static char *report_path, *findings_path, *suppressions_path;

static char *copy_variable(const char *name)
{
	const char *value = vb_check_variable(name);

	return value ? strdup(value) : NULL;
}

void vb_findings_start(void)
{
	report_path = copy_variable(VB_REPORT_VARIABLE);
	findings_path = copy_variable(VB_ERRORS_VARIABLE);
	suppressions_path = copy_variable(VB_SUPPRESS_VARIABLE);
	vb_stack_prepare();
}

bool vb_find(struct vb_finding *finding, enum vb_severity severity, const char *check,
	     const char *object, const char *format, ...)
{
	va_list arguments;

	if (finding->check && finding->severity >= severity)
		return false;
	*finding = (struct vb_finding){
		.check = check, .severity = severity, .object = object, .count = 1
	};
	va_start(arguments, format);
	vsnprintf(finding->message, sizeof(finding->message), format, arguments);
	va_end(arguments);
	return true;
}

void vb_finding_relate(struct vb_finding *finding, const char *event, const struct vb_stack *stack)
{
	finding->related[finding->related[0].event ? 1 : 0] = (struct vb_related){ event, *stack };
}

static uint64_t mix(uint64_t hash, uint64_t value)
{
	return vb_mix(hash ^ value);
}

/* A mistake in a loop is one mistake. Once the table is crowded, some are reported again. */
static bool is_new(const struct vb_finding *finding, const struct vb_stack *stack)
{
	static _Atomic uint64_t seen[4096];
	uint64_t hash = mix((uintptr_t)finding->check, (uintptr_t)finding->object);

	hash = mix(mix(hash, finding->severity), (uint64_t)getpid());
	for (unsigned i = 0; i < VB_STACK_DEPTH; i++)
		hash = mix(hash, (uintptr_t)stack->frames[i]);
	/* All that a suppression can tell apart, or an accepted mistake would hide a new one. */
	for (unsigned i = 0; finding->related[0].event && i < VB_STACK_DEPTH; i++)
		hash = mix(hash, (uintptr_t)finding->related[0].stack.frames[i]);
	for (unsigned probe = 0; probe < 16; probe++) {
		uint64_t held = 0;

		if (atomic_compare_exchange_strong(&seen[(hash + probe) % VB_COUNT(seen)], &held,
						   hash))
			return true;
		if (held == hash)
			return false;
	}
	return true;
}

static void print_stack(const struct vb_stack *stack)
{
	struct vb_frame frame;

	for (unsigned i = 0; i < vb_stack_depth(stack); i++) {
		vb_frame_describe(stack->frames[i], &frame);
		vb_explain("    #%u %s (%s+0x%" PRIxPTR ")", i,
			   *frame.function ? frame.function : "?", frame.module, frame.offset);
	}
}

/* For a process that cannot run the command, which does this better. */
static void print(const struct vb_finding *finding, const struct vb_stack *stack)
{
	vb_explain("%s: %s [%s, process %d]", severity_names[finding->severity], finding->message,
		   finding->check, getpid());
	print_stack(stack);
	for (size_t i = 0; i < VB_COUNT(finding->related) && finding->related[i].event; i++) {
		vb_explain("  %s at:", finding->related[i].event);
		print_stack(&finding->related[i].stack);
	}
}

static void write_text(FILE *out, const char *before, const char *text)
{
	fputs(before, out);
	vb_json_write_string(out, text);
}

void vb_stack_write_json(FILE *out, const struct vb_stack *stack)
{
	struct vb_frame frame;

	fputc('[', out);
	for (unsigned i = 0; i < vb_stack_depth(stack); i++) {
		vb_frame_describe(stack->frames[i], &frame);
		fputs(i ? ", {\"function\": " : "{\"function\": ", out);
		vb_json_write_string(out, frame.function);
		fputs(", \"module\": ", out);
		vb_json_write_string(out, frame.module);
		fprintf(out, ", \"offset\": \"0x%" PRIxPTR "\"}", frame.offset);
	}
	fputc(']', out);
}

static void write_stack(FILE *out, const struct vb_stack *stack)
{
	fputs(", \"stack\": ", out);
	vb_stack_write_json(out, stack);
}

static void write_finding(FILE *out, const struct vb_finding *finding, const struct vb_stack *stack)
{
	write_text(out, "{\"check\": ", finding->check);
	write_text(out, ", \"severity\": ", severity_names[finding->severity]);
	write_text(out, ", \"object\": ", finding->object);
	fprintf(out, ", \"count\": %u, \"pid\": %d", finding->count, getpid());
	write_text(out, ", \"program\": ", program_invocation_short_name);
	vb_write_node_field(out, vb_own_node_name());
	write_text(out, ", \"message\": ", finding->message);
	write_stack(out, stack);
	fputs(", \"related\": [", out);
	for (size_t i = 0; i < VB_COUNT(finding->related) && finding->related[i].event; i++) {
		write_text(out, i ? ", {\"event\": " : "{\"event\": ", finding->related[i].event);
		write_stack(out, &finding->related[i].stack);
		fputc('}', out);
	}
	fputs("]}", out);
}

/* A new string, or NULL if there is no memory. */
static char *as_json(const struct vb_finding *finding, const struct vb_stack *stack)
{
	char *object = NULL;
	size_t size;
	FILE *out = open_memstream(&object, &size);

	if (!out)
		return NULL;
	write_finding(out, finding, stack);
	if (!fclose(out))
		return object;
	free(object);
	return NULL;
}

static void tell_command(const char *object)
{
	int err = vb_findings_file_add(findings_path, object);

	if (err)
		vb_log("cannot count this finding in %s: %s", findings_path, strerror(err));
}

static void add_to_report(const char *object)
{
	int err = object ? vb_report_file_add(report_path, object) : ENOMEM;

	if (err)
		vb_log("cannot add to the report %s: %s", report_path, vb_report_file_problem(err));
}

static void publish(const struct vb_finding *finding, const struct vb_stack *stack)
{
	char *plain = as_json(finding, stack);

	vb_trace_text(VB_TRACE_FINDING, "%s: %s", finding->check, finding->message);
	/* At once, because the process may be killed while the frames are named. */
	if (findings_path && (finding->severity != VB_NOTE || suppressions_path))
		tell_command(plain ? plain : "");

	bool has_reader = report_path || vb_explains();
	char *answer = plain && has_reader ? vb_describe_finding(plain, suppressions_path) : NULL;
	char *lines = answer;
	const char *object = answer ? strsep(&lines, "\n") : plain;
	bool is_suppressed = answer && !*lines;

	if (report_path && !is_suppressed)
		add_to_report(object);
	if (!answer && vb_explains())
		print(finding, stack);
	while (lines && *lines)
		vb_explain("%s", strsep(&lines, "\n"));
	free(answer);
	free(plain);
}

void vb_finding_report_at(const struct vb_finding *finding, const struct vb_stack *stack)
{
	int saved_errno = errno;
	struct vb_stack callers;
	int cancel_state;

	if (!stack) {
		vb_stack_capture(&callers);
		stack = &callers;
	}
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (is_new(finding, stack))
		publish(finding, stack);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}
