/* Service points, and the connection requests that arrive on them. */
#include "dat/connection.h"
#include "dat/ep_state.h"
#include "dat/event_queue.h"
#include "dat/resolution.h"

enum {
	/* How many tries to find a port that is free in both the TCP and the UDP port space. */
	PORT_ATTEMPTS = 64
};

/* A PSP or an RSP. Its qualifier serves both RC and UD requests. */
struct vb_sp {
	struct vb_object object;
	DAT_CONN_QUAL qualifier;
	struct vb_evd *evd;
	struct vb_link *connections, *datagrams;
	DAT_EP_HANDLE ep_handle;
	struct vb_ep *reserved; /* until an RSP's one request takes it */
};

struct vb_cr {
	struct vb_object object;
	struct vb_link *link; /* NULL once the sender has given up */
	bool is_datagram;
	struct vb_peer peer;
	struct rdma_conn_param asked;
	struct vb_private_data data;
	struct vb_ep *reserved;
};

static void unreserve(struct vb_ep **reserved)
{
	if (*reserved)
		(*reserved)->state = DAT_EP_STATE_UNCONNECTED;
	vb_drop(*reserved);
	*reserved = NULL;
}

static void refuse(struct vb_link *link)
{
	rdma_reject(link->id, NULL, 0);
	vb_link_close(link);
}

static void release_cr(struct vb_object *object)
{
	struct vb_cr *cr = (struct vb_cr *)object;

	if (cr->link)
		refuse(cr->link);
	unreserve(&cr->reserved);
}

static void serve_pending(struct vb_link *link, const struct rdma_cm_event *event VB_UNUSED)
{
	((struct vb_cr *)link->owner)->link = NULL;
	vb_link_close(link);
}

static bool can_take(const struct vb_sp *sp, const struct vb_cr *cr)
{
	return sp->object.type == DAT_HANDLE_TYPE_PSP ||
	       (sp->reserved && vb_ep_is_datagram(sp->reserved) == cr->is_datagram);
}

static bool announce(struct vb_sp *sp, struct vb_cr *cr)
{
	DAT_EVENT event = {
		.event_number = cr->is_datagram
					? (DAT_EVENT_NUMBER)DAT_IB_UD_CONNECTION_REQUEST_EVENT
					: DAT_CONNECTION_REQUEST_EVENT,
		.event_data.cr_arrival_event_data = { .sp_handle.psp_handle = sp->object.handle,
						      .local_ia_address_ptr =
							      &sp->object.ia->address.any,
						      .conn_qual = sp->qualifier,
						      .cr_handle = cr->object.handle },
	};

	if (cr->is_datagram)
		vb_extension_of(&event)->type = DAT_IB_UD_CONNECT_REQUEST;
	if (!can_take(sp, cr) || !vb_evd_post(sp->evd, &event))
		return false;
	unreserve(&cr->reserved);
	cr->reserved = sp->reserved;
	sp->reserved = NULL;
	if (cr->reserved)
		cr->reserved->state = DAT_EP_STATE_PASSIVE_CONNECTION_PENDING;
	sp->object.ia->counters[DCNT_IA_SP_CR]++;
	return true;
}

static void serve_listener(struct vb_link *listener, const struct rdma_cm_event *event)
{
	const struct rdma_conn_param *asked = &event->param.conn;
	struct vb_sp *sp = listener->owner;
	struct vb_ia *ia = listener->ia;
	struct vb_cr request = { .is_datagram = listener == sp->datagrams };

	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST ||
	    !(request.link = vb_link_adopt(ia, event->id, serve_pending)))
		return;
	if (!request.is_datagram) {
		request.peer.address = request.link->remote;
		request.asked.responder_resources = asked->responder_resources;
		request.asked.initiator_depth = asked->initiator_depth;
		vb_data_unpack(&request.data, VB_REQUEST_FIELD, asked->private_data,
			       asked->private_data_len);
		ia->counters[DCNT_IA_CM_REQ_RX]++;
	} else if (!vb_resolution_receive(request.link, &event->param.ud, &request.peer,
					  &request.data)) {
		return;
	}

	struct vb_cr *cr = vb_object_create(ia, DAT_HANDLE_TYPE_CR, sizeof(*cr), release_cr);

	if (!cr) {
		refuse(request.link);
		return;
	}
	request.object = cr->object;
	*cr = request;
	cr->link->owner = cr;
	if (!announce(sp, cr))
		vb_object_destroy(&cr->object);
}

static void stop_listening(struct vb_sp *sp)
{
	if (sp->connections)
		vb_link_close(sp->connections);
	if (sp->datagrams)
		vb_link_close(sp->datagrams);
	sp->connections = sp->datagrams = NULL;
}

static void release_sp(struct vb_object *object)
{
	struct vb_sp *sp = (struct vb_sp *)object;

	stop_listening(sp);
	unreserve(&sp->reserved);
	vb_drop(sp->evd);
}

/* Returns an errno value. */
static int listen_on(struct vb_sp *sp, uint16_t port)
{
	struct vb_ia *ia = sp->object.ia;

	stop_listening(sp);
	if (!(sp->connections = vb_link_listen(ia, RDMA_PS_TCP, port, serve_listener, sp)))
		return errno;
	port = ntohs(rdma_get_src_port(sp->connections->id));
	sp->qualifier = port;
	sp->datagrams = vb_link_listen(ia, RDMA_PS_UDP, port, serve_listener, sp);
	return sp->datagrams ? 0 : errno;
}

static DAT_RETURN start_listening(struct vb_sp *sp, const DAT_CONN_QUAL *qualifier)
{
	int err = listen_on(sp, qualifier ? vb_qualifier_port(*qualifier) : 0);

	for (int attempt = 1; !qualifier && err == EADDRINUSE && attempt < PORT_ATTEMPTS; attempt++)
		err = listen_on(sp, 0);
	if (qualifier)
		sp->qualifier = *qualifier;
	if (err == EACCES || err == EADDRNOTAVAIL || (err == EADDRINUSE && !qualifier))
		return VB_ERROR(DAT_CONN_QUAL_UNAVAILABLE, DAT_NO_SUBTYPE);
	return err ? vb_failure(err) : DAT_SUCCESS;
}

/* Makes an RSP if there is an EP. A NULL qualifier takes any. */
static DAT_RETURN create_sp(struct vb_ia *ia, const DAT_CONN_QUAL *qualifier,
			    DAT_EVD_HANDLE evd_handle, struct vb_ep *ep, DAT_HANDLE *handle)
{
	struct vb_evd *evd = vb_evd_for(ia, evd_handle, DAT_EVD_CR_FLAG);

	if (!ia || !evd)
		return ia ? VB_BAD_HANDLE(_EVD_CR) : VB_BAD_HANDLE(_IA);
	if (!handle)
		return VB_BAD_ARGUMENT(5);
	if (ep && (ep->state != DAT_EP_STATE_UNCONNECTED || ep->resolving))
		return vb_ep_wrong_state(ep);

	struct vb_sp *sp = vb_object_create(ia, ep ? DAT_HANDLE_TYPE_RSP : DAT_HANDLE_TYPE_PSP,
					    sizeof(*sp), release_sp);

	if (!sp)
		return VB_NO_MEMORY;
	sp->evd = vb_hold(evd);

	DAT_RETURN result = start_listening(sp, qualifier);

	if (result)
		return vb_object_abandon(&sp->object, result);
	sp->reserved = vb_hold(ep);
	sp->ep_handle = vb_handle_of(ep);
	if (ep)
		ep->state = DAT_EP_STATE_RESERVED;
	ia->counters[ep		 ? DCNT_IA_RSP_CREATE
		     : qualifier ? DCNT_IA_PSP_CREATE
				 : DCNT_IA_PSP_CREATE_ANY]++;
	ia->counters[DCNT_IA_CM_LISTEN]++;
	*handle = sp->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_psp_create(DAT_IA_HANDLE ia, DAT_CONN_QUAL qualifier, DAT_EVD_HANDLE evd,
			     DAT_PSP_FLAGS flags, DAT_PSP_HANDLE *handle)
{
	VB_LOCKED;

	if (flags != DAT_PSP_CONSUMER_FLAG)
		return VB_UNSUPPORTED;
	return create_sp(vb_find(ia, DAT_HANDLE_TYPE_IA), &qualifier, evd, NULL, handle);
}

DAT_RETURN vb_dat_psp_create_any(DAT_IA_HANDLE ia, DAT_CONN_QUAL *qualifier, DAT_EVD_HANDLE evd,
				 DAT_PSP_FLAGS flags, DAT_PSP_HANDLE *handle)
{
	VB_LOCKED;

	if (flags != DAT_PSP_CONSUMER_FLAG)
		return VB_UNSUPPORTED;
	if (!qualifier)
		return VB_BAD_ARGUMENT(2);

	DAT_RETURN result = create_sp(vb_find(ia, DAT_HANDLE_TYPE_IA), NULL, evd, NULL, handle);

	if (!result)
		*qualifier = ((struct vb_sp *)vb_object_of(*handle))->qualifier;
	return result;
}

DAT_RETURN vb_dat_rsp_create(DAT_IA_HANDLE ia_handle, DAT_CONN_QUAL qualifier,
			     DAT_EP_HANDLE ep_handle, DAT_EVD_HANDLE evd, DAT_RSP_HANDLE *handle)
{
	VB_LOCKED;
	struct vb_ia *ia = vb_find(ia_handle, DAT_HANDLE_TYPE_IA);
	struct vb_ep *ep = vb_find_in(ia, ep_handle, DAT_HANDLE_TYPE_EP);

	return ia && !ep ? VB_BAD_HANDLE(_EP) : create_sp(ia, &qualifier, evd, ep, handle);
}

DAT_RETURN vb_dat_psp_query(DAT_PSP_HANDLE handle, DAT_PSP_PARAM_MASK mask VB_UNUSED,
			    DAT_PSP_PARAM *param)
{
	VB_LOCKED;
	const struct vb_sp *sp = vb_find(handle, DAT_HANDLE_TYPE_PSP);

	if (!sp)
		return VB_BAD_HANDLE(_PSP);
	if (!param)
		return VB_BAD_ARGUMENT(3);
	*param = (DAT_PSP_PARAM){ vb_ia_public_handle(sp->object.ia), sp->qualifier,
				  vb_handle_of(sp->evd), DAT_PSP_CONSUMER_FLAG };
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_rsp_query(DAT_RSP_HANDLE handle, DAT_RSP_PARAM_MASK mask VB_UNUSED,
			    DAT_RSP_PARAM *param)
{
	VB_LOCKED;
	const struct vb_sp *sp = vb_find(handle, DAT_HANDLE_TYPE_RSP);

	if (!sp)
		return VB_BAD_HANDLE(_RSP);
	if (!param)
		return VB_BAD_ARGUMENT(3);
	*param = (DAT_RSP_PARAM){ vb_ia_public_handle(sp->object.ia), sp->qualifier,
				  vb_handle_of(sp->evd), sp->ep_handle };
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_psp_free(DAT_PSP_HANDLE handle)
{
	return vb_free_call(handle, DAT_HANDLE_TYPE_PSP, VB_BAD_HANDLE(_PSP), DAT_SUCCESS);
}

DAT_RETURN vb_dat_rsp_free(DAT_RSP_HANDLE handle)
{
	return vb_free_call(handle, DAT_HANDLE_TYPE_RSP, VB_BAD_HANDLE(_RSP), DAT_SUCCESS);
}

DAT_RETURN vb_dat_cr_query(DAT_CR_HANDLE handle, DAT_CR_PARAM_MASK mask VB_UNUSED,
			   DAT_CR_PARAM *param)
{
	VB_LOCKED;
	struct vb_cr *cr = vb_find(handle, DAT_HANDLE_TYPE_CR);

	if (!cr)
		return VB_BAD_HANDLE(_CR);
	if (!param)
		return VB_BAD_ARGUMENT(3);
	*param = (DAT_CR_PARAM){ .remote_ia_address_ptr = &cr->peer.address.any,
				 .remote_port_qual = vb_address_port(&cr->peer.address),
				 .private_data_size = cr->data.size,
				 .private_data = cr->data.size ? cr->data.bytes : NULL,
				 .local_ep_handle = vb_handle_of(cr->reserved) };
	return DAT_SUCCESS;
}

static bool pack_reply(const struct vb_cr *cr, struct vb_private_data *reply, const void *data,
		       DAT_COUNT size)
{
	return vb_data_pack(reply, cr->is_datagram ? VB_DATAGRAM_FIELD : VB_REPLY_FIELD, data,
			    size);
}

static DAT_RETURN check_acceptor(const struct vb_cr *cr, const struct vb_ep *ep)
{
	if (!ep || vb_ep_is_datagram(ep) != cr->is_datagram || (cr->reserved && ep != cr->reserved))
		return VB_BAD_HANDLE(_EP);
	if (!ep->parts.connect_evd)
		return VB_BAD_STATE(EP_EVD_CONNECT);
	if (cr->reserved || ep->state == DAT_EP_STATE_UNCONNECTED ||
	    (cr->is_datagram && ep->state == DAT_EP_STATE_CONNECTED))
		return DAT_SUCCESS;
	return vb_ep_wrong_state(ep);
}

/* Returns false if the request has to be rejected after all. */
static bool accept_datagram(struct vb_cr *cr, struct vb_ep *ep, const struct vb_private_data *reply)
{
	if (!cr->link ||
	    !vb_peer_establish(ep, DAT_IB_UD_PASSIVE_REMOTE_AH, &cr->peer, &cr->data)) {
		vb_peer_fail(ep, &cr->peer.address, NULL);
		return false;
	}
	vb_resolution_answer(cr->link, ep, reply);
	return true;
}

DAT_RETURN vb_dat_cr_accept(DAT_CR_HANDLE handle, DAT_EP_HANDLE ep_handle, DAT_COUNT size,
			    DAT_PVOID data)
{
	VB_LOCKED;
	struct vb_cr *cr = vb_find(handle, DAT_HANDLE_TYPE_CR);
	struct vb_private_data reply;

	if (!cr)
		return VB_BAD_HANDLE(_CR);

	struct vb_ep *ep =
		ep_handle ? vb_find_in(cr->object.ia, ep_handle, DAT_HANDLE_TYPE_EP) : cr->reserved;
	DAT_RETURN result = check_acceptor(cr, ep);

	if (result)
		return result;
	if (!pack_reply(cr, &reply, data, size))
		return VB_BAD_ARGUMENT(3);
	unreserve(&cr->reserved);
	if (!cr->is_datagram)
		vb_connection_accept(ep, cr->link, &cr->asked, &reply);
	if (!cr->is_datagram || accept_datagram(cr, ep, &reply))
		cr->link = NULL;
	cr->object.ia->counters[DCNT_IA_SP_CR_ACCEPTED]++;
	vb_object_destroy(&cr->object);
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_cr_reject(DAT_CR_HANDLE handle, DAT_COUNT size, DAT_PVOID data)
{
	VB_LOCKED;
	struct vb_cr *cr = vb_find(handle, DAT_HANDLE_TYPE_CR);
	struct vb_private_data reply;

	if (!cr)
		return VB_BAD_HANDLE(_CR);
	if (!pack_reply(cr, &reply, data, size))
		return VB_BAD_ARGUMENT(2);
	if (cr->link && cr->is_datagram) {
		vb_resolution_answer(cr->link, NULL, &reply);
	} else if (cr->link) {
		rdma_reject(cr->link->id, reply.bytes, reply.size);
		vb_link_close(cr->link);
	}
	cr->link = NULL;
	cr->object.ia->counters[DCNT_IA_SP_CR_REJECTED]++;
	vb_object_destroy(&cr->object);
	return DAT_SUCCESS;
}

static struct vb_sp *sp_with(struct vb_list *points, DAT_CONN_QUAL qualifier)
{
	vb_list_for_each(node, points) {
		struct vb_sp *sp = vb_container_of(node, struct vb_sp, object.node);

		if (sp->qualifier == qualifier)
			return sp;
	}
	return NULL;
}

DAT_RETURN vb_dat_cr_handoff(DAT_CR_HANDLE handle, DAT_CONN_QUAL qualifier)
{
	VB_LOCKED;
	struct vb_cr *cr = vb_find(handle, DAT_HANDLE_TYPE_CR);

	if (!cr)
		return VB_BAD_HANDLE(_CR);

	struct vb_list *objects = cr->object.ia->objects;
	struct vb_sp *sp = sp_with(&objects[DAT_HANDLE_TYPE_PSP], qualifier);

	if (!sp)
		sp = sp_with(&objects[DAT_HANDLE_TYPE_RSP], qualifier);
	return sp && announce(sp, cr) ? DAT_SUCCESS : VB_BAD_ARGUMENT(2);
}
