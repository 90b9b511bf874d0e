/* Connecting an RC endpoint over rdma_cm, and the dat_ep_* calls that connect and disconnect. */
#include "dat/connection.h"

#include "base/clock.h"
#include "dat/completion.h"
#include "dat/ep_state.h"
#include "dat/post.h"
#include "dat/resolution.h"

enum {
	MOST_RETRIES = 7,
	RNR_DELAY = 12, /* 0.64 ms; rdma_cm would choose 655 ms */
	REJECTED_BY_CONSUMER = 28,
};

/* The QP was made before the id, so rdma_cm does not manage it and only supplies its attributes. */
static bool connect_qp(struct vb_ep *ep, const struct rdma_conn_param *terms)
{
	for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
		struct ibv_qp_attr attr = { .qp_state = state };
		int mask;

		if (rdma_init_qp_attr(ep->link->id, &attr, &mask))
			return false;
		attr.max_dest_rd_atomic = terms->responder_resources;
		attr.max_rd_atomic = terms->initiator_depth;
		attr.min_rnr_timer = RNR_DELAY;
		if (ibv_modify_qp(ep->qp, &attr, mask))
			return false;
	}
	return true;
}

/* `asked` is what the peer has asked of this end, or NULL if it has yet to speak. */
static struct rdma_conn_param terms_of(const struct vb_ep *ep, const struct rdma_conn_param *asked)
{
	return (struct rdma_conn_param){
		.private_data = ep->link->outgoing.bytes,
		.private_data_len = ep->link->outgoing.size,
		.responder_resources = VB_MIN(ep->attr.max_rdma_read_in,
					      asked ? asked->responder_resources : UINT8_MAX),
		.initiator_depth = VB_MIN(ep->attr.max_rdma_read_out,
					  asked ? asked->initiator_depth : UINT8_MAX),
		.flow_control = 1,
		.retry_count = MOST_RETRIES,
		.rnr_retry_count = MOST_RETRIES,
		.srq = ep->parts.srq != NULL,
		.qp_num = ep->qp->qp_num,
	};
}

static void establish(struct vb_ep *ep, DAT_IA_COUNTERS counter)
{
	vb_link_set_deadline(ep->link, VB_NEVER);
	ep->state = DAT_EP_STATE_CONNECTED;
	ep->local_port = ntohs(rdma_get_src_port(ep->link->id));
	ep->object.ia->counters[counter]++;
	vb_connection_report(ep, DAT_CONNECTION_EVENT_ESTABLISHED);
}

static void send_request(struct vb_ep *ep)
{
	struct rdma_conn_param terms = terms_of(ep, NULL);

	if (rdma_connect(ep->link->id, &terms))
		vb_connection_end(ep, DAT_CONNECTION_EVENT_UNREACHABLE);
	else
		ep->object.ia->counters[DCNT_IA_CM_REQ_TX]++;
}

static bool take_data(struct vb_ep *ep, const struct rdma_conn_param *param)
{
	return vb_data_unpack(&ep->peers_data, VB_REPLY_FIELD, param->private_data,
			      param->private_data_len);
}

static void take_reply(struct vb_ep *ep, const struct rdma_conn_param *reply)
{
	const struct rdma_conn_param terms = terms_of(ep, reply);

	take_data(ep, reply);
	if (connect_qp(ep, &terms) && !rdma_establish(ep->link->id))
		establish(ep, DCNT_IA_CM_ACTIVE_EST);
	else
		vb_connection_end(ep, DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
}

static void take_rejection(struct vb_ep *ep, const struct rdma_cm_event *event)
{
	/*
	 * rdma_cm gives the same reason when the peer's id is destroyed. Only a consumer's
	 * rejection has our trailer.
	 */
	bool by_peer = event->status == REJECTED_BY_CONSUMER && take_data(ep, &event->param.conn);

	ep->object.ia->counters[by_peer ? DCNT_IA_CM_USER_REJ_RX : DCNT_IA_CM_ERR_REJ_RX]++;
	vb_connection_end(ep, by_peer ? DAT_CONNECTION_EVENT_PEER_REJECTED
				      : DAT_CONNECTION_EVENT_NON_PEER_REJECTED);
}

static void serve_active(struct vb_ep *ep, const struct rdma_cm_event *event)
{
	if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED) {
		send_request(ep);
	} else if (event->event == RDMA_CM_EVENT_CONNECT_RESPONSE) {
		take_reply(ep, &event->param.conn);
	} else if (event->event == RDMA_CM_EVENT_REJECTED) {
		take_rejection(ep, event);
	} else if (event->event == RDMA_CM_EVENT_UNREACHABLE && event->status == -ETIMEDOUT) {
		ep->object.ia->counters[DCNT_IA_CM_ERR_TIMEOUT]++;
		vb_connection_end(ep, DAT_CONNECTION_EVENT_TIMED_OUT);
	} else {
		vb_connection_end(ep, DAT_CONNECTION_EVENT_UNREACHABLE);
	}
}

static void serve(struct vb_link *link, const struct rdma_cm_event *event)
{
	struct vb_ep *ep = link->owner;
	bool accepting = ep->state == DAT_EP_STATE_COMPLETION_PENDING;

	if (ep->state == DAT_EP_STATE_ACTIVE_CONNECTION_PENDING) {
		serve_active(ep, event);
	} else if (event->event == RDMA_CM_EVENT_ESTABLISHED) {
		if (accepting)
			establish(ep, DCNT_IA_CM_PASSIVE_EST);
	} else if (event->event == RDMA_CM_EVENT_DISCONNECTED) {
		/*
		 * A peer disconnects only once it is connected, so its confirmation must have been
		 * lost.
		 */
		if (accepting)
			establish(ep, DCNT_IA_CM_PASSIVE_EST);
		if (ep->link)
			vb_connection_end(ep, DAT_CONNECTION_EVENT_DISCONNECTED);
	} else {
		vb_connection_end(ep, accepting ? DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR
						: DAT_CONNECTION_EVENT_BROKEN);
	}
}

void vb_connection_accept(struct vb_ep *ep, struct vb_link *link,
			  const struct rdma_conn_param *asked, const struct vb_private_data *reply)
{
	if (!link) {
		vb_connection_end(ep, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
		return;
	}
	link->owner = ep;
	link->handler = serve;
	link->outgoing = *reply;
	ep->link = link;
	ep->remote = link->remote;
	ep->remote_qualifier = vb_address_port(&link->remote);
	ep->peers_data.size = 0;
	ep->state = DAT_EP_STATE_COMPLETION_PENDING;

	struct rdma_conn_param terms = terms_of(ep, asked);

	if (!connect_qp(ep, &terms) || rdma_accept(link->id, &terms))
		vb_connection_end(ep, DAT_CONNECTION_EVENT_ACCEPT_COMPLETION_ERROR);
}

static DAT_RETURN start_connecting(struct vb_ep *ep, const union vb_address *remote,
				   DAT_CONN_QUAL qualifier, DAT_TIMEOUT timeout,
				   const struct vb_private_data *request)
{
	if (ep->state != DAT_EP_STATE_UNCONNECTED)
		return vb_ep_wrong_state(ep);
	if (!(ep->link = vb_link_resolve(ep->object.ia, RDMA_PS_TCP, remote, serve, ep)))
		return vb_failure(errno);
	vb_link_set_deadline(ep->link, vb_deadline(timeout));
	ep->link->outgoing = *request;
	ep->remote = *remote;
	ep->remote_qualifier = qualifier;
	ep->state = DAT_EP_STATE_ACTIVE_CONNECTION_PENDING;
	return DAT_SUCCESS;
}

static DAT_RETURN connect_ep(struct vb_ep *ep, const struct sockaddr *address,
			     DAT_CONN_QUAL qualifier, DAT_TIMEOUT timeout, DAT_COUNT size,
			     const void *data)
{
	bool datagram = vb_ep_is_datagram(ep);
	struct vb_private_data request;
	union vb_address remote;

	if (!vb_address_copy(&remote, address))
		return VB_ERROR(DAT_INVALID_ADDRESS, DAT_INVALID_ADDRESS_UNSUPPORTED);
	if (!timeout)
		return VB_BAD_ARGUMENT(4);
	if (!vb_data_pack(&request, datagram ? VB_DATAGRAM_FIELD : VB_REQUEST_FIELD, data, size))
		return VB_BAD_ARGUMENT(5);
	if (!ep->parts.connect_evd)
		return VB_BAD_STATE(EP_EVD_CONNECT);
	vb_address_set_port(&remote, vb_qualifier_port(qualifier));

	DAT_RETURN result = datagram ? vb_resolution_start(ep, &remote, timeout, &request)
				     : start_connecting(ep, &remote, qualifier, timeout, &request);

	ep->counters[DCNT_EP_CONNECT] += !result;
	return result;
}

DAT_RETURN vb_dat_ep_connect(DAT_EP_HANDLE handle, DAT_IA_ADDRESS_PTR address,
			     DAT_CONN_QUAL qualifier, DAT_TIMEOUT timeout, DAT_COUNT size,
			     DAT_PVOID data, DAT_QOS qos VB_UNUSED, DAT_CONNECT_FLAGS flags)
{
	VB_LOCKED;
	struct vb_ep *ep = vb_find(handle, DAT_HANDLE_TYPE_EP);

	if (!ep)
		return VB_BAD_HANDLE(_EP);
	if (flags & DAT_CONNECT_MULTIPATH_REQUIRED_FLAG)
		return VB_UNSUPPORTED;
	return connect_ep(ep, address, qualifier, timeout, size, data);
}

DAT_RETURN vb_dat_ep_dup_connect(DAT_EP_HANDLE handle, DAT_EP_HANDLE model_handle,
				 DAT_TIMEOUT timeout, DAT_COUNT size, DAT_PVOID data,
				 DAT_QOS qos VB_UNUSED)
{
	VB_LOCKED;
	struct vb_ep *ep = vb_find(handle, DAT_HANDLE_TYPE_EP);
	const struct vb_ep *model = vb_find(model_handle, DAT_HANDLE_TYPE_EP);

	if (!ep || !model || vb_ep_is_datagram(model))
		return VB_BAD_HANDLE(_EP);
	if (model->state != DAT_EP_STATE_CONNECTED)
		return vb_ep_wrong_state(model);
	return connect_ep(ep, &model->remote.any, model->remote_qualifier, timeout, size, data);
}

static void disconnect(struct vb_ep *ep, bool graceful)
{
	bool connected = ep->link && (ep->state == DAT_EP_STATE_CONNECTED || ep->flushing);

	if (graceful && ep->state == DAT_EP_STATE_DISCONNECT_PENDING)
		return;
	if (!connected) {
		vb_connection_end(ep, DAT_CONNECTION_EVENT_DISCONNECTED);
	} else if (graceful && ep->requests.posted != ep->requests.completed && vb_post_flush(ep)) {
		ep->state = DAT_EP_STATE_DISCONNECT_PENDING;
		ep->flushing = true;
		vb_evd_watch(ep->parts.request_evd);
	} else {
		vb_connection_disconnect(ep);
	}
}

DAT_RETURN vb_dat_ep_disconnect(DAT_EP_HANDLE handle, DAT_CLOSE_FLAGS flags)
{
	VB_LOCKED;
	struct vb_ep *ep = vb_find(handle, DAT_HANDLE_TYPE_EP);

	if (!ep)
		return VB_BAD_HANDLE(_EP);
	if (flags != DAT_CLOSE_ABRUPT_FLAG && flags != DAT_CLOSE_GRACEFUL_FLAG)
		return VB_BAD_ARGUMENT(2);
	if (ep->object.users || (ep->state == DAT_EP_STATE_UNCONNECTED && !ep->resolving))
		return vb_ep_wrong_state(ep);
	ep->counters[DCNT_EP_DISCONNECT]++;
	if (ep->state != DAT_EP_STATE_DISCONNECTED)
		disconnect(ep, flags == DAT_CLOSE_GRACEFUL_FLAG);
	return DAT_SUCCESS;
}
