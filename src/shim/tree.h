/* The device nodes and sysfs directories that clients expect a kernel to have made for a device. */
#pragma once

#include <stdbool.h>

#include "fabric/settings.h"

struct vb_node {
	/* A real file of the same type, to ask in its place. */
	const char *stand_in;
	bool is_directory;
	bool holds_directories;
	unsigned child_count;
	const char *children[VB_MAX_DEVICES];
};

/* Call only once the kernel has answered ENOENT: real files win, and `path` is then readable. */
bool vb_tree_find(const char *path, struct vb_node *node);
