/* Writes the lines of processes that have ended without writing their own. */
#include "cli/stats_spool.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/spool_file.h"
#include "fabric/stats.h"

static struct vb_spool *own_spool;

/* Returns whether nothing more will come of the record. */
static bool settle(int fd, const struct vb_spool *spool, uint64_t record)
{
	static struct vb_stats stats;
	const uint32_t reported = VB_STATS_REPORTED;
	off_t offset = vb_stats_offset(record);
	uint32_t stage;

	/* The stage comes first, because a process takes its lock before it counts. */
	if (pread(fd, &stage, sizeof(stage), offset) != sizeof(stage) || stage != VB_STATS_COUNTING)
		return false;
	if (vb_spool_is_locked(fd, VB_SPOOL_RECORD + (off_t)record) ||
	    pread(fd, &stats, sizeof(stats), offset) != sizeof(stats))
		return false;

	/* A file that the user has removed stays removed. */
	int out = stats.stage == VB_STATS_COUNTING
			  ? open(spool->output, O_WRONLY | O_APPEND | O_NONBLOCK | O_NOCTTY)
			  : -1;

	if (out >= 0) {
		vb_stats_write_line(out, &stats, false);
		close(out);
	}
	return pwrite(fd, &reported, sizeof(reported), offset) == sizeof(reported);
}

static bool is_reported(int fd, uint64_t record)
{
	uint32_t stage;

	return pread(fd, &stage, sizeof(stage), vb_stats_offset(record)) == sizeof(stage) &&
	       stage == VB_STATS_REPORTED;
}

/* A run may have very many processes, so only the records that are still open are looked at. */
static void tend(int fd, struct vb_spool *spool, bool is_idle VB_UNUSED)
{
	static uint64_t *open_records, seen;
	static size_t count;
	uint64_t taken = atomic_load(&spool->taken);
	uint64_t *more = reallocarray(open_records, count + taken - seen + 1, sizeof(*more));
	size_t kept = 0;

	if (!more)
		return;
	for (open_records = more; seen < taken; seen++)
		open_records[count++] = seen;
	for (size_t i = 0; i < count; i++) {
		if (!is_reported(fd, open_records[i]) && !settle(fd, spool, open_records[i]))
			open_records[kept++] = open_records[i];
	}
	count = kept;
}

void vb_keep_stats_of_killed(const char *path)
{
	const struct vb_spool_plan plan = { .variable = VB_STATS_SPOOL_VARIABLE,
					    .output = path,
					    .tend = tend };
	struct vb_error error;

	if (!*path || vb_stats_are_spooled_for(path))
		return;
	own_spool = vb_spool_open(&plan, &error);
	if (!own_spool)
		vb_log("--stats will miss any process that is killed: %s", error.text);
}

void vb_write_stats_of_killed(void)
{
	const char *path = own_spool ? getenv(VB_STATS_SPOOL_VARIABLE) : NULL;
	int fd = path ? open(path, O_RDWR | O_NOFOLLOW) : -1;

	if (fd < 0)
		return;
	if (vb_spool_lock(fd, VB_SPOOL_OUTPUT, F_WRLCK, true))
		tend(fd, own_spool, false);
	close(fd);
}
