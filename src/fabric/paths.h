/* The conditions of the paths between nodes. A path that has no record is perfect. */
#pragma once

#include "fabric/hardware.h"

struct vb_path_conditions {
	bool is_cut;
	uint32_t loss_per_million;
	uint64_t latency;	  /* in nanoseconds */
	uint64_t bits_per_second; /* 0 for no limit */
};

/* While this is false, the data path need not ask about any path. */
static inline bool vb_paths_exist(void)
{
	return atomic_load_explicit(&vb_fabric->records[VB_RECORD_PATH].count,
				    memory_order_relaxed);
}

/* Replaces a path's conditions, in one direction. False and errno if there is no room. */
bool vb_path_set(struct vb_path_key path, struct vb_path_conditions conditions);

/* What all the records that cover the way from a port to a node add up to. Node 0 is outside. */
struct vb_path_conditions vb_path_conditions(const struct vb_port_record *from, uint32_t to_node);
