/*
 * The rules for the order and size of a connection's packets. The wire applies them to each packet,
 * and the local link to the packets that a request would have been cut into.
 */
#pragma once

#include "base/psn.h"
#include "transport/request.h"

enum vb_sequence {
	VB_IN_SEQUENCE,
	VB_DUPLICATE, /* it is acknowledged again, but not executed again */
	VB_AHEAD,     /* it is dropped, because those before it seem to be lost */
};

static inline uint32_t vb_expected_psn(const struct vb_qp_record *responder)
{
	return atomic_load_explicit(&responder->expected_psn, memory_order_relaxed);
}

static inline void vb_expect_psn(struct vb_qp_record *responder, uint32_t psn)
{
	atomic_store_explicit(&responder->expected_psn, psn, memory_order_relaxed);
}

static inline enum vb_sequence vb_sequence_of(const struct vb_qp_record *responder, uint32_t psn)
{
	int32_t distance = vb_psn_distance(vb_expected_psn(responder), psn);

	return !distance ? VB_IN_SEQUENCE : distance < 0 ? VB_DUPLICATE : VB_AHEAD;
}

/* The PSN that follows a message, as this QP counts its packets. */
static inline uint32_t vb_psn_after(const struct vb_qp_record *qp, uint32_t psn, uint32_t length)
{
	return vb_psn_add(psn, vb_packets_in(length, qp->attr.path_mtu));
}

/* The PSN that an acknowledgement carries: the last one that the responder has executed. */
static inline uint32_t vb_acknowledged_psn(const struct vb_qp_record *responder)
{
	return vb_psn_add(vb_expected_psn(responder), VB_PSN_MASK);
}

/* A requester ignores a response unless its PSN is among those in flight, before `end`. */
static inline bool vb_psn_is_in_flight(uint32_t psn, uint32_t oldest, uint32_t end)
{
	return vb_psn_distance(oldest, psn) >= 0 && vb_psn_distance(psn, end) > 0;
}

/* Whether only a response of its own, and no plain ACK, completes the operation. */
static inline bool vb_needs_response(const struct vb_operation *operation)
{
	return operation->fetches || operation->action == VB_ACTION_ATOMIC_WRITE ||
	       operation->action == VB_ACTION_FLUSH;
}

/* Where a request's packet lies in its message, and how many bytes it carries. */
struct vb_segment {
	bool first, last;
	uint32_t length;
};

/* For a packet that is in sequence. `in_message` says that an earlier one began a message. */
static inline enum vb_outcome vb_segment_check(const struct vb_qp_record *responder,
					       struct vb_segment segment, bool in_message)
{
	uint32_t mtu = vb_mtu_bytes(responder->attr.path_mtu);

	if (segment.first == in_message)
		return VB_BAD_PACKET_ORDER;
	if (segment.last ? segment.length > mtu || (!segment.first && !segment.length)
			 : segment.length != mtu)
		return VB_MTU_MISMATCH;
	return VB_DONE;
}

/* How many bytes this QP puts in the packet that starts at `offset` in a message. */
static inline uint32_t vb_segment_length(const struct vb_qp_record *qp, uint32_t length,
					 uint32_t offset)
{
	return VB_MIN(length - offset, vb_mtu_bytes(qp->attr.path_mtu));
}

/* The bytes of a message that come before its last packet. */
static inline uint32_t vb_before_last_segment(const struct vb_qp_record *qp, uint32_t length)
{
	return (vb_packets_in(length, qp->attr.path_mtu) - 1) * vb_mtu_bytes(qp->attr.path_mtu);
}
