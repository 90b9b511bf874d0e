/* Connecting and disconnecting an EP. */
#pragma once

#include "dat/ep.h"

/* Takes over the link of a request, which is NULL if its sender has given up. */
void vb_connection_accept(struct vb_ep *ep, struct vb_link *link,
			  const struct rdma_conn_param *asked, const struct vb_private_data *reply);

/* The EP's QP has failed. */
void vb_connection_break(struct vb_ep *ep);

/* The send queue has emptied for a graceful disconnect. */
void vb_connection_flushed(struct vb_ep *ep);

/* Ends whatever the EP is doing and flushes its work, without a connection event. */
void vb_connection_drop(struct vb_ep *ep);
