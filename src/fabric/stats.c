/* Keeps a process's counts for --stats, and writes its line. */
#include "fabric/stats.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cancellation.h"
#include "base/handover.h"
#include "base/lifecycle.h"
#include "base/spin.h"
#include "base/trace.h"
#include "fabric/traffic.h"

static struct vb_spool *spool;
static char spool_path[PATH_MAX];
static struct vb_stats *_Atomic own;
static struct vb_stats unspooled;
static atomic_bool is_starting, was_member;
static pid_t owner;

bool vb_stats_wanted(void)
{
	return *vb_settings()->stats;
}

bool vb_stats_are_spooled_for(const char *path)
{
	return spool && !strcmp(spool->output, path);
}

/* The mapping holds the record's lock, and no child gets it, so the lock goes when we do. */
static struct vb_stats *take_record(void)
{
	int fd = vb_stats_are_spooled_for(vb_settings()->stats)
			 ? vb_handover_open(spool_path, O_RDWR | O_NOFOLLOW, 0)
			 : -1;

	if (fd < 0)
		return NULL;

	uint64_t record = atomic_fetch_add(&spool->taken, 1);
	off_t offset = vb_stats_offset(record);
	void *stats = MAP_FAILED;

	if (vb_spool_lock(fd, VB_SPOOL_RECORD + (off_t)record, F_WRLCK, false) &&
	    !posix_fallocate(fd, offset, sizeof(struct vb_stats)))
		stats = mmap(NULL, sizeof(struct vb_stats), PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			     offset);
	close(fd);
	if (stats == MAP_FAILED)
		return NULL;
	madvise(stats, sizeof(struct vb_stats), MADV_DONTFORK);
	return stats;
}

/* With '?' for whatever JSON would need escaped. */
static void copy_name(char *name, size_t size, const char *from)
{
	snprintf(name, size, "%s", from);
	for (char *at = name; *at; at++) {
		if (*at < ' ' || *at > '~' || *at == '"' || *at == '\\')
			*at = '?';
	}
}

VB_COLD static void start(void)
{
	VB_NO_CANCELLATION;
	int saved_errno = errno;

	if (!atomic_exchange(&is_starting, true)) {
		struct vb_stats *stats = take_record();

		if (!stats)
			stats = memset(&unspooled, 0, sizeof(unspooled));
		stats->pid = owner = getpid();
		copy_name(stats->program, sizeof(stats->program), program_invocation_short_name);
		copy_name(stats->node, sizeof(stats->node), vb_own_node_name());
		stats->stage = VB_STATS_COUNTING;
		own = stats;
	}
	for (unsigned rounds = 0; !own;)
		vb_back_off(&rounds);
	errno = saved_errno;
}

static struct vb_stats *own_stats(void)
{
	if (vb_unlikely(!own))
		start();
	return own;
}

/* NULL if the process has used more devices than a machine has. */
static struct vb_device_stats *find_device(const char *name)
{
	struct vb_device_stats *devices = own_stats()->devices;

	for (struct vb_device_stats *each = devices; each < devices + VB_STATS_DEVICES; each++) {
		uint32_t stage = each->stage;

		if (!stage &&
		    atomic_compare_exchange_strong(&each->stage, &stage, VB_STATS_BEING_NAMED)) {
			snprintf(each->name, sizeof(each->name), "%s", name);
			each->stage = VB_STATS_COUNTING;
		}
		for (unsigned rounds = 0; each->stage != VB_STATS_COUNTING;)
			vb_back_off(&rounds);
		if (!strcmp(each->name, name))
			return each;
	}
	return NULL;
}

void vb_stats_open_device(const char *device)
{
	if (!vb_stats_wanted())
		return;
	vb_requests_are_watched = true;
	find_device(device);
}

enum vb_traffic_kind vb_stats_kind_of(unsigned opcode)
{
	switch (opcode) {
	case IBV_WR_SEND:
	case IBV_WR_SEND_WITH_IMM:
	case IBV_WR_SEND_WITH_INV:
	case IBV_WR_TSO:
		return VB_TRAFFIC_SEND;
	case IBV_WR_RDMA_WRITE:
	case IBV_WR_RDMA_WRITE_WITH_IMM:
	case IBV_WR_ATOMIC_WRITE:
		return VB_TRAFFIC_WRITE;
	case IBV_WR_RDMA_READ:
		return VB_TRAFFIC_READ;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return VB_TRAFFIC_ATOMIC;
	default:
		return VB_TRAFFIC_KINDS;
	}
}

void vb_stats_count(const char *device, enum ibv_wr_opcode opcode, int requests, uint64_t bytes)
{
	enum vb_traffic_kind kind = vb_stats_kind_of(opcode);
	struct vb_device_stats *stats =
		vb_stats_wanted() && kind != VB_TRAFFIC_KINDS ? find_device(device) : NULL;

	if (!stats)
		return;
	stats->traffic[kind].requests += (uint64_t)requests;
	stats->traffic[kind].bytes += (uint64_t)requests * bytes;
}

void vb_stats_count_drop(enum vb_drop reason)
{
	if (vb_stats_wanted())
		own_stats()->drops[reason]++;
}

void vb_stats_note_membership(void)
{
	was_member = true;
}

int vb_traffic_open_report(const char *path)
{
	return vb_handover_open(path, O_WRONLY | O_CREAT | O_APPEND, 0666);
}

/* The sum over `count` devices. */
static void print_traffic(FILE *out, const struct vb_device_stats *devices, size_t count)
{
	for (enum vb_traffic_kind kind = 0; kind < VB_TRAFFIC_KINDS; kind++) {
		struct vb_traffic_total total = { 0 };

		for (size_t i = 0; i < count; i++) {
			total.requests += devices[i].traffic[kind].requests;
			total.bytes += devices[i].traffic[kind].bytes;
		}
		fprintf(out, "%s\"%s\": {\"requests\": %" PRIu64 ", \"bytes\": %" PRIu64 "}",
			kind ? ", " : "", vb_traffic_names[kind], total.requests, total.bytes);
	}
}

static void print_line(FILE *out, const struct vb_stats *stats, bool has_exited)
{
	fprintf(out, "{\"pid\": %d, \"program\": \"%.*s\"", stats->pid, (int)sizeof(stats->program),
		stats->program);
	vb_write_node_field(out, stats->node);
	fputs(", ", out);
	print_traffic(out, stats->devices, VB_STATS_DEVICES);
	for (enum vb_drop reason = 0; reason < VB_DROPS; reason++)
		fprintf(out, "%s\"%s\": %" PRIu64, reason ? ", " : ", \"dropped\": {",
			vb_drop_names[reason], stats->drops[reason]);
	fputs("}, \"devices\": {", out);
	for (size_t i = 0; i < VB_STATS_DEVICES && stats->devices[i].stage == VB_STATS_COUNTING;
	     i++) {
		char name[sizeof(stats->devices->name)];

		copy_name(name, sizeof(name), stats->devices[i].name);
		fprintf(out, "%s\"%s\": {", i ? ", " : "", name);
		print_traffic(out, &stats->devices[i], 1);
		fputc('}', out);
	}
	fprintf(out, "}, \"exited\": %s}\n", has_exited ? "true" : "false");
}

bool vb_stats_write_line(int fd, const struct vb_stats *stats, bool has_exited)
{
	char *line = NULL;
	size_t length = 0;
	FILE *out = open_memstream(&line, &length);

	if (!out)
		return false;
	print_line(out, stats, has_exited);

	/* One write, so that the lines of processes that end together do not mix. */
	bool is_written = !fclose(out) && write(fd, line, length) >= 0;

	free(line);
	return is_written;
}

static void report_at_exit(void)
{
	/* A child that was made without our fork handlers does not have its parent's record. */
	if (!vb_stats_wanted() || (own ? owner != getpid() : !vb_self && !was_member))
		return;

	struct vb_stats *stats = own_stats();
	int fd = vb_traffic_open_report(vb_settings()->stats);

	if (fd >= 0 && vb_stats_write_line(fd, stats, true))
		stats->stage = VB_STATS_REPORTED;
	else
		vb_log("cannot write statistics to %s: %s", vb_settings()->stats, strerror(errno));
	if (fd >= 0)
		close(fd);
}

static void forget_parent(void)
{
	own = NULL;
	is_starting = was_member = false;
}

__attribute__((constructor)) static void install_hooks(void)
{
	spool = vb_spool_join(VB_STATS_SPOOL_VARIABLE, 0);
	if (spool)
		snprintf(spool_path, sizeof(spool_path), "%s", getenv(VB_STATS_SPOOL_VARIABLE));
	vb_lifecycle_register(VB_ROOM_TRAFFIC,
			      &(struct vb_lifecycle_hooks){ .child = forget_parent });
	vb_exit_register(VB_ROOM_TRAFFIC, report_at_exit);
}
