/* What each work request opcode involves. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

enum vb_action {
	VB_ACTION_SEND,
	VB_ACTION_WRITE,
	VB_ACTION_READ,
	VB_ACTION_ATOMIC,
	VB_ACTION_FLUSH,
	VB_ACTION_ATOMIC_WRITE,
	VB_ACTION_BIND,
	VB_ACTION_INVALIDATE
};

#define VB_QP_TYPE_BIT(type) (UINT32_C(1) << (type))

struct vb_operation {
	uint32_t qp_types; /* those that may post it; none for an unknown opcode */
	enum vb_action action;
	enum ibv_wc_opcode completion;
	unsigned remote_access; /* what the responder's QP and the rkey must allow */
	bool has_immediate;
	bool invalidates; /* a key, which takes the place of the immediate */
	bool is_local;	  /* nothing is sent */
	bool fetches;	  /* the requester's SGEs are written, not read */
};

enum {
	VB_OPCODES = 16
};

extern const struct vb_operation vb_operations[VB_OPCODES];

static inline bool vb_operation_allowed(unsigned opcode, enum ibv_qp_type type)
{
	return opcode < VB_OPCODES && (vb_operations[opcode].qp_types & VB_QP_TYPE_BIT(type));
}

static inline bool vb_is_connected(enum ibv_qp_type type)
{
	return type != IBV_QPT_UD && type != IBV_QPT_RAW_PACKET;
}

static inline bool vb_is_reliable(enum ibv_qp_type type)
{
	return type == IBV_QPT_RC || type == IBV_QPT_XRC_SEND || type == IBV_QPT_XRC_RECV;
}
