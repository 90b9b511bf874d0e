/* A copy of what a fabric holds, so that printing it holds nobody up. */
#pragma once

#include "base/phrase.h"
#include "fabric/traffic.h"
#include "object/key.h"
#include "object/qp.h"

struct vb_process_row {
	vb_pid id;
	struct vb_identity identity;
	char node[VB_NODE_NAME_SIZE];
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
	/* In their records, which last as long as the fabric. A node that has no name has "". */
	const char *device, *node;
	enum ibv_qp_type type;
	enum ibv_qp_state state;
	union ibv_gid peer_gid;
	bool has_peer, on_wire, has_srq;
	struct vb_queue_use send, receive;
	vb_address channel; /* of the CQ of its receives, or 0 */
	/*
	 * The first request that has not completed, and since when we know it; 0 if there is none.
	 */
	uint32_t oldest;
	uint64_t oldest_seen_at;
};

struct vb_mr_row {
	int32_t pid;
	uint32_t key, access;
	const char *device, *node;
	uint64_t address, length, shared_bytes;
	const char *reached;
};

/* Of a CQ that has a channel. */
struct vb_cq_row {
	vb_address channel;
	enum vb_arming arming;
	uint32_t unpolled; /* receives */
};

/* A request that waits, or a thread that sleeps. Any number that does not apply is 0. */
struct vb_wait_row {
	int32_t pid, thread, peer_pid;
	uint32_t qpn, peer;
	uint64_t duration;
	struct vb_phrase waiter, cause;
};

struct vb_snapshot {
	uint64_t time;
	size_t process_count, qp_count, mr_count, cq_count, wait_count;
	struct vb_process_row *processes;
	struct vb_qp_row *qps;
	struct vb_mr_row *mrs;
	struct vb_cq_row *cqs;
	struct vb_wait_row *waits;
	const struct vb_snapshot *before; /* while it is being taken */
};

/* Fails the command if it cannot. */
void vb_snapshot_join_fabric(void);

/* Rates and waits need two snapshots, with this pause between them. */
void vb_snapshot_pause(const struct vb_snapshot *first);

/* Replaces a snapshot, or a zeroed one, and takes rates from it. Leaves this process out. */
void vb_snapshot_renew(struct vb_snapshot *snapshot);
void vb_snapshot_free(struct vb_snapshot *snapshot);

/* The steps of taking a snapshot that find its waits. The guard names the QP. */
struct vb_wait_row *vb_snapshot_add_wait(struct vb_snapshot *snapshot);
void vb_snapshot_take_request(struct vb_snapshot *snapshot, const struct vb_qp_row *row,
			      struct vb_arena *arena, struct vb_qp_record *qp);
void vb_snapshot_take_sleepers(struct vb_snapshot *snapshot);

/* One line that is safe on a terminal. */
void vb_say_wait(struct vb_phrase *line, const struct vb_wait_row *wait);

void vb_snapshot_print_tables(const struct vb_snapshot *snapshot);
void vb_snapshot_print_json(const struct vb_snapshot *snapshot);
