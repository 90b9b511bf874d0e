/* Follows each QP's receives from posting to completion, for the tool that is present. */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

/* Starts afresh, for a QP that is new or reset. Without memory, the QP counts as unknown. */
void vb_receives_follow(const struct ibv_context *context, const struct ibv_qp *qp,
			const struct ibv_srq *srq);
void vb_receives_forget(const struct ibv_context *context, uint32_t qp_num);

/* Before the requests are posted, because another thread may poll them at once. */
void vb_receives_post(const struct ibv_qp *qp, const struct ibv_recv_wr *wr);
/* Takes back the requests from `refused` on. */
void vb_receives_withdraw(const struct ibv_qp *qp, const struct ibv_recv_wr *refused);
/* For a queue that feeds several QPs: an SRQ or a WQ. */
void vb_receives_post_shared(const void *queue, const struct ibv_sge *sges, int count);

/* For a receive's completion, or for any that failed. */
void vb_receives_complete(const struct ibv_context *context, const struct ibv_wc *wc);
