/* Cuts a request into packets, and puts them in the outbox. */
#include "link/roce/emit.h"

#include <stdlib.h>

#include "base/clock.h"
#include "link/roce/sender.h"
#include "transport/postponed.h"
#include "transport/schedule.h"

/* One that a fault rule has later packets pass. */
struct late_packet {
	struct vb_postponed postponed;
	struct vb_route route;
	struct vb_packet packet;
	uint8_t payload[];
};

static bool send_late(struct vb_postponed *postponed)
{
	struct late_packet *late = vb_container_of(postponed, struct late_packet, postponed);

	vb_outbox_add(vb_sender_open_outbox(), &late->route, &late->packet);
	vb_sender_close_outbox(0, VB_NEVER);
	return true;
}

VB_COLD static enum vb_outcome hold_back(struct vb_emission *emission,
					 const struct vb_packet *packet)
{
	struct late_packet *late = malloc(sizeof(*late) + packet->length);

	if (!late)
		return VB_BUSY;
	*late = (struct late_packet){ { .deliver = send_late,
					.due = vb_now() + *emission->lateness },
				      emission->route,
				      *packet };
	late->packet.payload = late->payload;

	int result = vb_spans_copy_part(
		&(struct vb_span){ .bytes = (char *)late->payload, .length = packet->length }, 0,
		emission->request.data, 0, packet->length);

	if (result) {
		free(late);
		return vb_copy_outcome(result, VB_LOCAL_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
	}
	vb_postpone(&late->postponed);
	/* A packet that is sent again is on time. A multicast has yet to take the other link. */
	if (packet->service != IBV_QPT_UD) {
		*emission->lateness = 0;
		emission->lateness = NULL;
	}
	return VB_DONE;
}

enum vb_outcome vb_emission_prepare(struct vb_emission *emission, struct vb_requester *requester,
				    struct vb_guard *guard, const struct vb_send_wqe *wqe,
				    struct vb_outbox *outbox)
{
	const struct vb_qp_record *qp = requester->qp;
	const struct vb_request *request = &emission->request;
	bool datagram = qp->type == IBV_QPT_UD;

	emission->data.count = 0;

	enum vb_outcome outcome = vb_schedule_admit(requester, wqe);

	if (!outcome)
		outcome = vb_requester_prepare(requester, guard, wqe, &emission->data,
					       &emission->request);
	if (outcome)
		return outcome;
	emission->outbox = outbox;
	emission->lateness =
		vb_unlikely(requester->schedule) && (datagram || !vb_fault_leaving.is_blocked)
			? vb_schedule_lateness(requester, wqe)
			: NULL;
	emission->mtu = vb_mtu_bytes(qp->attr.path_mtu);
	emission->route = datagram ? vb_roce_route(requester->arena, qp, &wqe->datagram.path)
				   : vb_roce_route_to_peer(requester->arena, qp);
	emission->packet = (struct vb_packet){
		.service = qp->type,
		.kind = wqe->opcode,
		.qpn = datagram ? wqe->datagram.qpn : qp->attr.dest_qp_num,
		.qkey = request->qkey,
		.source_qpn = request->source_qpn,
		.srqn = request->srqn,
		.rkey = request->rkey,
		.dma_length = request->length,
		.immediate = request->immediate,
		.address = request->address,
		.operand = request->operand,
		.swap = request->swap,
	};
	return VB_DONE;
}

enum vb_outcome vb_emit(struct vb_emission *emission, uint32_t index, uint32_t count, uint32_t psn,
			bool ack_request)
{
	const struct vb_request *request = &emission->request;
	const struct vb_operation *operation = request->operation;
	uint32_t offset = index * emission->mtu;
	uint32_t length = VB_MIN(request->length - offset, count * emission->mtu);
	struct vb_packet packet = emission->packet;

	packet.psn = psn;
	packet.ack_request = ack_request;
	packet.first = !index || operation->fetches;
	packet.last = offset + length == request->length || operation->fetches;
	packet.solicited = packet.last && request->solicited &&
			   (operation->action == VB_ACTION_SEND || operation->has_immediate);
	if (!packet.last)
		packet.kind = operation->action == VB_ACTION_SEND ? IBV_WR_SEND : IBV_WR_RDMA_WRITE;
	if (operation->fetches) {
		packet.address += offset;
		packet.dma_length = length;
	} else {
		packet.length = length;
	}

	if (vb_unlikely(emission->lateness) && !index)
		return hold_back(emission, &packet);
	if (packet.length && offset + length <= request->data->length && request->data->bytes) {
		packet.payload = (const uint8_t *)request->data->bytes + offset;
		vb_outbox_add(emission->outbox, &emission->route, &packet);
		return VB_DONE;
	}

	struct vb_span payload = { .bytes = (char *)vb_outbox_begin(emission->outbox,
								    &emission->route, &packet),
				   .length = packet.length };
	int result = vb_spans_copy_part(&payload, 0, request->data, offset, packet.length);

	if (!result)
		vb_outbox_commit(emission->outbox, NULL, 0);
	return vb_copy_outcome(result, VB_LOCAL_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
}

enum vb_outcome vb_roce_send_datagram(struct vb_requester *requester, struct vb_guard *guard,
				      const struct vb_send_wqe *wqe, struct vb_outbox *outbox)
{
	struct vb_sq_record *sq = &requester->qp->sq;
	struct vb_emission emission;
	enum vb_outcome outcome = vb_emission_prepare(&emission, requester, guard, wqe, outbox);

	if (!outcome)
		outcome = vb_emit(&emission, 0, 1, sq->next_psn, false);
	if (!outcome)
		sq->next_psn = vb_psn_add(sq->next_psn, 1);
	vb_guard_drop_all(guard);
	return outcome;
}
