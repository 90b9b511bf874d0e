/*
 * The counts of --stats. A process writes its own line as it exits. It keeps its counts in a spool,
 * if the command has made one, so that the command can write the line of one that never gets to.
 */
#pragma once

#include "base/spool.h"
#include "fabric/layout.h"

enum {
	VB_STATS_DEVICES = 48,
	/*
	 * From one record to the next, so that each can be mapped alone. The rest has no storage.
	 */
	VB_STATS_STRIDE = VB_SPOOL_HEADER_SIZE,
};

enum vb_stats_stage {
	VB_STATS_UNUSED,
	VB_STATS_BEING_NAMED,
	VB_STATS_COUNTING,
	VB_STATS_REPORTED,
};

struct vb_device_stats {
	_Atomic uint32_t stage;
	char name[IBV_SYSFS_NAME_MAX];
	struct {
		_Atomic uint64_t requests, bytes;
	} traffic[VB_TRAFFIC_KINDS];
};

struct vb_stats {
	_Atomic uint32_t stage;
	int32_t pid;
	char program[64];
	char node[VB_NODE_NAME_SIZE];
	_Atomic uint64_t drops[VB_DROPS];
	struct vb_device_stats devices[VB_STATS_DEVICES];
};

static inline off_t vb_stats_offset(uint64_t record)
{
	return (off_t)(VB_SPOOL_HEADER_SIZE + record * VB_STATS_STRIDE);
}

bool vb_stats_wanted(void);

/* Whether this process has inherited a spool for the lines of that file. */
bool vb_stats_are_spooled_for(const char *path);

/* Gives this process a line, and the device a place in it. */
void vb_stats_open_device(const char *device);

/* `requests` is negative to take back what was counted. An opcode that sends nothing is ignored. */
void vb_stats_count(const char *device, enum ibv_wr_opcode opcode, int requests, uint64_t bytes);
void vb_stats_count_drop(enum vb_drop reason);

/* This process has been in a fabric, so it has a line even if it opened no device. */
void vb_stats_note_membership(void);

/* As what an opcode counts, or VB_TRAFFIC_KINDS. */
enum vb_traffic_kind vb_stats_kind_of(unsigned opcode);

/* Opens the file to which the lines are added. -1 and errno on failure. */
int vb_traffic_open_report(const char *path);

/* False and errno on failure. */
bool vb_stats_write_line(int fd, const struct vb_stats *stats, bool has_exited);
