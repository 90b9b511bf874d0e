/* Listens on an id, and makes a new id for each connection request. */
#include "cm/listener.h"

#include "base/portability.h"
#include "cm/address.h"
#include "cm/channel.h"
#include "cm/device.h"
#include "cm/exchange.h"
#include "cm/protocol.h"
#include "cm/refusal.h"
#include "object/qp.h"

enum {
	LONGEST_BACKLOG = 1 << 14
};

static struct vb_list listeners = VB_LIST_INIT(listeners);

static int start(struct vb_id *id, int backlog)
{
	int err = id->state == VB_ID_IDLE ? vb_id_bind_wildcard(id) : 0;

	if (id->state == VB_ID_LISTENING)
		err = verbena_unportable(EINVAL, "the id is listening already");
	if (!err)
		err = id->state == VB_ID_BOUND	     ? verbena_cm.port_listen(id->port)
		      : id->state == VB_ID_LISTENING ? 0
						     : vb_id_refuse_state(id);
	if (err)
		return err == EADDRINUSE
			       ? vb_cm_refuse(err, "another id shares port %u", id->own.port)
			       : err;
	if (id->state != VB_ID_LISTENING)
		vb_list_append(&listeners, &id->listening_node);
	id->state = VB_ID_LISTENING;
	id->backlog =
		backlog > 0 && backlog < LONGEST_BACKLOG ? (unsigned)backlog : LONGEST_BACKLOG;
	return 0;
}

VB_EXPORT int rdma_listen(struct rdma_cm_id *id, int backlog)
{
	if (verbena_cm.fault(VB_CALL_rdma_listen))
		return -1;
	vb_cm_lock();
	return vb_cm_unlock_with(start(vb_id(id), backlog));
}

void vb_listener_stop(struct vb_id *id)
{
	if (vb_list_linked(&id->listening_node))
		vb_list_remove(&id->listening_node);
}

void vb_listener_forget_all(void)
{
	while (vb_list_take(&listeners))
		;
}

static struct vb_id *find_listener(const struct vb_port_name *name)
{
	vb_list_for_each(node, &listeners) {
		struct vb_id *id = vb_container_of(node, struct vb_id, listening_node);

		if (id->own.space == name->space && id->own.port == name->port &&
		    vb_port_covers(&id->own, name->address))
			return id;
	}
	return NULL;
}

static void refuse(const struct vb_cm_peer *sender, const struct vb_mad *request,
		   enum vb_reject_reason reason)
{
	struct vb_cm_peer peer = *sender;
	struct vb_mad reply;

	if (vb_mad_get(request, VB_MAD_KIND) == VB_MAD_REQ) {
		vb_protocol_reject_stray(sender, request, reason);
		return;
	}
	vb_mad_begin(&reply, VB_MAD_SIDR_REP, vb_mad_get(request, VB_MAD_TRANSACTION),
		     (uint32_t)vb_mad_get(request, VB_CM_SENDER_ID), 0);
	vb_mad_set(&reply, VB_SIDR_REP_STATUS, VB_SIDR_NO_LISTENER);
	vb_mad_set(&reply, VB_SIDR_REP_SERVICE_ID, vb_mad_get(request, VB_CM_SERVICE_ID));
	verbena_cm.send(&peer, &reply);
}

/* The QP type at our end, or 0 for a transport that we do not have. */
static enum ibv_qp_type requested_type(const struct vb_mad *request)
{
	static const enum ibv_qp_type types[] = { IBV_QPT_RC, IBV_QPT_UC, 0, 0 };

	if (vb_mad_get(request, VB_MAD_KIND) == VB_MAD_SIDR_REQ)
		return IBV_QPT_UD;
	return types[vb_mad_get(request, VB_REQ_TRANSPORT)];
}

static void read_terms(struct vb_id *id, const struct vb_mad *request,
		       struct rdma_conn_param *param)
{
	id->terms = (struct vb_terms){
		.peer_qpn = (uint32_t)vb_mad_get(request, VB_REQ_QPN),
		.peer_guid = vb_mad_get(request, VB_REQ_GUID),
		.send_psn = (uint32_t)vb_mad_get(request, VB_REQ_PSN),
		.receive_psn = (uint32_t)verbena_cm.random() & VB_PSN_MASK,
		.responder_resources = (uint8_t)vb_mad_get(request, VB_REQ_INITIATOR_DEPTH),
		.initiator_depth = (uint8_t)vb_mad_get(request, VB_REQ_RESPONDER_RESOURCES),
		.retries = (uint8_t)vb_mad_get(request, VB_REQ_RETRIES),
		.rnr_retries = (uint8_t)vb_mad_get(request, VB_REQ_RNR_RETRIES),
		.ack_timeout = (uint8_t)vb_mad_get(request, VB_REQ_ACK_TIMEOUT),
	};
	id->path.mtu = (uint8_t)vb_mad_get(request, VB_REQ_MTU);
	id->path.traffic_class = (uint8_t)vb_mad_get(request, VB_REQ_TRAFFIC_CLASS);
	id->path.flow_label = htobe32((uint32_t)vb_mad_get(request, VB_REQ_FLOW_LABEL));
	vb_protocol_describe_terms(id, param);
	param->retry_count = id->terms.retries;
	param->flow_control = (uint8_t)vb_mad_get(request, VB_REQ_FLOW_CONTROL);
	param->srq = (uint8_t)vb_mad_get(request, VB_REQ_SRQ);
}

/* The reason to reject a request for which `id` has been made, or 0. */
static enum vb_reject_reason objection(const struct vb_id *id, const struct vb_id *listener,
				       const struct vb_mad *request)
{
	uint64_t mtu = vb_mad_get(request, VB_REQ_MTU);

	if (!id->public.qp_type ||
	    (listener->public.ps != RDMA_PS_IB && id->public.qp_type != listener->public.qp_type))
		return VB_REJECT_INVALID_TRANSPORT;
	return !vb_id_is_datagram(id) && (mtu < IBV_MTU_256 || mtu > id->path.mtu)
		       ? VB_REJECT_INVALID_MTU
		       : 0;
}

/* Without memory the request is dropped, and its sender repeats it. */
static void announce(struct vb_id *id, struct vb_id *listener, const struct vb_mad *request)
{
	enum vb_reject_reason reason = objection(id, listener, request);

	id->terms.peer_qpn = (uint32_t)vb_mad_get(request, VB_REQ_QPN);
	id->terms.peer_guid = vb_mad_get(request, VB_REQ_GUID);
	if (!reason && !vb_id_is_datagram(id) && vb_protocol_finds_stale(id))
		reason = VB_REJECT_STALE_CONNECTION;

	struct vb_cm_event *event =
		reason ? NULL : vb_channel_post(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);

	if (!event) {
		if (reason)
			refuse(&id->peer, request, reason);
		vb_id_destroy(id);
		return;
	}
	event->public.id = &id->public;
	event->public.listen_id = &listener->public;
	vb_event_take_private_data(event, request,
				   vb_mad_ip_header(request) + sizeof(struct vb_ip_header));
	if (!vb_id_is_datagram(id))
		read_terms(id, request, &event->public.param.conn);
	vb_exchange_register(id);
	vb_exchange_enter(id, VB_ID_REQ_RECEIVED);
}

void vb_listener_receive(const struct vb_cm_peer *sender, const struct vb_mad *request)
{
	struct vb_port_name source, destination;
	struct vb_id *listener = vb_mad_read_ends(request, &source, &destination)
					 ? find_listener(&destination)
					 : NULL;

	/*
	 * A request of ours that found no listener on another host comes back here, and must be
	 * rejected.
	 */
	if (!listener || !verbena_cm.host_has_address(destination.address) ||
	    sender->is_on_other_link) {
		refuse(sender, request, VB_REJECT_NO_LISTENER);
		return;
	}

	/* As in Linux, a request beyond the backlog gets no answer until it is repeated. */
	struct vb_id *id = listener->queued < listener->backlog
				   ? vb_id_create(listener->public.channel,
						  listener->public.context, listener->public.ps)
				   : NULL;

	if (!id)
		return;
	id->public.qp_type = requested_type(request);
	id->passive = true;
	id->peer = *sender;
	id->peer_id = (uint32_t)vb_mad_get(request, VB_CM_SENDER_ID);
	id->transaction = vb_mad_get(request, VB_MAD_TRANSACTION);
	id->traffic_class = listener->traffic_class;
	id->chosen_ack_timeout = listener->chosen_ack_timeout;
	id->own = destination;
	id->remote = source;
	vb_gid_to_sockaddr(destination.address, destination.port,
			   &id->public.route.addr.src_storage);
	vb_gid_to_sockaddr(source.address, source.port, &id->public.route.addr.dst_storage);
	vb_id_use_device(id);
	vb_id_build_path(id);
	announce(id, listener, request);
}
