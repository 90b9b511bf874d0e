/* An EP's state, and the ways in which its connection ends. */
#pragma once

#include "dat/ep.h"

/* The error for a call that the EP's state does not allow. */
DAT_RETURN vb_ep_wrong_state(const struct vb_ep *ep);

/* For the changes of state that take no attributes. Returns an errno value. */
int vb_ep_set_qp_state(struct vb_ep *ep, enum ibv_qp_state state);

/* Posts a connection event for the EP. */
void vb_connection_report(struct vb_ep *ep, DAT_EVENT_NUMBER number);

/* Ends whatever the EP is doing and flushes its work, without a connection event. */
void vb_connection_drop(struct vb_ep *ep);

/* Drops the connection, and posts the event `why`. */
void vb_connection_end(struct vb_ep *ep, DAT_EVENT_NUMBER why);

/* Asks the peer to disconnect. The event is posted when the peer answers. */
void vb_connection_disconnect(struct vb_ep *ep);

/* Call this when the EP's QP has failed. */
void vb_connection_break(struct vb_ep *ep);

/* Call this when the send queue has emptied for a graceful disconnect. */
void vb_connection_flushed(struct vb_ep *ep);
