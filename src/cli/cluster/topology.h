/*
 * What a cluster is made of, from the options and a topology file. docs/cluster.md has the format.
 */
#pragma once

#include "fabric/cluster.h"
#include "fabric/paths.h"

struct vb_topology {
	uint32_t node_count;
	uint32_t nics; /* 0 until it is chosen */
	bool has_namespaces;
	/* By number, so the first is unused. A profile is NULL unless the node has its own. */
	struct vb_topology_node {
		char name[sizeof(((struct vb_node_key *)NULL)->name)];
		char *profile;
	} nodes[VB_MAX_NODES + 1];
	size_t path_count;
	struct vb_topology_path {
		struct vb_path_key key;
		struct vb_path_conditions conditions;
	} * paths;
};

/* Takes a count, for node1 to nodeN, or a list of names. */
bool vb_topology_set_nodes(struct vb_topology *topology, const char *value, struct vb_error *error);

/* What the options have chosen stays: the file may not name other nodes, and its nics give way. */
bool vb_topology_read(struct vb_topology *topology, const char *path, struct vb_error *error);

/* The nodes' names in order, as a new string. */
char *vb_topology_names(const struct vb_topology *topology, char separator);
