/* The ibv_wr_* functions. */
#pragma once

#include "provider/control/qp.h"

/* Whether a QP of this type can have every builder in `send_ops`. */
bool vb_builders_exist(enum ibv_qp_type type, uint64_t send_ops);

void vb_builders_install(struct vb_soft_qp *qp, uint64_t send_ops);

struct ibv_qp_ex *vb_qp_to_qp_ex(struct ibv_qp *qp);
