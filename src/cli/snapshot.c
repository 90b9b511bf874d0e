/* Copying a fabric's processes, QPs and regions for `verbena status`. */
#include "cli/snapshot.h"

#include <stdlib.h>

#include "base/clock.h"
#include "cli/report.h"
#include "transport/responder.h"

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

static void take_qp(struct vb_snapshot *snapshot, const struct vb_arena *arena, const void *record)
{
	const struct vb_qp_record *qp = record;

	if (vb_qp_is_orphaned(qp))
		return;

	struct vb_qp_row row = {
		.pid = vb_process_get(qp->object.owner)->identity.pid,
		.number = qp->qpn,
		.device = vb_device_of(vb_port_of(arena))->key.name,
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
	snapshot->qps = grown(snapshot->qps, snapshot->qp_count, sizeof(row));
	snapshot->qps[snapshot->qp_count++] = row;
}

static void take_mr(struct vb_snapshot *snapshot, const struct vb_arena *arena, const void *record)
{
	const struct vb_key_record *mr = record;
	struct vb_mr_row row = { .key = atomic_load(&mr->key) };

	if (mr->object.kind != VB_KIND_MR || !row.key || !vb_process_alive(mr->object.owner))
		return;
	row.pid = vb_process_get(mr->object.owner)->identity.pid;
	row.device = vb_device_of(vb_port_of(arena))->key.name;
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

static void take_table(struct vb_snapshot *snapshot, enum vb_table table,
		       void (*take)(struct vb_snapshot *, const struct vb_arena *, const void *))
{
	struct vb_guard *guard = vb_guard_get();

	if (!guard)
		vb_die(VB_EXIT_SETUP, "the fabric has no room for another thread");
	for (uint32_t number = 0; (number = vb_number_next(table, number));) {
		struct vb_arena *arena;
		const void *record = vb_number_find(guard, table, number, &arena);

		if (record)
			take(snapshot, arena, record);
		vb_guard_drop_all(guard);
	}
}

void vb_snapshot_renew(struct vb_snapshot *snapshot)
{
	struct vb_snapshot before = *snapshot;

	*snapshot = (struct vb_snapshot){ .time = vb_now() };
	take_processes(snapshot, &before);
	take_table(snapshot, VB_TABLE_QP, take_qp);
	take_table(snapshot, VB_TABLE_KEY, take_mr);
	vb_snapshot_free(&before);
}

void vb_snapshot_free(struct vb_snapshot *snapshot)
{
	free(snapshot->processes);
	free(snapshot->qps);
	free(snapshot->mrs);
}
