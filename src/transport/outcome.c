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
};
