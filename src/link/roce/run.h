/* One run of a connected QP's requester, which send.c and recovery.c share. */
#pragma once

#include "link/roce/congestion.h"
#include "link/roce/emit.h"

struct vb_run {
	struct vb_requester *requester;
	struct vb_qp_record *qp;
	struct vb_roce_sending *sending;
	struct vb_roce_answers *answers;
	struct vb_guard *guard;
	struct vb_outbox *outbox;
	uint64_t now;
	struct vb_share *share; /* on a reliable QP */
	uint32_t turn;		/* packets that it may still send */
	bool is_in_line;
};

static inline struct vb_send_wqe *vb_run_request(const struct vb_run *run, uint32_t position)
{
	return vb_sq_slot(run->requester->arena, &run->qp->sq, position);
}

static inline uint32_t vb_psn_after_request(const struct vb_send_wqe *wqe)
{
	return vb_psn_add(wqe->psn, wqe->packets);
}

static inline bool vb_run_is_sending(const struct vb_run *run)
{
	enum ibv_qp_state state = vb_qp_state(run->qp);

	return state == IBV_QPS_RTS || state == IBV_QPS_SQD;
}

/* Completes the oldest request. */
static inline void vb_run_complete(const struct vb_run *run, enum vb_outcome outcome)
{
	vb_requester_complete(run->requester, run->guard, outcome,
			      vb_cq_view_position(run->requester->cq));
}

/* Whoever is taking a response reads the send queue, so they finish before its slots are freed. */
static inline void vb_run_outlast_receivers(const struct vb_run *run)
{
	vb_guard_wait(vb_number_name(VB_TABLE_QP, run->qp->object.number));
}

/* Fails the oldest request, and a reliable QP with it. */
void vb_run_fail(const struct vb_run *run, enum vb_outcome outcome);

/* Acts on the responses that have come, and on the lack of them. */
void vb_run_take_answers(const struct vb_run *run);

/* Notes that `count` packets have been sent from `sending->psn` on, and moves that past them. */
void vb_run_note_sent(const struct vb_run *run, uint32_t count, bool expects_answer);

/* How many of the QP's packets take up room in the window. */
uint32_t vb_run_in_flight(const struct vb_run *run);

/* For a PSN that a READ or an atomic has asked for: the PSN after the last that it asked for. */
uint32_t vb_run_end_of_fetch(const struct vb_run *run, uint32_t psn);
