/* verbena cluster --each: one copy of a program on every node. */
#pragma once

#include "cli/cluster/topology.h"

/* Returns the wait status of the first copy to fail, which ends the others, or 0. */
int vb_run_on_each(const struct vb_topology *topology, char **arguments);
