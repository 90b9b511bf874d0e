/* Records requests as they are posted, through either API. */
#pragma once

#include "base/provider.h"

void vb_trace_install_posting(struct vb_ops *ops);

/* For a new QP that has the ibv_wr_* builders. */
void vb_trace_cover_builders(struct ibv_context *context, struct ibv_qp_ex *qp);

/* What is kept for such a QP, or NULL. Find it before the QP is destroyed, and free it after. */
struct vb_trace_batch *vb_trace_batch_of(const struct ibv_qp *qp);
void vb_trace_batch_free(struct vb_trace_batch *batch);
