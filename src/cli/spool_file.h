/*
 * The command's side of a spool (base/spool.h). Whoever makes one also starts its watcher: a
 * detached process that writes what killed processes have left, and in the end removes the file.
 */
#pragma once

#include "base/error.h"
#include "base/spool.h"

/* What ps calls a watcher. */
#define VB_WATCHER_NAME "verbena-spool"

struct vb_spool_plan {
	const char *variable;
	const char *output; /* empty for none */
	/* Runs that overlap in time, and have the same output, use one spool. */
	bool is_shared;
	size_t record_size;
	uint64_t capacity, output_limit;
	/* The watcher calls this every so often. `is_idle` if no process uses the spool. */
	void (*tend)(int fd, struct vb_spool *spool, bool is_idle);
};

/* Makes or joins the spool, for as long as this process lasts, and exports its path. */
struct vb_spool *vb_spool_open(const struct vb_spool_plan *plan, struct vb_error *error);
