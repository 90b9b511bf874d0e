/* A UD QP's multicast groups. */
#pragma once

#include "provider/control/qp.h"

int vb_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid);
int vb_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid);
void vb_leave_all_groups(struct vb_soft_qp *qp);
