/* Reports the objects that are left, grouped by where they were created. */
#include "check/leaks.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "check/events.h"

/* librdmacm keeps its contexts and its default PD for good, and no call releases them. */
static bool belongs_to_librdmacm(const struct vb_tracked *tracked)
{
	return (tracked->kind == VB_TRACKED_CONTEXT || tracked->kind == VB_TRACKED_PD) &&
	       vb_stack_starts_in(&tracked->created, "rdmacm.so");
}

/* A copy, because other threads may go on creating and destroying. */
struct leak {
	enum vb_tracked_kind kind;
	struct vb_stack created;
};

static int compare(const void *one, const void *other)
{
	const struct leak *a = one, *b = other;

	if (a->kind != b->kind)
		return (int)a->kind - (int)b->kind;
	return memcmp((const void *)a->created.frames, (const void *)b->created.frames,
		      sizeof(a->created.frames));
}

static void report(const struct leak *leak, unsigned count, const char *when)
{
	const char *kind = vb_tracked_kind_name(leak->kind);
	VB_FINDING(finding);

	vb_find(&finding, VB_WARNING, "leak", kind, "%u %s%s created here %s still there %s", count,
		kind, count == 1 ? "" : "s", count == 1 ? "was" : "were", when);
	finding.count = count;
	vb_finding_report_at(&finding, &leak->created);
}

static bool is_left(const struct vb_tracked *tracked, const struct vb_tracked *context, pid_t self)
{
	return tracked->is_alive && tracked->creator == self &&
	       (!context || tracked->context == context) && !belongs_to_librdmacm(tracked);
}

void vb_report_leaks(const struct vb_tracked *context)
{
	const struct vb_tracked *newest = vb_tracked_newest();
	pid_t self = getpid();
	size_t room = 0, count = 0;

	for (const struct vb_tracked *each = newest; each; each = each->older)
		room += is_left(each, context, self);

	struct leak *leaks = room ? calloc(room, sizeof(*leaks)) : NULL;

	if (!leaks)
		return;
	for (const struct vb_tracked *each = newest; each && count < room; each = each->older) {
		if (!is_left(each, context, self))
			continue;
		leaks[count++] = (struct leak){ each->kind, each->created };
		vb_check_events_left(each);
	}
	qsort(leaks, count, sizeof(*leaks), compare);
	for (size_t first = 0, end = 0; first < count; first = end) {
		while (end < count && !compare(&leaks[first], &leaks[end]))
			end++;
		report(&leaks[first], (unsigned)(end - first),
		       context ? "when the device was closed" : "at exit");
	}
	free(leaks);
}
