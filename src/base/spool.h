/*
 * A spool is a file in which processes record their work with plain stores, so that the record
 * outlives one that is killed. The command makes it, and turns it into the file that the user asked
 * for. Locks on its first bytes tell who is still there: the kernel drops them with their holder.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/compiler.h"

#define VB_STATS_SPOOL_VARIABLE "VERBENA_STATS_SPOOL"
#define VB_TRACE_SPOOL_VARIABLE "VERBENA_TRACE_SPOOL"

/* Change it whenever anything in a spool changes shape. */
#define VB_SPOOL_MAGIC UINT64_C(0x316c6f6f70736276)

enum {
	/* Where the records start: a multiple of every page size. */
	VB_SPOOL_HEADER_SIZE = 64 << 10,
};

enum vb_spool_lock {
	VB_SPOOL_USERS,	 /* shared by every process that may still record */
	VB_SPOOL_OUTPUT, /* for writing the output, and for making or removing the spool */
	VB_SPOOL_RECORD, /* the first of one for each record */
};

struct vb_spool {
	uint64_t magic;
	uint64_t capacity;     /* in records */
	uint64_t output_limit; /* in bytes */
	uint64_t written;      /* tells whether the output is up to date */
	char output[PATH_MAX];
	VB_OWN_LINE _Atomic uint64_t taken; /* records that have been handed out */
};

/* `type` is F_RDLCK, F_WRLCK or F_UNLCK. The lock lasts while `fd`, or a mapping of it, does. */
bool vb_spool_lock(int fd, off_t lock, short type, bool wait);

/* Whether anyone holds the lock through another opening of the file. */
bool vb_spool_is_locked(int fd, off_t lock);

/* Maps the header and the records that it has room for. NULL and errno on failure. */
struct vb_spool *vb_spool_map(int fd, size_t record_size);

/* Makes this process, and those that it forks, users of the spool that a variable names, if any. */
struct vb_spool *vb_spool_join(const char *variable, size_t record_size);
