/*
 * Files that are opened just before a process gives up the rights, or the root directory, that it
 * needs to open them. They stay open across fork and exec, so its descendants find them too, and
 * nobody else can.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

enum {
	VB_HANDOVER_FILES = 16
};

struct vb_handover_file {
	const char *name; /* a path, or any other text by which it will be asked for */
	int fd;
};

/* Replaces what has been handed over so far, and takes over the descriptors. -1 is skipped. */
void vb_handover_set(const struct vb_handover_file *files, size_t count);

/* A descriptor that the caller must not close, or -1. */
int vb_handover_find(const char *name);

/* As open(), but a path that was handed over gives a copy of that descriptor. */
int vb_handover_open(const char *path, int flags, mode_t mode);
