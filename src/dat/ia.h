/* An interface adapter: one port of a device, and everything made on it. */
#pragma once

#include "base/hash.h"
#include "dat/address.h"
#include "dat/object.h"

struct vb_ep;

enum {
	VB_MOST_SEGMENTS = 32,
	VB_NAMED_ATTRIBUTES = 8,
	VB_SETTLED_REQUESTS = 1024,
};

struct vb_ia {
	struct vb_object object;
	const char *name;
	/* Its own, not rdma_cm's, so that no one else reads its asynchronous events. */
	struct ibv_context *verbs;
	const struct ibv_context *cm_verbs;
	uint8_t port;
	struct ibv_device_attr device;
	struct ibv_port_attr port_attr;
	union vb_address address;
	bool address_chosen; /* by the registry; otherwise it listens on all of the host's */

	struct vb_list objects[DAT_HANDLE_TYPE_EXTENSION_BASE];
	struct vb_evd *async_evd;
	struct vb_hash_table eps; /* by QP number */
	struct ibv_comp_channel *completions;
	struct ibv_cq *idle_cq; /* for the queues of an EP that have no EVD */

	struct rdma_event_channel *cm;
	struct vb_list links;
	uint64_t next_deadline; /* no link's is earlier */

	/* See resolution.c. */
	struct vb_hash_table open_requests;
	uint64_t settled_requests[VB_SETTLED_REQUESTS];
	unsigned settled_count;

	struct vb_worker *worker;
	/* What the worker calls each time it wakes. `readable` has a bit for each vb_source. */
	void (*dispatch)(struct vb_ia *ia, unsigned readable);
	bool agents_due;

	DAT_NAMED_ATTR named[VB_NAMED_ATTRIBUTES];
	char mtu_text[8];
	DAT_UINT64 counters[DCNT_IA_ALL_COUNTERS];
};

static inline uint32_t vb_ia_mtu(const struct vb_ia *ia)
{
	return UINT32_C(128) << ia->port_attr.active_mtu;
}

static inline int vb_ia_most_segments(const struct vb_ia *ia)
{
	return VB_MIN(ia->device.max_sge, VB_MOST_SEGMENTS);
}

/* A send queue keeps one slot for a graceful disconnect. */
static inline int vb_ia_most_dtos(const struct vb_ia *ia)
{
	return ia->device.max_qp_wr - 1;
}

static inline bool vb_ia_has_windows(const struct vb_ia *ia)
{
	return ia->device.device_cap_flags & IBV_DEVICE_MEM_WINDOW;
}
