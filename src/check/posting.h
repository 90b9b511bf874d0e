/* Both ways of posting. */
#pragma once

#include "check/tracked.h"

void vb_check_install_posting(struct vb_ops *ops);
void vb_check_wrap_builders(struct vb_tracked *qp, struct ibv_qp_ex *builders);
void vb_check_wrap_wq(struct vb_tracked *wq);
