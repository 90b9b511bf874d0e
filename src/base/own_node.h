/* The name of the cluster's node that this process is on, for all that reports on the process. */
#pragma once

#include <stdio.h>

#define VB_NODE_VARIABLE "VERBENA_NODE"

enum {
	VB_NODE_NAME_SIZE = 64
};

/* Empty outside a cluster. It holds only letters, digits and '-', so it never needs escaping. */
const char *vb_own_node_name(void);

/* Adds "node" to a JSON object that has a field already, unless the name is empty. */
void vb_write_node_field(FILE *out, const char *node);
