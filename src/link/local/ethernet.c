/* Carries a raw packet QP's frames to the queues that want them. */
#include "link/local/ethernet.h"

#include "fabric/cluster.h"
#include "fabric/paths.h"
#include "transport/responder.h"
#include "transport/segmentation.h"
#include "transport/steering.h"

static struct vb_path_end end_at(const struct vb_qp_record *qp)
{
	return (struct vb_path_end){ vb_device_of(vb_qp_port(qp))->key.node, qp->object.owner,
				     NULL };
}

static bool is_cut_off(const struct vb_qp_record *from, const struct vb_qp_record *to)
{
	return vb_paths_exist() &&
	       vb_path_conditions(end_at(from), end_at(to), vb_rail_of(vb_qp_port(from))).is_cut;
}

static enum vb_outcome deliver(const struct vb_qp_record *sender, struct vb_guard *guard,
			       uint32_t qpn, struct vb_request *request)
{
	struct vb_responder responder = { .guard = guard };
	enum vb_outcome outcome =
		vb_responder_find(&responder, qpn, NULL, IBV_QPT_RAW_PACKET, request);

	if (!outcome && is_cut_off(sender, responder.qp))
		return VB_NO_ROUTE;
	return outcome ? outcome : vb_respond(&responder, request);
}

/* False if a receiver is busy. A sender never learns of any other failure. */
static bool transmit(struct vb_requester *requester, struct vb_guard *guard, struct vb_frame *frame)
{
	const struct vb_span bytes = { .bytes = (char *)frame->bytes, .length = frame->length };
	struct vb_request request = { .operation = &vb_operations[IBV_WR_SEND],
				      .data = &bytes,
				      .length = frame->length,
				      .checksums_ok = vb_frame_checksums_ok(frame) };
	uint32_t *last = &requester->last_listener;
	unsigned depth = vb_guard_depth(guard);
	struct vb_steering steering;

	vb_steering_begin(&steering, guard, frame, requester->qp->object.number);
	for (uint32_t qpn; (qpn = vb_steering_next(&steering, *last)); *last = qpn) {
		enum vb_outcome outcome = deliver(requester->qp, guard, qpn, &request);

		vb_guard_drop_to(guard, depth);
		if (outcome == VB_BUSY)
			return false;
	}
	*last = 0;
	return true;
}

/* Not inlined, or every request of the local link would have a frame on its stack. */
VB_APART enum vb_outcome vb_ethernet_carry(struct vb_requester *requester, struct vb_guard *guard,
					   const struct vb_request *request)
{
	const struct vb_send_wqe *wqe = vb_requester_oldest(requester);
	struct vb_transmission transmission = { .data = request->data,
						.length = request->length,
						.fills_checksums = wqe->flags & IBV_SEND_IP_CSUM };
	struct vb_frame frame;

	if (wqe->opcode == IBV_WR_TSO) {
		transmission.header = vb_tso_header(&requester->qp->sq, wqe);
		transmission.header_size = wqe->tso.header_size;
		transmission.mss = wqe->tso.mss;
	}
	for (; requester->frames_sent < vb_frame_count(&transmission); requester->frames_sent++) {
		enum vb_outcome outcome =
			vb_frame_build(&frame, &transmission, requester->frames_sent);

		if (outcome)
			return outcome;
		if (!transmit(requester, guard, &frame))
			return VB_BUSY;
	}
	return VB_DONE;
}
