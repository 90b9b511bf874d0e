/* A packet's first steps: is it whole, and whose is it? */
#include <netinet/udp.h>

#include "fabric/bells.h"
#include "fabric/lock.h"
#include "fabric/port_counters.h"
#include "link/roce/icrc.h"
#include "link/roce/protocol.h"
#include "link/roce/relay.h"
#include "object/route.h"
#include "transport/grh.h"
#include "transport/hazards.h"
#include "transport/multicast.h"
#include "transport/responder.h"

enum {
	/* A sender slows down once for each window, so more notifications would tell it nothing. */
	PACKETS_PER_CNP = 8
};

/* The requester's port counts its own side. */
static void count_request(const struct vb_responder *responder, const struct vb_packet *packet)
{
	uint32_t port = responder->qp->port;

	if (packet->kind == IBV_WR_RDMA_READ)
		vb_port_count(port, VB_SENT, packet->dma_length,
			      vb_packets_in(packet->dma_length, responder->qp->attr.path_mtu));
	else
		vb_port_count(port, VB_RECEIVED, packet->length, 1);
}

VB_APART static bool take_datagram(struct vb_arrival *arrival, const struct vb_packet *packet,
				   size_t size)
{
	struct vb_responder responder = { .guard = arrival->guard };
	const uint8_t *destination = arrival->route.destination;
	union vb_grh grh;
	const struct vb_span data[] = { { .bytes = (char *)&grh, .length = sizeof(grh) },
					{ .bytes = (char *)packet->payload,
					  .length = packet->length } };
	struct vb_request request = {
		.operation = &vb_operations[packet->kind],
		.data = data,
		.length = (uint32_t)sizeof(grh) + packet->length,
		.source_qpn = packet->source_qpn,
		.immediate = packet->immediate,
		.qkey = packet->qkey,
		.psn = packet->psn,
		.network = vb_route_to_grh(&arrival->route,
					   (uint32_t)(sizeof(struct udphdr) + size), &grh),
		.solicited = packet->solicited,
		.from_wire = true,
	};

	if (packet->qpn == VB_MULTICAST_QPN && vb_gid_is_multicast(destination))
		return vb_multicast(arrival->guard, destination, &request,
				    &arrival->last_listener) != VB_BUSY;

	enum vb_outcome outcome =
		vb_responder_find(&responder, packet->qpn, destination, IBV_QPT_UD, &request);

	if (outcome) {
		vb_hazard_dropped_arrival(IBV_QPT_UD, packet->qpn, outcome);
		return vb_roce_drop(VB_DROP_MISADDRESSED);
	}
	outcome = vb_respond(&responder, &request);
	if (outcome)
		vb_hazard_dropped_arrival(IBV_QPT_UD, packet->qpn, outcome);
	if (outcome != VB_BUSY)
		count_request(&responder, packet);
	return outcome != VB_BUSY && (!outcome || vb_roce_drop(VB_DROP_REFUSED));
}

static bool is_from_peer(const struct vb_arrival *arrival, const struct vb_qp_record *qp)
{
	return qp->on_wire && !memcmp(qp->attr.ah_attr.grh.dgid.raw, arrival->route.source,
				      sizeof(arrival->route.source));
}

/* The QP at the other end of the connection, if it is in this fabric. */
static const struct vb_qp_record *find_sender(const struct vb_arrival *arrival,
					      const struct vb_qp_record *qp)
{
	struct vb_arena *arena;

	return vb_qp_find(arrival->guard, arrival->route.source, qp->attr.dest_qp_num, &arena);
}

/* Packets between nodes of one fabric obey its paths too. */
static bool crossed_a_cut(const struct vb_arrival *arrival, const struct vb_qp_record *qp)
{
	const struct vb_qp_record *sender =
		vb_unlikely(vb_paths_exist()) ? find_sender(arrival, qp) : NULL;

	return sender && vb_route_is_cut(vb_qp_port(sender), arrival->route.destination, qp->qpn);
}

static bool is_our_own_packet(const struct vb_arrival *arrival, const struct vb_qp_record *qp)
{
	const struct vb_qp_record *sender = find_sender(arrival, qp);

	return sender && sender->object.owner == vb_self;
}

/* A switch has marked the packet, and only we can tell its sender. */
VB_COLD static void notify_of_congestion(const struct vb_arrival *arrival,
					 const struct vb_responder *found,
					 const struct vb_packet *packet)
{
	struct vb_roce_connection *connection = vb_roce_connection(found->arena, found->qp);
	struct vb_roce_responding *state = &connection->responding;
	int32_t since = vb_psn_distance(state->notified_psn, packet->psn);
	struct vb_route back = vb_roce_route_to_peer(found->arena, found->qp);

	/* A READ's responses come as fast as we ask for them. */
	if (packet->kind == VB_PACKET_READ_RESPONSE)
		connection->answers.is_congested = true;
	if (state->has_notified && since >= 0 && since < PACKETS_PER_CNP)
		return;
	state->has_notified = true;
	state->notified_psn = packet->psn;
	vb_outbox_add(
		arrival->outbox, &back,
		&(struct vb_packet){ .kind = VB_PACKET_CNP, .qpn = found->qp->attr.dest_qp_num });
}

/* The requester sees it with its next ACK. */
VB_COLD static bool take_cnp(const struct vb_arrival *arrival, const struct vb_packet *packet)
{
	struct vb_arena *arena;
	const struct vb_qp_record *qp =
		vb_qp_find(arrival->guard, arrival->route.destination, packet->qpn, &arena);

	if (!qp || !vb_state_receives(vb_qp_state(qp)) || !is_from_peer(arrival, qp))
		return vb_roce_drop(VB_DROP_MISADDRESSED);
	vb_roce_connection(arena, qp)->answers.is_congested = true;
	return true;
}

static void note_arrival(const struct vb_arrival *arrival, const struct vb_responder *found,
			 const struct vb_packet *packet)
{
	atomic_bool *has_heard = &vb_roce_connection(found->arena, found->qp)->answers.has_heard;

	if (!atomic_load_explicit(has_heard, memory_order_relaxed))
		atomic_store_explicit(has_heard, true, memory_order_relaxed);
	if (vb_unlikely(IPTOS_ECN(arrival->route.traffic_class) == IPTOS_ECN_CE) &&
	    packet->kind != VB_PACKET_ACK)
		notify_of_congestion(arrival, found, packet);
}

/* A process died in one of the QP's packets. Better an error than executing it twice. */
VB_COLD static void fail_interrupted_qp(struct vb_qp_record *qp)
{
	if (vb_is_reliable(qp->type) && vb_qp_fail(qp)) {
		vb_object_raise(&qp->object, IBV_EVENT_QP_FATAL);
		vb_bell_ring_for_qp(qp->object.owner, qp->object.number);
	}
}

static bool execute(struct vb_arrival *arrival, const struct vb_responder *found,
		    const struct vb_packet *packet)
{
	note_arrival(arrival, found, packet);
	if (vb_packet_is_response(packet))
		return vb_roce_take_response(arrival, found, packet);

	bool taken = vb_roce_take_request(arrival, found, packet);

	if (taken)
		count_request(found, packet);
	return taken;
}

static bool execute_alone(struct vb_arrival *arrival, const struct vb_responder *found,
			  const struct vb_packet *packet)
{
	struct vb_roce_connection *connection = vb_roce_connection(found->arena, found->qp);
	struct vb_lock *lock = &connection->executing;
	/* If the peer died in a packet, the QP hears no more, as from any peer that has died. */
	bool is_held_by_peer = connection->peer_process && lock->holder == connection->peer_process;
	enum vb_lock_result result = is_held_by_peer ? VB_LOCK_BUSY : vb_lock_try(lock);

	/* Any other holder was stopped in an earlier packet, and has lost its turn to read. */
	if (vb_unlikely(result == VB_LOCK_BUSY))
		return vb_roce_drop(VB_DROP_OUT_OF_SEQUENCE);
	if (vb_unlikely(result == VB_LOCK_INHERITED))
		fail_interrupted_qp(found->qp);

	bool done = result == VB_LOCK_INHERITED ? vb_roce_drop(VB_DROP_REFUSED)
						: execute(arrival, found, packet);

	vb_lock_release(lock);
	return done;
}

static bool take_connected(struct vb_arrival *arrival, const struct vb_packet *packet)
{
	struct vb_responder found = { .guard = arrival->guard };
	bool is_response = vb_packet_is_response(packet);
	/*
	 * For a response it is the requester that we look for, which on XRC has a type of its own.
	 */
	enum ibv_qp_type sender = is_response && packet->service == IBV_QPT_XRC_SEND
					  ? IBV_QPT_XRC_RECV
					  : packet->service;

	enum vb_outcome outcome =
		vb_responder_find(&found, packet->qpn, arrival->route.destination, sender,
				  &(struct vb_request){ .from_wire = true });

	if (!outcome && !is_from_peer(arrival, found.qp))
		outcome = VB_PEER_CONNECTED_ELSEWHERE;
	if (outcome && sender == IBV_QPT_UC)
		vb_hazard_dropped_arrival(sender, packet->qpn, outcome);
	if (outcome || crossed_a_cut(arrival, found.qp) ||
	    (is_response && vb_qp_state(found.qp) < IBV_QPS_RTS))
		return vb_roce_drop(VB_DROP_MISADDRESSED);
	if (vb_unlikely(arrival->is_overtaken))
		return vb_roce_drop(VB_DROP_OUT_OF_SEQUENCE);
	if (found.qp->object.owner != vb_self && is_our_own_packet(arrival, found.qp)) {
		vb_roce_connection(found.arena, found.qp)->peer_process = vb_self;
	} else if (vb_relay_is_due_to(found.qp->object.owner)) {
		arrival->due_to = found.qp->object.owner;
		return false;
	}
	return execute_alone(arrival, &found, packet);
}

bool vb_roce_receive(struct vb_arrival *arrival, const uint8_t *bytes, size_t size)
{
	struct vb_envelope envelope = { &arrival->route, arrival->source_port,
					arrival->likely_ip_id, &arrival->memo };
	struct vb_packet packet;

	if (!vb_packet_parse(&packet, bytes, size))
		return vb_roce_drop(VB_DROP_MALFORMED);
	if (!vb_icrc_check(&envelope, bytes, size))
		return vb_roce_drop(VB_DROP_BAD_ICRC);
	if (packet.service == IBV_QPT_UD && packet.qpn == VB_MANAGEMENT_QPN)
		return (packet.qkey == VB_MANAGEMENT_QKEY &&
			arrival->manage(&arrival->route, &packet)) ||
		       vb_roce_drop(VB_DROP_MALFORMED);

	bool done = packet.kind == VB_PACKET_CNP   ? take_cnp(arrival, &packet)
		    : packet.service == IBV_QPT_UD ? take_datagram(arrival, &packet, size)
						   : take_connected(arrival, &packet);

	vb_guard_drop_all(arrival->guard);
	return done;
}
