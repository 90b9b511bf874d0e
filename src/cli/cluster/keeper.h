/*
 * The keeper holds a cluster's namespaces, answers fabric/keeper.h, and is the ancestor of every
 * program. When the command ends, however that happens, it kills them all and removes the fabric.
 */
#pragma once

#include "cli/cluster/topology.h"

#define VB_KEEPER_NAME "verbena-keeper"

/* Forks it, with the fabric open. Returns when the cluster is ready, or fails the command. */
void vb_keeper_start(const struct vb_topology *topology);

/* Returns when nothing of the cluster runs any more. */
void vb_keeper_stop(void);
