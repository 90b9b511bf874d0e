/* This process's mapping of its fabric. */
#pragma once

#include "base/error.h"
#include "fabric/layout.h"

/* Valid from vb_fabric_open() to vb_fabric_close(), also in forked children; otherwise NULL. */
extern struct vb_fabric *vb_fabric;

/* Callers are serialised by vb_process_join(). */
bool vb_fabric_open(struct vb_error *error);

void vb_fabric_close(void);

/* The same at exit, when other threads may still be using the mapping. */
void vb_fabric_resign(void);

/* False if the program has closed our descriptors behind the shim's back. */
bool vb_fabric_is_intact(void);

/* The directory of the contexts' and processes' files. -1 if there is none. */
int vb_fabric_dir(void);

/* The fabric's own directory, which may be the one above that. */
int vb_fabric_home(void);

/* Makes a file in it that every member can open. Returns a descriptor, or -1 with errno. */
int vb_fabric_create_file(const char *name);

/* Does the same for a FIFO or socket that has just been made. */
void vb_fabric_share_file(const char *name);

/* A descriptor of the file that `vb_fabric` maps. */
int vb_fabric_file(void);

/* Gives storage to part of the fabric. False if there is no room. */
bool vb_fabric_reserve(const void *start, size_t size);

/* The same for the slots up to `wanted`, and then raises `*count` to it. */
bool vb_fabric_extend(_Atomic uint32_t *count, uint32_t wanted, const void *slots,
		      size_t slot_size);

/*
 * Grows when an object is revoked, a QP is modified or a pointer to a region is withdrawn, and
 * before anybody waits for guards. While it stays the same, so does what a look-up would find.
 */
static inline uint64_t vb_fabric_changes(void)
{
	return atomic_load(&vb_fabric->changes);
}

static inline void vb_fabric_note_change(void)
{
	atomic_fetch_add(&vb_fabric->changes, 1);
}
