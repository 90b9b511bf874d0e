/* Copying a fabric's processes, QPs and regions for `verbena status`. */
#include "cli/snapshot.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "cli/report.h"
#include "cli/setting_options.h"
#include "fabric/cluster.h"
#include "transport/responder.h"

#define FIRST_INTERVAL (200 * VB_MILLISECOND)

/* Makes room for one more row. The room doubles whenever the count is a power of two. */
static void *grown(void *rows, size_t count, size_t size)
{
	if (count & (count - 1))
		return rows;
	rows = reallocarray(rows, count ? 2 * count : 1, size);
	if (!rows)
		vb_die(VB_EXIT_SETUP, "out of memory");
	return rows;
}

static void add_rates(struct vb_process_row *row, const struct vb_snapshot *before, uint64_t now)
{
	double seconds = (double)(now - before->time) / VB_SECOND;

	for (size_t i = 0; i < before->process_count; i++) {
		const struct vb_process_row *old = &before->processes[i];

		for (int kind = 0; old->id == row->id && kind < VB_TRAFFIC_KINDS; kind++) {
			row->requests_per_second +=
				(double)(row->total[kind].requests - old->total[kind].requests) /
				seconds;
			row->bytes_per_second +=
				(double)(row->total[kind].bytes - old->total[kind].bytes) / seconds;
		}
	}
}

static void take_processes(struct vb_snapshot *snapshot, const struct vb_snapshot *before)
{
	for (uint32_t slot = 0; slot < atomic_load(&vb_fabric->process_count); slot++) {
		const struct vb_process *process = &vb_fabric->processes[slot];
		struct vb_process_row row = { .id = vb_process_id(process),
					      .identity = process->identity };

		memcpy(row.node, process->node_name, sizeof(row.node) - 1);
		for (enum vb_traffic_kind kind = 0; kind < VB_TRAFFIC_KINDS; kind++)
			row.total[kind] = vb_traffic_of(row.id, kind);
		for (enum vb_drop reason = 0; reason < VB_DROPS; reason++)
			row.drops[reason] = atomic_load(&process->drops[reason]);
		/* Last, because a dead process's counters pass to others. */
		if (!row.id || row.id == vb_self || !vb_process_alive(row.id))
			continue;
		add_rates(&row, before, snapshot->time);
		snapshot->processes =
			grown(snapshot->processes, snapshot->process_count, sizeof(row));
		snapshot->processes[snapshot->process_count++] = row;
	}
}

/* The two positions are read while they move. */
static struct vb_queue_use queue_use(uint32_t head, uint32_t tail, uint32_t depth)
{
	return (struct vb_queue_use){ (int32_t)(tail - head) < 0 ? 0 : VB_MIN(tail - head, depth),
				      depth };
}

struct vb_wait_row *vb_snapshot_add_wait(struct vb_snapshot *snapshot)
{
	snapshot->waits = grown(snapshot->waits, snapshot->wait_count, sizeof(*snapshot->waits));
	return memset(&snapshot->waits[snapshot->wait_count++], 0, sizeof(*snapshot->waits));
}

/* Unless QPs have come or gone, this one has the same place in the snapshot before. */
static void note_oldest(struct vb_qp_row *row, const struct vb_snapshot *snapshot,
			const struct vb_sq_record *sq)
{
	const struct vb_snapshot *before = snapshot->before;
	const struct vb_qp_row *old =
		snapshot->qp_count < before->qp_count ? &before->qps[snapshot->qp_count] : NULL;

	row->oldest = sq->completed;
	if ((int32_t)(vb_sq_posted(sq) - row->oldest) <= 0)
		return;
	row->oldest_seen_at = old && old->oldest_seen_at && old->pid == row->pid &&
					      old->number == row->number &&
					      old->oldest == row->oldest
				      ? old->oldest_seen_at
				      : snapshot->time;
}

static const char *node_of(const struct vb_arena *arena)
{
	return vb_node_name(vb_context_device(arena)->key.node);
}

static void take_qp(struct vb_snapshot *snapshot, struct vb_arena *arena, void *record)
{
	struct vb_qp_record *qp = record;

	if (vb_qp_is_orphaned(qp))
		return;

	struct vb_qp_row row = {
		.pid = vb_process_get(qp->object.owner)->identity.pid,
		.number = qp->qpn,
		.device = vb_context_device(arena)->key.name,
		.node = node_of(arena),
		.type = qp->type,
		.state = vb_qp_state(qp),
		.has_peer = vb_is_connected(qp->type) && qp->attr.path_mtu,
		.peer = qp->attr.dest_qp_num,
		.peer_gid = qp->attr.ah_attr.grh.dgid,
		.on_wire = qp->on_wire,
		.send = queue_use(atomic_load(&qp->sq.retired), vb_sq_posted(&qp->sq),
				  qp->sq.depth),
	};

	if (qp->rq) {
		const struct vb_rq_record *rq = vb_arena_at(arena, qp->rq);

		row.has_srq = rq->object.number;
		row.receive =
			queue_use((uint32_t)atomic_load(&rq->consumed), rq->posted, rq->depth);
	}
	if (qp->recv_cq)
		row.channel =
			((const struct vb_cq_record *)vb_arena_at(arena, qp->recv_cq))->channel;
	note_oldest(&row, snapshot, &qp->sq);
	vb_snapshot_take_request(snapshot, &row, arena, qp);
	snapshot->qps = grown(snapshot->qps, snapshot->qp_count, sizeof(row));
	snapshot->qps[snapshot->qp_count++] = row;
}

static void take_mr(struct vb_snapshot *snapshot, struct vb_arena *arena, void *record)
{
	const struct vb_key_record *mr = record;
	struct vb_mr_row row = { .key = atomic_load(&mr->key) };

	if (mr->object.kind != VB_KIND_MR || !row.key || !vb_process_alive(mr->object.owner))
		return;
	row.pid = vb_process_get(mr->object.owner)->identity.pid;
	row.device = vb_context_device(arena)->key.name;
	row.node = node_of(arena);
	row.access = mr->access;
	row.address = mr->iova;
	row.length = mr->length;
	if (mr->backing == VB_BACKING_REGION) {
		const struct vb_region *region = vb_arena_at(arena, mr->memory);

		row.shared_bytes = region->shared_part.length;
		row.reached = !row.shared_bytes		      ? "kernel"
			      : row.shared_bytes < row.length ? "mixed"
							      : "shared";
	} else {
		row.reached = mr->backing == VB_BACKING_DEVICE ? "device" : "null";
	}
	snapshot->mrs = grown(snapshot->mrs, snapshot->mr_count, sizeof(row));
	snapshot->mrs[snapshot->mr_count++] = row;
}

static void take_cq(struct vb_snapshot *snapshot, struct vb_arena *arena VB_UNUSED, void *record)
{
	const struct vb_cq_record *cq = record;

	if (cq->object.kind != VB_KIND_CQ || !cq->channel)
		return;
	snapshot->cqs = grown(snapshot->cqs, snapshot->cq_count, sizeof(*snapshot->cqs));
	snapshot->cqs[snapshot->cq_count++] = (struct vb_cq_row){
		.channel = cq->channel,
		.arming = (uint8_t)atomic_load(&cq->arming),
		.unpolled = queue_use(atomic_load(&cq->head), cq->tail, cq->capacity).used,
	};
}

static void take_table(struct vb_snapshot *snapshot, enum vb_table table,
		       void (*take)(struct vb_snapshot *, struct vb_arena *, void *))
{
	struct vb_guard *guard = vb_guard_get();

	if (!guard)
		vb_die(VB_EXIT_SETUP, "the fabric has no room for another thread");
	for (uint32_t number = 0; (number = vb_number_next(table, number));) {
		struct vb_arena *arena;
		void *record = vb_number_find(guard, table, number, &arena);

		if (record)
			take(snapshot, arena, record);
		vb_guard_drop_all(guard);
	}
}

void vb_snapshot_renew(struct vb_snapshot *snapshot)
{
	struct vb_snapshot before = *snapshot;

	*snapshot = (struct vb_snapshot){ .time = vb_now(), .before = &before };
	take_processes(snapshot, &before);
	take_table(snapshot, VB_TABLE_QP, take_qp);
	take_table(snapshot, VB_TABLE_KEY, take_mr);
	take_table(snapshot, VB_TABLE_HANDLE, take_cq);
	vb_snapshot_take_sleepers(snapshot);
	snapshot->before = NULL;
	vb_snapshot_free(&before);
}

void vb_snapshot_join_fabric(void)
{
	struct vb_settings settings;
	struct vb_error error;

	/* We join the fabric, but must not add a line to the traffic statistics. */
	unsetenv("VERBENA_STATS");
	vb_require_settings(&settings);
	if (!vb_process_join(&error))
		vb_die(VB_EXIT_SETUP, "%s", error.text);
}

void vb_snapshot_pause(const struct vb_snapshot *first)
{
	if (first->process_count)
		usleep(FIRST_INTERVAL / VB_MICROSECOND);
}

void vb_snapshot_free(struct vb_snapshot *snapshot)
{
	free(snapshot->processes);
	free(snapshot->qps);
	free(snapshot->mrs);
	free(snapshot->cqs);
	free(snapshot->waits);
}
