/* This process's mapping of its fabric. */
#pragma once

#include "base/error.h"
#include "fabric/layout.h"

/* NULL until vb_fabric_open() succeeds; then valid for the life of the process and its forks. */
extern struct vb_fabric *vb_fabric;

/* Callers are serialised by vb_process_join(). */
bool vb_fabric_open(struct vb_error *error);

/* An O_PATH descriptor of the fabric's directory. */
int vb_fabric_dir(void);

/* Makes a file in it that every member can open. Returns a descriptor, or -1 with errno. */
int vb_fabric_create_file(const char *name);

/* A descriptor of its file. */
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

/* Serialises atomics on memory that the CPU cannot reach directly. */
static inline struct vb_lock *vb_fabric_atomic_lock(uint64_t hash)
{
	return &vb_fabric->atomic_locks[hash % VB_ATOMIC_LOCKS].lock;
}

/* Maps a fabric file, and keeps it out of core dumps. NULL on failure. */
void *vb_fabric_map(int fd, size_t size, void *replacing);
