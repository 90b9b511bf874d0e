/*
 * Asking a cluster's keeper, which is the process that holds its namespaces and starts its
 * programs. It listens in the fabric's directory, so any process that has the fabric open can ask,
 * on a node or not. Each call waits until the work is done, and fails with ENOENT if the fabric is
 * not a cluster's.
 */
#pragma once

#include <sys/un.h>

#include "fabric/directory.h"
#include "fabric/paths.h"

#define VB_KEEPER_FILE VB_CLUSTER_FILE_PREFIX "keeper"

/* Has the keeper take up the fabric's notices: it cuts TCP, and ends the processes of a node. */
bool vb_keeper_attend(void);

/* How many rails the cluster has; 0 and errno if there is none. */
unsigned vb_keeper_count_rails(void);

enum vb_keeper_task {
	VB_KEEPER_COUNT_RAILS,
	VB_KEEPER_ATTEND,
	VB_KEEPER_START /* the node is `path.to_node`; cli/cluster/session.h has the rest */
};

/* The first message on a connection. Except for a start, the answer is an int, or -errno. */
struct vb_keeper_request {
	uint32_t task;
	struct vb_path_key path;
};

struct sockaddr_un vb_keeper_address(void);

/* A descriptor, or -1 and errno. */
int vb_keeper_connect(void);
