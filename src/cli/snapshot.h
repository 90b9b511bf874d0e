/* A copy of what a fabric holds, so that printing it holds nobody up. */
#pragma once

#include "fabric/traffic.h"
#include "object/key.h"
#include "object/qp.h"

struct vb_process_row {
	vb_pid id;
	struct vb_identity identity;
	struct vb_traffic_total total[VB_TRAFFIC_KINDS];
	uint64_t drops[VB_DROPS];
	double requests_per_second, bytes_per_second;
};

struct vb_queue_use {
	uint32_t used, depth;
};

struct vb_qp_row {
	int32_t pid;
	uint32_t number, peer;
	const char *device; /* in its record, which lasts as long as the fabric */
	enum ibv_qp_type type;
	enum ibv_qp_state state;
	union ibv_gid peer_gid;
	bool has_peer, on_wire, has_srq;
	struct vb_queue_use send, receive;
};

struct vb_mr_row {
	int32_t pid;
	uint32_t key, access;
	const char *device;
	uint64_t address, length, shared_bytes;
	const char *reached;
};

struct vb_snapshot {
	uint64_t time;
	size_t process_count, qp_count, mr_count;
	struct vb_process_row *processes;
	struct vb_qp_row *qps;
	struct vb_mr_row *mrs;
};

/* Replaces a snapshot, or a zeroed one, and takes rates from it. Leaves this process out. */
void vb_snapshot_renew(struct vb_snapshot *snapshot);
void vb_snapshot_free(struct vb_snapshot *snapshot);

void vb_snapshot_print_tables(const struct vb_snapshot *snapshot);
void vb_snapshot_print_json(const struct vb_snapshot *snapshot);
