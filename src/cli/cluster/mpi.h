/* The settings with which a plain mpirun uses the whole cluster. docs/cluster.md lists them. */
#pragma once

#include "cli/cluster/topology.h"

/* Sets those that the user has not. It needs the fabric open, to keep a file there. */
void vb_mpi_configure(const struct vb_topology *topology);
