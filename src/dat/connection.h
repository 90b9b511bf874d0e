/* Accepting a connection on an RC endpoint. */
#pragma once

#include "dat/ep.h"

/* Takes over the link of a request, which is NULL if its sender has given up. */
void vb_connection_accept(struct vb_ep *ep, struct vb_link *link,
			  const struct rdma_conn_param *asked, const struct vb_private_data *reply);
