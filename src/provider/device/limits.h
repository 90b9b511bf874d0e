/* What the device reports, and enforces. Counts of objects are for each context. */
#pragma once

#include "object/qp.h"

enum vb_feature {
	VB_FEATURE_ATOMICS,
	VB_FEATURE_SRQ,
	VB_FEATURE_UC,
	VB_FEATURE_XRC,
	VB_FEATURE_MULTICAST,
	VB_FEATURE_WINDOWS,
	VB_FEATURE_DEVICE_MEMORY,
	VB_FEATURE_ON_DEMAND,
	VB_FEATURE_TAGS,
	VB_FEATURE_RAW_PACKET,
	VB_FEATURE_BUILDERS,
	VB_FEATURE_TIMESTAMPS,
	VB_FEATURE_IMPORT,
	VB_FEATURE_DOMAINS,
	VB_FEATURE_NULL_MR,
	VB_FEATURE_REREG,
	VB_FEATURE_RESIZE_CQ,
	VB_FEATURE_MEMLOCK,  /* RLIMIT_MEMLOCK binds; this and the next are off by default */
	VB_FEATURE_IPC_LOCK, /* every process counts as having CAP_IPC_LOCK */
	VB_FEATURE_STRICT,   /* it refuses what Linux refuses */
};

struct vb_limits {
	uint32_t objects[VB_KINDS];
	uint32_t queue_depth;
	uint32_t sges;
	uint32_t srq_depth, srq_sges; /* never above those two */
	uint32_t inline_bytes;
	uint32_t cq_entries;
	uint32_t reads_in_flight;
	uint32_t comp_vectors;
	uint32_t device_memory;
	uint32_t tags;
	uint32_t first_qpn; /* see fabric/qp_numbers.h */
	enum ibv_mtu mtu;
	uint64_t region_bytes;
	uint32_t features; /* a bit for each */
	bool is_infiniband;
};

/* See provider/device/gid_table.h. */
enum vb_gid_layout {
	VB_GIDS_PLAIN,
	VB_GIDS_SOFT_ROCE,
	VB_GIDS_CONNECTX,
	VB_GID_LAYOUTS
};

/* What programs know a kind of card by. */
struct vb_model {
	char name[24]; /* a device's index follows it */
	uint32_t vendor_id, part_id;
	enum vb_gid_layout gid_layout;
	uint32_t ports;
};

extern const struct vb_limits vb_default_limits;
extern const struct vb_model vb_default_model;

/* This process's, from its profile. Set when it first lists the devices. */
extern struct vb_limits vb_limits;
extern struct vb_model vb_model;

static inline bool vb_has(enum vb_feature feature)
{
	return vb_limits.features >> feature & 1;
}

/* Whether the profile leaves the device this opcode. */
bool vb_has_opcode(unsigned opcode);

/* The largest that both the port and this process's own profile allow, as it may be an importer. */
enum ibv_mtu vb_active_mtu(const struct vb_port_key *port);

enum {
	VB_FIRST_PORT = 1,
	VB_DEFAULT_PKEY = 0xffff
};
