/* Runs each send queue on the link that its route names. */
#include "link/link.h"

#include "base/clock.h"
#include "fabric/port_counters.h"
#include "link/local/local.h"
#include "link/local/scheduled.h"
#include "link/management.h"
#include "object/route.h"
#include "transport/explanation.h"
#include "transport/multicast.h"
#include "transport/responder.h"
#include "transport/timetable.h"

bool vb_link_attach(void (*answered)(uint32_t qpn), struct vb_error *error)
{
	return vb_wire_open(&(struct vb_receiver_handlers){ answered, vb_management_arrive },
			    error);
}

static bool is_connected(enum ibv_qp_type type)
{
	return vb_is_reliable(type) || type == IBV_QPT_UC;
}

size_t vb_link_record_size(enum ibv_qp_type type, size_t size)
{
	return size +
	       (vb_wire_is_open() && is_connected(type) ? sizeof(struct vb_roce_connection) : 0);
}

void vb_link_place(struct vb_arena *arena, struct vb_qp_record *qp, size_t size)
{
	if (qp->object.size == size)
		return;
	qp->link_state = vb_arena_ref(arena, qp) + (vb_ref)size;
	qp->open_receive = vb_arena_ref(arena, &vb_roce_connection(arena, qp)->open_receive);
}

static struct vb_way way_to(const struct vb_qp_record *qp, const uint8_t gid[16], uint32_t qpn)
{
	return vb_route_find(vb_qp_port(qp), (struct vb_route_target){ .gid = gid, .qpn = qpn });
}

void vb_link_configure(struct vb_arena *arena, struct vb_qp_record *qp, int mask)
{
	const uint8_t *gid = qp->attr.ah_attr.grh.dgid.raw;

	/* A datagram's receiver is shown its IP header. */
	if ((mask & IBV_QP_PORT) && qp->type == IBV_QPT_UD && vb_wire_is_open())
		vb_socket_report_whole_routes(&vb_wire_socket);
	if ((mask & IBV_QP_DEST_QPN) && qp->link_state)
		qp->on_wire = way_to(qp, gid, qp->attr.dest_qp_num).by_wire;
	if (qp->on_wire && (mask & IBV_QP_SQ_PSN))
		vb_roce_start_sending(arena, qp);
	/* On the wire too: a peer that shares our socket may have to stand in for us. */
	if (is_connected(qp->type) && (mask & (IBV_QP_DEST_QPN | IBV_QP_SQ_PSN)))
		vb_local_introduce(vb_qpn_resolve(gid, qp->attr.dest_qp_num));
}

void vb_link_drop_stale_packets(void)
{
	if (vb_wire_is_open())
		vb_wire_drain_surely();
}

void vb_link_reset(struct vb_arena *arena, struct vb_qp_record *qp)
{
	if (qp->on_wire && vb_wire_is_open())
		vb_wire_stop_polling();
	if (qp->on_wire && qp->object.owner == vb_self)
		vb_share_close(vb_roce_connection(arena, qp)->sending.share);
	if (qp->link_state)
		memset(vb_roce_connection(arena, qp), 0, sizeof(struct vb_roce_connection));
	qp->on_wire = false;
}

static bool run_connected(struct vb_requester *requester, struct vb_guard *guard, bool wake_me)
{
	uint64_t now = vb_now();

	if (requester->qp->type == IBV_QPT_UC && vb_requester_oldest(requester))
		vb_explain_if_stray(requester, vb_requester_oldest(requester));
	/* Before we look for responses, so that none slips between. */
	if (wake_me)
		atomic_store(
			&vb_roce_connection(requester->arena, requester->qp)->sending.wake_owner,
			true);

	bool waiting = vb_roce_run(requester, guard, vb_sender_open_outbox(), now);

	vb_sender_close_outbox(requester->qp->object.number, now);
	return waiting;
}

/* Returns false if the request stays queued. A multicast takes both links. */
static bool send_datagram(struct vb_requester *requester, struct vb_guard *guard,
			  const struct vb_send_wqe *wqe, struct vb_outbox *outbox)
{
	struct vb_way way = way_to(requester->qp, wqe->datagram.path.dgid, wqe->datagram.qpn);
	bool by_wire = way.by_wire && !way.conditions.is_cut;
	enum vb_outcome outcome = by_wire && !requester->frames_sent
					  ? vb_roce_send_datagram(requester, guard, wqe, outbox)
					  : VB_DONE;

	if (outcome == VB_BUSY)
		return false;
	if (by_wire && !outcome)
		vb_explain_if_stray(requester, wqe);
	requester->frames_sent = by_wire;
	if (!outcome && way.by_memory)
		return vb_local_execute(requester, guard, wqe, false);
	vb_requester_complete(requester, guard, outcome, vb_cq_view_position(requester->cq));
	return true;
}

static bool run_datagrams(struct vb_requester *requester, struct vb_guard *guard)
{
	struct vb_outbox *outbox = vb_sender_open_outbox();
	const struct vb_send_wqe *wqe;
	/* Nothing else slows the sender, so it stops after each burst to let the receiver read. */
	unsigned budget = outbox->send_window / 2;

	while ((wqe = vb_requester_oldest(requester)) && vb_requester_may_send(requester) &&
	       vb_timetable_lets_go(requester, wqe) && budget-- &&
	       send_datagram(requester, guard, wqe, outbox))
		;
	vb_sender_close_outbox(0, VB_NEVER);
	requester->retry_at = 0;
	return wqe && vb_requester_may_send(requester);
}

static bool sends_to_itself_unreliably(const struct vb_qp_record *qp)
{
	return !vb_is_reliable(qp->type) && vb_settings_force_wire(vb_settings());
}

VB_APART static bool run_on_wire(struct vb_requester *requester, bool wake_me)
{
	const struct vb_qp_record *qp = requester->qp;
	struct vb_guard *guard = vb_guard_get();

	if (guard && requester->is_timed)
		vb_timetable_plan(requester, guard);
	if (!guard || !vb_wire_is_open() || vb_qp_state(qp) < IBV_QPS_RTS)
		return vb_requester_oldest(requester);
	/*
	 * What we send to ourselves unreliably need not be lost: wait until the last lot is read.
	 */
	if (sends_to_itself_unreliably(qp) && vb_requester_oldest(requester) &&
	    vb_requester_may_send(requester) && vb_socket_has_input(&vb_wire_socket))
		return true;
	requester->flow = vb_flow(qp->port, 0);

	bool waiting = qp->on_wire ? run_connected(requester, guard, wake_me)
				   : run_datagrams(requester, guard);

	vb_timetable_release(requester);
	return waiting;
}

bool vb_link_run(struct vb_requester *requester, bool wake_me)
{
	const struct vb_qp_record *qp = requester->qp;

	if (vb_likely(!qp->on_wire && (qp->type != IBV_QPT_UD || !vb_wire_is_open())))
		return vb_unlikely(requester->is_timed) ? vb_scheduled_run(requester, wake_me)
							: vb_local_run(requester, wake_me);
	return run_on_wire(requester, wake_me);
}

VB_APART void vb_link_after_run(const struct vb_qp_record *qp)
{
	if (sends_to_itself_unreliably(qp))
		vb_wire_drain();
}

int vb_link_join_group(const uint8_t group[16])
{
	return vb_wire_is_open() ? vb_socket_set_membership(&vb_wire_socket, group, true) : 0;
}

void vb_link_leave_group(const uint8_t group[16])
{
	struct vb_guard *guard = vb_wire_is_open() ? vb_guard_get() : NULL;

	if (!guard || vb_group_has_members(guard, group))
		return;
	vb_socket_set_membership(&vb_wire_socket, group, false);
	/* Another process may have joined between our look and our leaving. */
	if (vb_group_has_members(guard, group))
		vb_socket_set_membership(&vb_wire_socket, group, true);
}
