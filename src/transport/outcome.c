/* The table of what each outcome means to the requester and to the responder. */
#include "transport/outcome.h"

#define SILENCE                                                              \
	{                                                                    \
		.consequence = VB_SILENCE, .requester = IBV_WC_RETRY_EXC_ERR \
	}
#define LOCAL(status)                                                \
	{                                                            \
		.consequence = VB_LOCAL_ERROR, .requester = (status) \
	}
#define INVALID_REQUEST                                                         \
	{                                                                       \
		.consequence = VB_REFUSED, .requester = IBV_WC_REM_INV_REQ_ERR, \
		.event = IBV_EVENT_QP_REQ_ERR                                   \
	}
#define ACCESS_VIOLATION                                                       \
	{                                                                      \
		.consequence = VB_REFUSED, .requester = IBV_WC_REM_ACCESS_ERR, \
		.event = IBV_EVENT_QP_ACCESS_ERR                               \
	}
#define RECEIVE(at_requester, at_receiver)                                     \
	{                                                                      \
		.consequence = VB_RECEIVE_FAILED, .requester = (at_requester), \
		.receiver = (at_receiver)                                      \
	}

const struct vb_outcome_rule vb_outcome_rules[VB_OUTCOMES] = {
	[VB_DONE] = { .consequence = VB_FINISHED },
	[VB_BUSY] = { .consequence = VB_TRY_AGAIN },
	[VB_FLUSHED] = { .consequence = VB_FINISHED,
			 .requester = IBV_WC_WR_FLUSH_ERR,
			 .receiver = IBV_WC_WR_FLUSH_ERR },
	[VB_NO_RECEIVE] = { .consequence = VB_RECEIVER_NOT_READY,
			    .requester = IBV_WC_RNR_RETRY_EXC_ERR },

	[VB_NO_ROUTE] = SILENCE,
	[VB_NO_SUCH_QP] = SILENCE,
	[VB_PEER_NOT_READY] = SILENCE,
	[VB_PEER_OF_OTHER_TYPE] = SILENCE,
	[VB_PEER_CONNECTED_ELSEWHERE] = SILENCE,
	[VB_WRONG_PSN] = SILENCE,
	[VB_WRONG_QKEY] = SILENCE,

	[VB_MESSAGE_TOO_LONG] = LOCAL(IBV_WC_LOC_LEN_ERR),
	[VB_BAD_ATOMIC_LENGTH] = LOCAL(IBV_WC_LOC_LEN_ERR),
	[VB_BAD_LKEY] = LOCAL(IBV_WC_LOC_PROT_ERR),
	[VB_LOCAL_MEMORY_GONE] = LOCAL(IBV_WC_LOC_PROT_ERR),

	[VB_OPERATION_NOT_ENABLED] = INVALID_REQUEST,
	[VB_MISALIGNED_ATOMIC] = INVALID_REQUEST,
	[VB_MTU_MISMATCH] = INVALID_REQUEST,
	[VB_BAD_RKEY] = ACCESS_VIOLATION,
	[VB_REMOTE_MEMORY_GONE] = ACCESS_VIOLATION,

	[VB_RECEIVE_TOO_SHORT] = RECEIVE(IBV_WC_REM_INV_REQ_ERR, IBV_WC_LOC_LEN_ERR),
	[VB_BAD_RECEIVE_LKEY] = RECEIVE(IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR),
	[VB_RECEIVE_MEMORY_GONE] = RECEIVE(IBV_WC_REM_OP_ERR, IBV_WC_LOC_PROT_ERR),

	[VB_BAD_BIND] = LOCAL(IBV_WC_MW_BIND_ERR),
	[VB_BAD_LOCAL_INVALIDATE] = LOCAL(IBV_WC_MW_BIND_ERR),
	[VB_BAD_REMOTE_INVALIDATE] = ACCESS_VIOLATION,
	[VB_BAD_XRC_SRQ] = INVALID_REQUEST,

	[VB_BAD_FRAME_LENGTH] = LOCAL(IBV_WC_LOC_LEN_ERR),
	[VB_BAD_TSO_HEADER] = LOCAL(IBV_WC_LOC_QP_OP_ERR),

	[VB_NO_ANSWER] = SILENCE,
	[VB_PEER_FOUND_INVALID] = INVALID_REQUEST,
	[VB_PEER_DENIED_ACCESS] = ACCESS_VIOLATION,
	[VB_PEER_FAILED] = LOCAL(IBV_WC_REM_OP_ERR),
	[VB_BAD_RESPONSE] = LOCAL(IBV_WC_BAD_RESP_ERR),
	[VB_BAD_PACKET_ORDER] = INVALID_REQUEST,

	[VB_PORT_DOWN] = SILENCE,
	[VB_PEER_PORT_DOWN] = SILENCE,
	[VB_SOURCE_GID_GONE] = SILENCE,
	[VB_INJECTED] = LOCAL(IBV_WC_GENERAL_ERR),

	[VB_SHORT_OF_RESOURCES] = SILENCE,

	[VB_ONLY_HOST_ANSWERS] = SILENCE,
	[VB_NOT_ACKNOWLEDGED] = SILENCE,
};

const char *vb_outcome_meaning(enum vb_outcome outcome)
{
	/* NOLINTBEGIN(bugprone-suspicious-missing-comma): each has its index. */
	static const char *const meanings[VB_OUTCOMES] = {
		[VB_NO_ROUTE] = "there was no route to the peer",
		[VB_NO_SUCH_QP] = "the peer QP did not exist",
		[VB_PEER_NOT_READY] = "the peer QP was not in RTR or RTS",
		[VB_PEER_OF_OTHER_TYPE] = "the peer QP was of another type",
		[VB_PEER_CONNECTED_ELSEWHERE] = "the peer QP was connected to another",
		[VB_WRONG_PSN] = "the peer QP expected another PSN",
		[VB_BAD_ATOMIC_LENGTH] = "an atomic's SGEs must add up to 8 bytes",
		[VB_BAD_LKEY] = "an lkey was not valid",
		[VB_LOCAL_MEMORY_GONE] =
			"its buffer has been unmapped or protected since it was registered",
		[VB_MTU_MISMATCH] = "a packet was of the wrong size",
		[VB_BAD_RKEY] = "the rkey was not valid",
		[VB_RECEIVE_TOO_SHORT] = "the receive was too short",
		[VB_BAD_RECEIVE_LKEY] = "an lkey of the receive was not valid",
		[VB_RECEIVE_MEMORY_GONE] =
			"the receive's buffer was unmapped or protected after it was registered",
		[VB_BAD_BIND] = "the window cannot be bound to that range of the MR",
		[VB_BAD_FRAME_LENGTH] =
			"the frame is shorter than an Ethernet header, or too long for the MTU",
		[VB_BAD_TSO_HEADER] = "the TSO header is not Ethernet, IP and TCP",
		[VB_NO_ANSWER] = "the peer QP is ready, but no answer came: packets are being "
				 "lost, or its process is stopped or short of resources",
		[VB_PEER_FOUND_INVALID] =
			"the request was invalid: not in its qp_access_flags, a misaligned atomic, "
			"longer than the receive, or of another path_mtu",
		[VB_PEER_DENIED_ACCESS] = "access was denied: the rkey is stale, of another PD, "
					  "lacks the right or does not cover the range, or its "
					  "memory is gone",
		[VB_PEER_FAILED] = "the receive failed, most likely on a bad lkey",
		[VB_BAD_RESPONSE] = "the peer's response does not fit the request; check that both "
				    "have one path_mtu",
		[VB_BAD_PACKET_ORDER] =
			"the packets of a message were out of order or of the wrong length",
		[VB_PORT_DOWN] = "its own port is down",
		[VB_PEER_PORT_DOWN] = "the peer's port is down",
		[VB_SOURCE_GID_GONE] = "the port no longer has a GID at its sgid_index",
		[VB_INJECTED] = "a fault rule caused it",
		[VB_SHORT_OF_RESOURCES] = "this process was short of memory or file descriptors",
		[VB_ONLY_HOST_ANSWERS] =
			"the peer QP is ready and its host answers other QPs, but this one's "
			"packets or their answers are being lost",
		[VB_NOT_ACKNOWLEDGED] =
			"packets from the peer QP arrive, but none acknowledges the request: it or "
			"its answer is lost each time",
	};
	/* NOLINTEND(bugprone-suspicious-missing-comma) */

	return meanings[outcome] ? meanings[outcome] : "the request could not be carried out";
}
