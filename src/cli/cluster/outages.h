/*
 * A cluster's part in the rules that change paths. They reach every program as notices in the
 * fabric. The keeper reads those too, to do what no program can: cut TCP, and end a node's
 * processes.
 */
#pragma once

#include "cli/cluster/topology.h"

/* For the command: starts the cluster's time, and takes those rules out of the environment. */
void vb_outages_take_rules(void);

/* For the keeper, once the nodes exist: posts the rules. */
bool vb_outages_start(const struct vb_topology *topology);

/* Takes up new notices, and does what is due. False and errno if the network will not follow. */
bool vb_outages_catch_up(const struct vb_topology *topology, void (*end_processes)(uint32_t node));

/* The milliseconds until more is due, or -1. */
int vb_outages_timeout(void);
