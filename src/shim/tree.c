/* Decides which paths under /dev and /sys stand for our devices, and what each directory lists. */
#include "shim/tree.h"

#include <errno.h>
#include <string.h>

#include "provider/device/device.h"

/* Levels of a branch that are not fixed names. */
static const char each_device[] = "DEVICE", its_interface[] = "INTERFACE";

static const struct branch {
	const char *root;
	const char *levels[5]; /* ends with NULL */
	bool ends_in_device_node;
} branches[] = {
	{ VB_DEVICE_NODE_DIRECTORY, { each_device }, true },
	{ VB_SYSFS_DEVICE_DIRECTORY, { each_device, "device", "net", its_interface }, false },
	{ VB_SYSFS_VERBS_DIRECTORY, { each_device }, false },
};

static void describe(const struct branch *branch, unsigned depth, struct vb_node *node)
{
	const char *level = branch->levels[depth];

	*node = (struct vb_node){ .is_directory = level || !branch->ends_in_device_node,
				  .holds_directories = !branch->ends_in_device_node };
	node->stand_in = node->is_directory ? "/" : "/dev/null";
	if (level == each_device) {
		node->child_count = verbena_device_names(node->children);
	} else if (level) {
		node->children[0] = level == its_interface ? verbena_interface_name() : level;
		node->child_count = node->children[0][0] != '\0';
	}
}

static bool has_child(const struct vb_node *node, const char *name, size_t length)
{
	for (unsigned i = 0; i < node->child_count; i++) {
		if (!strncmp(node->children[i], name, length) && !node->children[i][length])
			return true;
	}
	return false;
}

static bool descend(const struct branch *branch, const char *rest, struct vb_node *node)
{
	unsigned depth = 0;

	describe(branch, depth, node);
	while (*rest == '/' && node->is_directory) {
		size_t length = strcspn(++rest, "/");
		bool stays = !length || (length == 1 && *rest == '.');

		if (!stays) {
			if (!has_child(node, rest, length))
				return false;
			describe(branch, ++depth, node);
		}
		rest += length;
	}
	return !*rest;
}

bool vb_tree_find(const char *path, struct vb_node *node)
{
	for (size_t i = 0; path && i < VB_COUNT(branches); i++) {
		size_t length = strlen(branches[i].root);

		if (strncmp(path, branches[i].root, length) != 0 ||
		    (path[length] && path[length] != '/'))
			continue;

		int kernels_answer = errno;
		bool found = descend(&branches[i], path + length, node);

		errno = kernels_answer;
		return found;
	}
	return false;
}
