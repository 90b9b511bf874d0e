/* XRC domains, and the receive QPs that the processes in one share. */
#pragma once

#include "provider/control/qp.h"

/* Makes a new object depend on the domain. */
struct vb_xrcd_record *vb_xrcd_acquire(struct ibv_xrcd *xrcd);

struct ibv_xrcd *vb_open_xrcd(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr);
int vb_close_xrcd(struct ibv_xrcd *xrcd);

struct ibv_qp *vb_create_xrc_receiver(struct ibv_context *context,
				      struct ibv_qp_init_attr_ex *attr);
struct ibv_qp *vb_open_qp(struct ibv_context *context, const struct ibv_qp_open_attr *attr);
int vb_destroy_xrc_receiver(struct ibv_qp *qp);
