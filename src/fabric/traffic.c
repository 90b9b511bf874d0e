/* Adds up a process's traffic counters, and writes its line for --stats. */
#include "fabric/traffic.h"

#include "base/lifecycle.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

const char *const vb_traffic_names[VB_TRAFFIC_KINDS] = {
	[VB_TRAFFIC_SEND] = "send",
	[VB_TRAFFIC_WRITE] = "write",
	[VB_TRAFFIC_READ] = "read",
	[VB_TRAFFIC_ATOMIC] = "atomic",
};

const char *const vb_drop_names[VB_DROPS] = {
	[VB_DROP_MALFORMED] = "malformed",
	[VB_DROP_BAD_ICRC] = "bad_icrc",
	[VB_DROP_MISADDRESSED] = "misaddressed",
	[VB_DROP_DUPLICATE] = "duplicate",
	[VB_DROP_OUT_OF_SEQUENCE] = "out_of_sequence",
	[VB_DROP_REFUSED] = "refused",
};

enum {
	PROGRAM_NAME_SIZE = 64,
	/* Room for the program's name and every number at its longest. */
	LINE_SIZE = 128 + PROGRAM_NAME_SIZE + 96 * VB_TRAFFIC_KINDS + 48 * VB_DROPS,
};

struct vb_traffic_total vb_traffic_of(vb_pid id, enum vb_traffic_kind kind)
{
	struct vb_traffic_total total = { 0 };
	uint32_t count = atomic_load(&vb_fabric->guard_count);

	for (struct vb_guard *guard = vb_fabric->guards; count--; guard++) {
		if (atomic_load(&guard->owner) != id)
			continue;
		total.requests += atomic_load(&guard->traffic[kind].requests);
		total.bytes += atomic_load(&guard->traffic[kind].bytes);
	}
	return total;
}

/* What this process did in the fabric before it last left it. */
static struct {
	bool any;
	struct vb_traffic_total totals[VB_TRAFFIC_KINDS];
	uint64_t drops[VB_DROPS];
} saved;

void vb_traffic_save(void)
{
	saved.any = true;
	for (enum vb_traffic_kind kind = 0; kind < VB_TRAFFIC_KINDS; kind++) {
		struct vb_traffic_total total = vb_traffic_of(vb_self, kind);

		saved.totals[kind].requests += total.requests;
		saved.totals[kind].bytes += total.bytes;
	}
	for (enum vb_drop reason = 0; reason < VB_DROPS; reason++)
		saved.drops[reason] += atomic_load(&vb_process_get(vb_self)->drops[reason]);
}

/* With '?' for whatever JSON would need escaped. */
static void name_program(char name[PROGRAM_NAME_SIZE])
{
	snprintf(name, PROGRAM_NAME_SIZE, "%s", program_invocation_short_name);
	for (char *at = name; *at; at++) {
		if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\')
			*at = '?';
	}
}

static size_t format_own_line(char line[LINE_SIZE])
{
	char program[PROGRAM_NAME_SIZE];

	name_program(program);

	size_t length = (size_t)snprintf(line, LINE_SIZE, "{\"pid\": %d, \"program\": \"%s\"",
					 getpid(), program);

	for (enum vb_traffic_kind kind = 0; kind < VB_TRAFFIC_KINDS; kind++) {
		struct vb_traffic_total total = saved.totals[kind];

		length += (size_t)snprintf(line + length, LINE_SIZE - length,
					   ", \"%s\": {\"requests\": %" PRIu64
					   ", \"bytes\": %" PRIu64 "}",
					   vb_traffic_names[kind], total.requests, total.bytes);
	}
	for (enum vb_drop reason = 0; reason < VB_DROPS; reason++)
		length += (size_t)snprintf(line + length, LINE_SIZE - length, "%s\"%s\": %" PRIu64,
					   reason ? ", " : ", \"dropped\": {",
					   vb_drop_names[reason], saved.drops[reason]);
	return length + (size_t)snprintf(line + length, LINE_SIZE - length, "}}\n");
}

static void report_at_exit(void)
{
	const char *path = vb_settings()->stats;
	char line[LINE_SIZE];

	if (vb_self)
		vb_traffic_save();
	if (!saved.any || !*path)
		return;

	size_t length = format_own_line(line);
	int fd = vb_traffic_open_report(path);

	/* One write, so that the lines of processes that end together do not mix. */
	if (fd < 0 || write(fd, line, length) < 0)
		vb_log("cannot write statistics to %s: %s", path, strerror(errno));
	if (fd >= 0)
		close(fd);
}

static void forget_parent(void)
{
	memset(&saved, 0, sizeof(saved));
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_TRAFFIC,
			      &(struct vb_lifecycle_hooks){ .child = forget_parent });
	vb_exit_register(VB_ROOM_TRAFFIC, report_at_exit);
}
