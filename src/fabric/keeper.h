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

/*
 * Silently drops the IP packets that go one way, or lets them through again. 0 stands for any, and
 * a node always reaches itself. It does nothing where the nodes share one network stack.
 */
bool vb_cluster_cut_tcp(struct vb_path_key path, bool is_cut);

/* Kills every process on the node. Cut its paths and its TCP first, or peers hear them go. */
bool vb_cluster_end_processes(uint32_t node);

enum vb_keeper_task {
	VB_KEEPER_CUT,
	VB_KEEPER_RESTORE,
	VB_KEEPER_END, /* the node is `path.to_node` */
	VB_KEEPER_START /* the same; cli/cluster/session.h has the rest */
};

/* The first message on a connection. Except for a start, the answer is an int: 0 or an errno. */
struct vb_keeper_request {
	uint32_t task;
	struct vb_path_key path;
};

struct sockaddr_un vb_keeper_address(void);

/* A descriptor, or -1 and errno. */
int vb_keeper_connect(void);
