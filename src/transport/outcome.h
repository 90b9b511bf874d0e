/* Every way in which an attempt at a request can end, and what each means to both ends. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* An error completion's `vendor_err` is one of these. */
enum vb_outcome {
	VB_DONE,
	VB_BUSY, /* another process holds a lock, a descriptor is on its way, or we are short */
	VB_FLUSHED,
	VB_NO_RECEIVE,

	VB_NO_ROUTE,
	VB_NO_SUCH_QP,
	VB_PEER_NOT_READY,
	VB_PEER_OF_OTHER_TYPE,
	VB_PEER_CONNECTED_ELSEWHERE,
	VB_WRONG_PSN,
	VB_WRONG_QKEY,

	VB_MESSAGE_TOO_LONG,
	VB_BAD_ATOMIC_LENGTH,
	VB_BAD_LKEY,
	VB_LOCAL_MEMORY_GONE,

	VB_OPERATION_NOT_ENABLED,
	VB_MISALIGNED_ATOMIC,
	VB_MTU_MISMATCH,
	VB_BAD_RKEY,
	VB_REMOTE_MEMORY_GONE,

	VB_RECEIVE_TOO_SHORT,
	VB_BAD_RECEIVE_LKEY,
	VB_RECEIVE_MEMORY_GONE,
	VB_BAD_BIND,
	VB_BAD_LOCAL_INVALIDATE,
	VB_BAD_REMOTE_INVALIDATE,
	VB_BAD_XRC_SRQ,
	VB_BAD_FRAME_LENGTH,
	VB_BAD_TSO_HEADER,

	/* All that a requester on the wire can know. */
	VB_NO_ANSWER,
	VB_PEER_FOUND_INVALID,
	VB_PEER_DENIED_ACCESS,
	VB_PEER_FAILED,
	VB_BAD_RESPONSE,
	VB_BAD_PACKET_ORDER,

	/* Only injected faults cause these. */
	VB_PORT_DOWN,
	VB_PEER_PORT_DOWN,
	VB_SOURCE_GID_GONE,
	VB_INJECTED,

	VB_SHORT_OF_RESOURCES, /* see fabric/shortage.h */

	/* As VB_NO_ANSWER, but the way to the peer was open. */
	VB_ONLY_HOST_ANSWERS,
	VB_NOT_ACKNOWLEDGED,
	VB_OUTCOMES
};

enum vb_consequence {
	VB_FINISHED,
	VB_TRY_AGAIN,	       /* at no cost in retries */
	VB_RECEIVER_NOT_READY, /* an RNR NAK */
	VB_SILENCE,	       /* the responder drops the request */
	VB_LOCAL_ERROR,
	VB_REFUSED,	   /* a NAK; a reliable responder raises `event` and fails */
	VB_RECEIVE_FAILED, /* the receive completes with `receiver`, and the responder fails */
};

struct vb_outcome_rule {
	enum vb_consequence consequence;
	enum ibv_wc_status requester; /* on a reliable QP, once any retries have run out */
	enum ibv_wc_status receiver;
	enum ibv_event_type event;
};

extern const struct vb_outcome_rule vb_outcome_rules[VB_OUTCOMES];

static inline enum vb_consequence vb_consequence(enum vb_outcome outcome)
{
	return vb_outcome_rules[outcome].consequence;
}

/* For a person, when there are no values to give. */
const char *vb_outcome_meaning(enum vb_outcome outcome);
