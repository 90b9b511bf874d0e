/* The QP types and operations that tests run over. */
#pragma once

#include "support/harness.h"

struct service {
	const char *name;
	enum ibv_qp_type type;
};

struct operation {
	const char *name;
	enum ibv_qp_type type;
	enum ibv_wr_opcode opcode;
};

static const struct service services[] = {
	{ "RC", IBV_QPT_RC },
	{ "UC", IBV_QPT_UC },
	{ "UD", IBV_QPT_UD },
};

static const struct service connected_services[] = {
	{ "RC", IBV_QPT_RC },
	{ "UC", IBV_QPT_UC },
};

static const struct service unreliable_services[] = {
	{ "UC", IBV_QPT_UC },
	{ "UD", IBV_QPT_UD },
};

static const struct service srq_services[] = {
	{ "RC", IBV_QPT_RC },
	{ "UD", IBV_QPT_UD },
};

#define OPERATION(type, opcode)                                    \
	{                                                          \
#type " " #opcode, IBV_QPT_##type, IBV_WR_##opcode \
	}
#define SENDS(type) OPERATION(type, SEND), OPERATION(type, SEND_WITH_IMM)
#define WRITES(type) OPERATION(type, RDMA_WRITE), OPERATION(type, RDMA_WRITE_WITH_IMM)
#define ATOMICS OPERATION(RC, ATOMIC_FETCH_AND_ADD), OPERATION(RC, ATOMIC_CMP_AND_SWP)
#define FETCHES OPERATION(RC, RDMA_READ), ATOMICS
#define PUSHES SENDS(RC), WRITES(RC), SENDS(UC), WRITES(UC), SENDS(UD)

static const struct operation operations[] = { PUSHES, FETCHES };
static const struct operation pushes[] = { PUSHES };
static const struct operation fetches[] = { FETCHES };
static const struct operation transfers[] = { PUSHES, OPERATION(RC, RDMA_READ) };
static const struct operation sends[] = { SENDS(RC), SENDS(UC), SENDS(UD) };
static const struct operation atomics[] = { ATOMICS };
static const struct operation rc_operations[] = { SENDS(RC), WRITES(RC), FETCHES };
static const struct operation keyed_operations[] = { WRITES(RC), FETCHES };
static const struct operation one_sided_operations[] = { OPERATION(RC, RDMA_WRITE), FETCHES };
