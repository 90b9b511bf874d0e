/*
 * Reading the fabric without becoming one of its processes. A peek starts no thread, takes no lock
 * that a member waits for, and counts as no traffic. What it reads may be changing.
 */
#pragma once

#include "fabric/directory.h"
#include "fabric/layout.h"

struct vb_peek {
	const struct vb_fabric *fabric; /* a mapping of its own, so `vb_fabric` may be NULL */
	struct vb_directory directory;
};

/*
 * Calls `look`, and leaves no descriptor or mapping behind. Returns its result, or an errno value
 * if the fabric cannot be read. A fabric that nobody is using looks empty.
 */
int vb_peek(int (*look)(const struct vb_peek *peek, void *argument), void *argument);

/* A descriptor of an arena's file, for pread(), or -1. It does not keep the arena alive. */
int vb_peek_open_arena(const struct vb_peek *peek, uint32_t slot);

/* The process, or NULL if it has ended. */
const struct vb_process *vb_peek_process(const struct vb_peek *peek, vb_pid id);
