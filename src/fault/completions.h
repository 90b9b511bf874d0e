/*
 * `complete:` faults from the public verbs alone, for providers that do not inject them.
 *
 * A request that is to fail is replaced with a SEND from an address that no region has. The device
 * then does all but one thing for us: it completes the earlier requests, fails this one, moves the
 * QP to its error state and flushes the rest. We only change the status that the program sees.
 */
#pragma once

#include "base/layer.h"

static inline bool vb_completions_are_needed(struct ibv_context *context)
{
	return !vb_insight_of(context)->injects_request_faults;
}

/* For the fork hooks. */
extern struct vb_spinlock vb_completions_lock;

/* Both ways of posting. They pass the requests on to the layer below. */
int vb_completions_post(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr);
extern const struct vb_object_ops vb_completions_builders;

/* After ibv_wr_complete(). */
void vb_completions_end_batch(struct ibv_qp_ex *qp, bool was_posted);

/* The status that the program is to see in a completion that has failed. */
enum ibv_wc_status vb_completions_status(const struct ibv_cq *cq, uint32_t qp_num, uint64_t wr_id,
					 enum ibv_wc_status status);

/* The QP has been reset or destroyed. It is not read. */
void vb_completions_forget(const struct ibv_qp *qp);
