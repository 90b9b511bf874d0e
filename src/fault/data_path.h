/* Failing the calls that move data. With no rule, each costs one load and one jump. */
#pragma once

#include "base/provider.h"
#include "fault/failing.h"

/* Replaces entries of the table, and passes calls on to those that were there. */
void vb_fault_cover_data_path(struct vb_ops *ops);

/* The same for the calls that go through a new object. Each returns it; it may be NULL. */
struct ibv_qp *vb_fault_cover_qp(struct ibv_qp *qp);
struct ibv_cq_ex *vb_fault_cover_cq(struct ibv_cq_ex *cq);
struct ibv_wq *vb_fault_cover_wq(struct ibv_wq *wq);
struct ibv_dm *vb_fault_cover_dm(struct ibv_dm *dm);
