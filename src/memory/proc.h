/*
 * This process's own files in /proc, which stay within reach after chroot() while a device is open.
 * Paths start with "/proc/". Call under the registry's lock. Nothing here allocates.
 */
#pragma once

#include <sys/stat.h>

#include "memory/system.h"

void vb_proc_hold(void);
void vb_proc_release(void);

/* A descriptor for reading, or -1. */
int vb_proc_open(const char *path);

/* Both end the text with a zero, and return false with errno set. */
bool vb_proc_read(const char *path, char *text, size_t size);
bool vb_proc_read_link(const char *path, char *text, size_t size);

bool vb_proc_stat(const char *path, struct stat *status);

/* Whether `test` holds for every numbered entry of a directory. False if it cannot be read. */
bool vb_proc_all(const char *path, bool (*test)(int number, void *argument), void *argument);
