/*
 * The changes of state that end an EP's connection. This file and completion.c call each other,
 * because they are one state machine: a completion can end a connection, and the event that says so
 * must follow the completions that came before it.
 */
#include "dat/ep_state.h"

#include "dat/completion.h"
#include "dat/event_queue.h"

DAT_RETURN vb_ep_wrong_state(const struct vb_ep *ep)
{
	static const DAT_RETURN by_state[] = {
		[DAT_EP_STATE_UNCONNECTED] = VB_BAD_STATE(EP_UNCONNECTED),
		[DAT_EP_STATE_RESERVED] = VB_BAD_STATE(EP_RESERVED),
		[DAT_EP_STATE_PASSIVE_CONNECTION_PENDING] = VB_BAD_STATE(EP_PASSCONNPENDING),
		[DAT_EP_STATE_ACTIVE_CONNECTION_PENDING] = VB_BAD_STATE(EP_ACTCONNPENDING),
		[DAT_EP_STATE_CONNECTED] = VB_BAD_STATE(EP_CONNECTED),
		[DAT_EP_STATE_DISCONNECT_PENDING] = VB_BAD_STATE(EP_DISCPENDING),
		[DAT_EP_STATE_DISCONNECTED] = VB_BAD_STATE(EP_DISCONNECTED),
		[DAT_EP_STATE_COMPLETION_PENDING] = VB_BAD_STATE(EP_COMPLPENDING),
	};

	return by_state[ep->state];
}

int vb_ep_set_qp_state(struct vb_ep *ep, enum ibv_qp_state state)
{
	return ibv_modify_qp(ep->qp, &(struct ibv_qp_attr){ .qp_state = state }, IBV_QP_STATE);
}

void vb_connection_report(struct vb_ep *ep, DAT_EVENT_NUMBER number)
{
	bool has_data = ep->peers_data.size && (number == DAT_CONNECTION_EVENT_ESTABLISHED ||
						number == DAT_CONNECTION_EVENT_PEER_REJECTED);
	DAT_EVENT event = { .event_number = number,
			    .event_data.connect_event_data = {
				    ep->object.handle, has_data ? ep->peers_data.size : 0,
				    has_data ? ep->peers_data.bytes : NULL } };

	/* If this EVD also takes completions, those that came earlier must be queued first. */
	vb_evd_drain(ep->parts.connect_evd);
	vb_evd_post(ep->parts.connect_evd, &event);
}

static void stop_flushing(struct vb_ep *ep)
{
	if (ep->flushing)
		vb_evd_unwatch(ep->parts.request_evd);
	ep->flushing = false;
}

void vb_connection_drop(struct vb_ep *ep)
{
	stop_flushing(ep);
	ep->state = DAT_EP_STATE_DISCONNECTED;
	vb_ep_set_qp_state(ep, IBV_QPS_ERR);
	if (ep->link) {
		rdma_disconnect(ep->link->id);
		vb_link_close(ep->link);
	}
	if (ep->resolving)
		vb_links_close(ep->object.ia, ep);
	ep->link = NULL;
	ep->resolving = 0;
}

void vb_connection_end(struct vb_ep *ep, DAT_EVENT_NUMBER why)
{
	vb_connection_drop(ep);
	vb_connection_report(ep, why);
}

void vb_connection_break(struct vb_ep *ep)
{
	if (ep->state == DAT_EP_STATE_DISCONNECTED)
		return;
	/*
	 * A bad datagram stops only the send queue. Restart it, as the EP has other peers to serve.
	 */
	if (vb_ep_is_datagram(ep) && !vb_ep_set_qp_state(ep, IBV_QPS_RTS))
		return;
	vb_connection_end(ep, ep->state == DAT_EP_STATE_DISCONNECT_PENDING
				      ? DAT_CONNECTION_EVENT_DISCONNECTED
				      : DAT_CONNECTION_EVENT_BROKEN);
}

void vb_connection_disconnect(struct vb_ep *ep)
{
	stop_flushing(ep);
	ep->state = DAT_EP_STATE_DISCONNECT_PENDING;
	ep->object.ia->counters[DCNT_IA_CM_DREQ_TX]++;
	vb_ep_set_qp_state(ep, IBV_QPS_ERR);
	if (rdma_disconnect(ep->link->id))
		vb_connection_end(ep, DAT_CONNECTION_EVENT_DISCONNECTED);
}

void vb_connection_flushed(struct vb_ep *ep)
{
	if (ep->flushing)
		vb_connection_disconnect(ep);
}
