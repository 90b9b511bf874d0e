/* A request as the responder sees it, whichever link brought it. */
#pragma once

#include "transport/access.h"
#include "transport/operation.h"

struct vb_request {
	const struct vb_operation *operation;
	const struct vb_span *data; /* the payload; for a READ, where it goes */
	uint32_t length;	    /* with a datagram's GRH, which is the first span */
	uint32_t source_qpn;
	uint32_t immediate;
	uint32_t rkey;
	uint64_t address;
	uint64_t operand, swap;
	uint64_t original; /* out: what an atomic found */
	/*
	 * If this is set, a READ of bytes that we can address copies nothing, and stores here where
	 * they are. They stay there until the guard drops the key's name.
	 */
	const char **lent;
	uint32_t qkey;
	uint32_t srqn;
	uint32_t psn; /* of the packet, if it is from the wire */
	/*
	 * For part of a message: the bytes before it, and after it (for a SEND, only whether any).
	 */
	uint32_t offset, to_come;
	bool from_wire;
	bool is_retry;	/* a whole message that has been tried before */
	bool is_replay; /* a READ that succeeded once: failing now does the QP no harm */
	uint16_t slid;	/* on InfiniBand, where `sl` counts too */
	uint8_t sl;
	uint8_t network; /* for a datagram: enum vb_network */
	bool solicited;
	bool checksums_ok; /* for an Ethernet frame */
	bool wake_sender;  /* if no receive is posted, the next post wakes this process */
};

/* What every kind of request has, but for its data. */
static inline struct vb_request vb_request_of(const struct vb_qp_record *qp,
					      const struct vb_send_wqe *wqe)
{
	return (struct vb_request){
		.operation = &vb_operations[wqe->opcode],
		.length = wqe->length,
		.source_qpn = qp->qpn,
		.immediate = wqe->immediate,
		.srqn = wqe->srqn,
		.solicited = wqe->flags & IBV_SEND_SOLICITED,
	};
}

/* A QP that a request has reached. The guard names it. */
struct vb_responder {
	struct vb_guard *guard;
	struct vb_arena *arena;
	struct vb_qp_record *qp;
};

/* Where a request's keys and receives are: with the QP, or for XRC with the SRQ that it names. */
struct vb_destination {
	struct vb_accessor who;
	struct vb_qp_record *qp;
	struct vb_arena *arena;
	struct vb_rq_record *rq;
	struct vb_cq_record *cq;
	struct vb_open_receive *open; /* NULL if messages come whole */
};

static inline struct vb_destination vb_destination_at(const struct vb_responder *responder)
{
	struct vb_arena *arena = responder->arena;
	struct vb_qp_record *qp = responder->qp;

	return (struct vb_destination){ { responder->guard, arena, qp->pd, qp->object.number },
					qp,
					arena,
					vb_arena_at(arena, qp->rq),
					vb_arena_at(arena, qp->recv_cq),
					qp->on_wire ? vb_arena_at(arena, qp->open_receive) : NULL };
}

/* For an XRC receive QP. */
enum vb_outcome vb_destination_redirect(struct vb_destination *destination, uint32_t srqn);

static inline bool vb_state_receives(enum ibv_qp_state state)
{
	return state >= IBV_QPS_RTR && state <= IBV_QPS_SQE;
}
