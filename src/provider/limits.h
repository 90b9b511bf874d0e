/* What the device reports, and enforces. Counts of objects are for each context. */
#pragma once

#include "object/qp.h"

struct vb_limits {
	uint32_t objects[VB_KINDS];
	uint32_t queue_depth;
	uint32_t sges;
	uint32_t inline_bytes;
	uint32_t cq_entries;
	uint32_t reads_in_flight;
	uint32_t comp_vectors;
	uint32_t device_memory;
	uint32_t tags;
	enum ibv_mtu mtu;
};

extern const struct vb_limits vb_limits;

/* The largest that both the device and its interface allow. */
enum ibv_mtu vb_active_mtu(void);

enum {
	VB_PORT = 1,
	VB_DEFAULT_PKEY = 0xffff
};
