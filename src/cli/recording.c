/* Handles --trace, --trace-size and --timeout, and writes the trace when the run ends. */
#include "cli/recording.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/report.h"
#include "cli/spool_file.h"
#include "cli/stats_spool.h"
#include "cli/supervisor.h"
#include "cli/timeline.h"
#include "cli/timeout.h"
#include "fault/values.h"

enum {
	MEGABYTE = 1000 * 1000,
	DEFAULT_MEGABYTES = 50,
	MOST_MEGABYTES = 2000,
	/* Fewer than most events take in the file, so that the ring holds enough to fill it. */
	BYTES_OF_AN_EVENT = 160,
	/* --timeout alone needs only each QP's last events. */
	TIMEOUT_MEGABYTES = 10,
};

static const char *trace_path;
static uint64_t megabytes, time_limit;
static struct vb_spool *trace;

static void choose_trace(const struct vb_option *option, const char *value)
{
	if (!*value)
		vb_die(VB_EXIT_USAGE, "%s: the file's name is empty", option->name);
	trace_path = value;
}

static void choose_size(const struct vb_option *option, const char *value)
{
	struct vb_error error;

	if (!vb_read_number(&megabytes, value, 1, MOST_MEGABYTES, &error))
		vb_die(VB_EXIT_USAGE, "%s: %s", option->name, error.text);
}

static void choose_time_limit(const struct vb_option *option, const char *value)
{
	struct vb_error error;

	if (!vb_read_time(&time_limit, value, &error))
		vb_die(VB_EXIT_USAGE, "%s: %s", option->name, error.text);
	if (!time_limit)
		vb_die(VB_EXIT_USAGE, "%s: the time must be more than 0", option->name);
}

const struct vb_option vb_recording_options[] = {
	{ "--trace", "FILE", "Write a timeline of all processes to this file, for Perfetto", NULL,
	  choose_trace },
	{ "--trace-size", "MB", "Keep the newest events that fit in this size (default: 50)", NULL,
	  choose_size },
	{ "--timeout", "TIME", "After this time, say what hangs, end the run and exit with 124",
	  NULL, choose_time_limit },
	{ 0 },
};

/* With the output's lock. False and errno on failure. */
static bool write_trace(struct vb_spool *spool, int flags)
{
	struct vb_timeline timeline;
	bool is_written = true;

	vb_timeline_load(&timeline, spool);
	if (timeline.version != spool->written) {
		int fd = open(spool->output, O_WRONLY | O_TRUNC | O_NOCTTY | flags, 0666);
		FILE *out = fd < 0 ? NULL : fdopen(fd, "w");

		if (out)
			vb_timeline_write_json(&timeline, spool->output_limit, out);
		is_written = out && !ferror(out);
		is_written &= out && !fclose(out);
		if (is_written)
			spool->written = timeline.version;
	}
	vb_timeline_free(&timeline);
	return is_written;
}

/* For the run whose command was killed, or whose processes have outlived it. */
static void tend(int fd VB_UNUSED, struct vb_spool *spool, bool is_idle)
{
	if (is_idle && *spool->output)
		write_trace(spool, 0);
}

static int write_records(int wait_status VB_UNUSED)
{
	vb_write_stats_of_killed();
	if (!trace_path)
		return 0;

	const char *path = getenv(VB_TRACE_SPOOL_VARIABLE);
	int lock = path ? open(path, O_RDWR | O_NOFOLLOW) : -1;

	/* Another run may be writing the same file. If the spool is gone, we still have our
	 * mapping. */
	vb_spool_lock(lock, VB_SPOOL_OUTPUT, F_WRLCK, true);

	bool is_written = write_trace(trace, O_CREAT);

	if (!is_written)
		vb_log("cannot write the trace to %s: %s", trace->output, strerror(errno));
	if (lock >= 0)
		close(lock);
	return is_written ? 0 : VB_EXIT_SETUP;
}

/*
 * Fails now if the file cannot be written. Another run may be using it, so it keeps its contents.
 */
static char *require_trace_file(void)
{
	int fd = open(trace_path, O_WRONLY | O_CREAT | O_NOCTTY | O_NONBLOCK, 0666);
	char *path = fd < 0 ? NULL : realpath(trace_path, NULL);

	if (!path)
		vb_die(VB_EXIT_SETUP, "cannot write the trace to %s: %s", trace_path,
		       fd < 0 ? strerror(errno) : "it is not a file");
	close(fd);
	return path;
}

static void open_trace(void)
{
	char *output = trace_path ? require_trace_file() : NULL;
	uint64_t limit = MEGABYTE * (megabytes ? megabytes
				     : output  ? DEFAULT_MEGABYTES
					       : TIMEOUT_MEGABYTES);
	const struct vb_spool_plan plan = {
		.variable = VB_TRACE_SPOOL_VARIABLE,
		.output = output ? output : "",
		.is_shared = output,
		.record_size = sizeof(struct vb_trace_chunk),
		.capacity = limit / BYTES_OF_AN_EVENT / VB_TRACE_CHUNK_EVENTS,
		.output_limit = limit,
		.tend = tend,
	};
	struct vb_error error;

	trace = vb_spool_open(&plan, &error);
	if (!trace && output)
		vb_die(VB_EXIT_SETUP, "--trace: %s", error.text);
	if (!trace)
		vb_log("--timeout will show no events: %s", error.text);
	/* An earlier run's trace must not pass for this one's. Only a regular file can be cut. */
	if (output && trace->written == UINT64_MAX && truncate(output, 0) && errno != EINVAL)
		vb_die(VB_EXIT_SETUP, "cannot write the trace to %s: %s", output, strerror(errno));
	free(output);
}

static void time_out(pid_t program VB_UNUSED)
{
	vb_time_out(time_limit, trace);
}

void vb_start_recording(const char *stats)
{
	if (megabytes && !trace_path)
		vb_die(VB_EXIT_USAGE, "--trace-size needs --trace");
	vb_keep_stats_of_killed(stats);
	if (!trace_path && !time_limit)
		return;

	/* A run within a traced run stays in that trace, unless it has its own. */
	trace = vb_trace_spool;
	if (trace_path || !trace)
		open_trace();
	vb_supervisor_at_end(write_records);
	if (time_limit) {
		vb_spare_present_children();
		vb_supervisor_at_deadline(time_limit, time_out);
	}
}
