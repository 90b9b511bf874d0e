/* Turns what happens to a request into events and counts. */
#include "transport/telling.h"

#include "base/witness.h"
#include "fabric/stats.h"

static struct vb_trace_event event_of(enum vb_trace_kind kind, const struct vb_arena *arena,
				      const struct vb_qp_record *qp)
{
	return (struct vb_trace_event){ .kind = kind,
					.device = (uint8_t)vb_context_record(arena)->device,
					.qpn = qp->qpn,
					.owner = vb_process_get(qp->object.owner)->identity.pid };
}

VB_APART void vb_tell_finished(const struct vb_requester *requester, const struct vb_send_wqe *wqe,
			       enum vb_outcome outcome, enum ibv_wc_status status)
{
	const struct vb_qp_record *qp = requester->qp;

	if (!outcome && !vb_operations[wqe->opcode].is_local)
		vb_witness_request();
	if (!outcome)
		vb_stats_count(vb_context_device(requester->arena)->key.name, wqe->opcode, 1,
			       wqe->length);
	if (!vb_trace_spool)
		return;

	struct vb_trace_event event = event_of(VB_TRACE_FINISHED, requester->arena, qp);
	bool was_acknowledged = qp->on_wire && vb_is_reliable(qp->type);

	event.code = wqe->opcode;
	event.status = status;
	event.flags = outcome ? VB_TRACE_LOST : 0;
	event.wr_id = wqe->wr_id;
	event.length = wqe->length;
	event.peer = qp->type == IBV_QPT_UD ? wqe->datagram.qpn : qp->attr.dest_qp_num;
	/* An unreliable request finishes as its last packet leaves. */
	event.psn =
		((was_acknowledged ? wqe->psn + wqe->packets : qp->sq.next_psn) - 1) & VB_PSN_MASK;
	event.count = vb_sq_posted(&qp->sq) - qp->sq.completed;
	vb_trace(&event);
}

static VB_THREAD_LOCAL const struct vb_request *executing;

void vb_tell_executing(const struct vb_request *request)
{
	executing = request;
}

VB_APART void vb_tell_arrival(const struct vb_destination *to, uint64_t time, uint64_t wr_id,
			      uint32_t source_qpn, uint32_t length)
{
	struct vb_trace_event event = event_of(VB_TRACE_ARRIVAL, to->arena, to->qp);

	event.time = time;
	event.wr_id = wr_id;
	event.length = length;
	event.peer = source_qpn;
	if (executing && (vb_is_connected(to->qp->type) ? to->qp->on_wire : executing->from_wire)) {
		event.flags = VB_TRACE_BY_WIRE;
		event.psn = executing->psn;
	}
	vb_trace(&event);
}

VB_COLD void vb_tell_failure(const struct vb_qp_record *qp)
{
	if (vb_trace_spool)
		vb_trace(&(struct vb_trace_event){
			.kind = VB_TRACE_STATE,
			.device = VB_TRACE_ANY_DEVICE,
			.code = IBV_QPS_ERR,
			.qpn = qp->qpn,
			.owner = vb_process_get(qp->object.owner)->identity.pid });
}

VB_COLD void vb_tell_waiting(const struct vb_requester *requester, enum vb_outcome outcome)
{
	struct vb_qp_record *qp = requester->qp;

	if (!qp->wait.since || qp->wait.position != qp->sq.completed)
		qp->wait.since = vb_now();
	qp->wait.outcome = outcome;
	qp->wait.position = qp->sq.completed;
	if (!vb_trace_spool)
		return;

	struct vb_trace_event event = event_of(VB_TRACE_WAIT, requester->arena, qp);

	event.flags = vb_consequence(outcome) == VB_RECEIVER_NOT_READY ? VB_TRACE_NO_RECEIVE : 0;
	event.peer = qp->attr.dest_qp_num;
	vb_trace(&event);
}
