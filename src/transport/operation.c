#include "transport/operation.h"

enum {
	RELIABLE = VB_QP_TYPE_BIT(IBV_QPT_RC),
	CONNECTED = RELIABLE | VB_QP_TYPE_BIT(IBV_QPT_UC),
	ALL = CONNECTED | VB_QP_TYPE_BIT(IBV_QPT_UD),
};

const struct vb_operation vb_operations[VB_OPCODES] = {
	[IBV_WR_SEND] = { .qp_types = ALL, .action = VB_ACTION_SEND, .completion = IBV_WC_SEND },
	[IBV_WR_SEND_WITH_IMM] = { .qp_types = ALL,
				   .action = VB_ACTION_SEND,
				   .completion = IBV_WC_SEND,
				   .has_immediate = true },
	[IBV_WR_RDMA_WRITE] = { .qp_types = CONNECTED,
				.action = VB_ACTION_WRITE,
				.completion = IBV_WC_RDMA_WRITE,
				.remote_access = IBV_ACCESS_REMOTE_WRITE },
	[IBV_WR_RDMA_WRITE_WITH_IMM] = { .qp_types = CONNECTED,
					 .action = VB_ACTION_WRITE,
					 .completion = IBV_WC_RDMA_WRITE,
					 .remote_access = IBV_ACCESS_REMOTE_WRITE,
					 .has_immediate = true },
	[IBV_WR_RDMA_READ] = { .qp_types = RELIABLE,
			       .action = VB_ACTION_READ,
			       .completion = IBV_WC_RDMA_READ,
			       .remote_access = IBV_ACCESS_REMOTE_READ,
			       .fetches = true },
	[IBV_WR_ATOMIC_CMP_AND_SWP] = { .qp_types = RELIABLE,
					.action = VB_ACTION_ATOMIC,
					.completion = IBV_WC_COMP_SWAP,
					.remote_access = IBV_ACCESS_REMOTE_ATOMIC,
					.fetches = true },
	[IBV_WR_ATOMIC_FETCH_AND_ADD] = { .qp_types = RELIABLE,
					  .action = VB_ACTION_ATOMIC,
					  .completion = IBV_WC_FETCH_ADD,
					  .remote_access = IBV_ACCESS_REMOTE_ATOMIC,
					  .fetches = true },
};
