/*
 * The regions that this process has registered. Nothing allocates under the registry's lock: an
 * allocator calls munmap() and madvise(), and so takes this lock, under locks of its own.
 */
#pragma once

#include "memory/extent.h"
#include "memory/state.h"

struct vb_record {
	struct vb_interval pages; /* the tag is the serial number */
	struct vb_region *region; /* another process may free it at any time */
	struct vb_extent *extent; /* holds the pages of its shared part */
	uint32_t arena_id;	  /* where the region is */
	unsigned flags;
	bool touches_pool;
};

void vb_registry_lock(void);
void vb_registry_unlock(void);

/* Taken first by whoever may move pages, and held across a fork. */
void vb_registry_lock_moves(void);
void vb_registry_unlock_moves(void);

/* Whether a memory call may concern us. False within the lock, as in a signal handler. */
bool vb_registry_watching(void);

struct vb_interval *vb_registry_intervals(void);

/* A zeroed record with a new serial number, or NULL. */
struct vb_record *vb_record_new(void);
void vb_record_add(struct vb_record *record);
struct vb_record *vb_record_find(uint64_t address, uint64_t serial);

/* Visits the records that overlap `pages`: start with NULL. */
struct vb_record *vb_record_next(struct vb_range pages, const struct vb_record *previous);

/* Frees the record, and moves out the pages that only it held. */
void vb_record_drop(struct vb_record *record);

/* False once any process has deregistered its region. */
bool vb_record_is_current(const struct vb_record *record);

/* Brackets a change to the record's region. False if the region is gone. */
bool vb_record_begin_change(const struct vb_record *record);
void vb_record_end_change(const struct vb_record *record);

/* Drops every record, and frees their storage. */
void vb_registry_clear(void);

/* In a forked child, whose regions are all its parent's. Also frees both locks. */
void vb_registry_forget(void);
