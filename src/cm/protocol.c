/* The connection manager's state machine, driven by messages, timeouts and dead peers. */
#include "cm/protocol.h"

#include "base/clock.h"
#include "cm/address.h"
#include "cm/channel.h"
#include "cm/device.h"
#include "cm/exchange.h"
#include "cm/listener.h"

/*
 * How much longer a peer is asked to wait for a program that has yet to answer: about 69 seconds.
 */
enum {
	SERVICE_TIMEOUT = 24
};

enum {
	MOST_STALE_REPEATS = 8
};

void vb_protocol_describe_terms(const struct vb_id *id, struct rdma_conn_param *param)
{
	param->responder_resources = id->terms.responder_resources;
	param->initiator_depth = id->terms.initiator_depth;
	param->rnr_retry_count = id->terms.rnr_retries;
	param->qp_num = id->terms.peer_qpn;
}

struct vb_mad *vb_protocol_begin_reject(struct vb_id *id, enum vb_reject_reason reason)
{
	struct vb_mad *mad = vb_exchange_begin(id, VB_MAD_REJ);

	vb_mad_set(mad, VB_REJ_ANSWERS,
		   id->state == VB_ID_REQ_RECEIVED   ? VB_ANSWERS_REQ
		   : id->state == VB_ID_REP_RECEIVED ? VB_ANSWERS_REP
						     : VB_ANSWERS_OTHER);
	vb_mad_set(mad, VB_REJ_REASON, reason);
	/* We never learnt the peer's id, so Linux finds the connection by our GUID. */
	if (reason == VB_REJECT_TIMEOUT) {
		vb_mad_set(mad, VB_REJ_INFO_LENGTH, sizeof(uint64_t));
		vb_mad_set(mad, VB_REJ_GUID, be64toh(vb_id_device_attr(id)->node_guid));
	}
	return mad;
}

static void begin_reply(struct vb_mad *reply, enum vb_mad_kind kind, const struct vb_mad *to)
{
	vb_mad_begin(reply, kind, vb_mad_get(to, VB_MAD_TRANSACTION),
		     (uint32_t)vb_mad_get(to, VB_CM_RECEIVER_ID),
		     (uint32_t)vb_mad_get(to, VB_CM_SENDER_ID));
}

static void send_reply(const struct vb_cm_peer *sender, const struct vb_mad *reply)
{
	struct vb_cm_peer peer = *sender;

	verbena_cm.send(&peer, reply);
}

void vb_protocol_reject_stray(const struct vb_cm_peer *sender, const struct vb_mad *mad,
			      enum vb_reject_reason reason)
{
	struct vb_mad reply;

	begin_reply(&reply, VB_MAD_REJ, mad);
	vb_mad_set(&reply, VB_REJ_ANSWERS,
		   vb_mad_get(mad, VB_MAD_KIND) == VB_MAD_REQ ? VB_ANSWERS_REQ : VB_ANSWERS_REP);
	vb_mad_set(&reply, VB_REJ_REASON, reason);
	send_reply(sender, &reply);
}

void vb_protocol_explain(const struct vb_id *id, enum vb_cm_failure_kind kind, const char *event,
			 int status)
{
	verbena_cm_explain(&(struct vb_cm_failure){ kind, status, event, &id->remote, &id->peer });
}

void vb_protocol_explain_silence(const struct vb_id *id, const char *event, int status)
{
	vb_protocol_explain(id,
			    id->passive	   ? VB_CM_NO_CONFIRMATION
			    : id->extended ? VB_CM_NO_DECISION
					   : VB_CM_NO_ANSWER,
			    event, status);
}

static struct vb_cm_event *report(struct vb_id *id, enum vb_id_state state,
				  enum rdma_cm_event_type type, int status)
{
	struct vb_cm_event *event = vb_channel_post(id, type, status);

	vb_exchange_enter(id, state);
	return event;
}

void vb_protocol_establish(struct vb_id *id)
{
	report(id, VB_ID_ESTABLISHED, RDMA_CM_EVENT_ESTABLISHED, 0);
}

void vb_protocol_disconnect(struct vb_id *id)
{
	vb_mad_set(vb_exchange_begin(id, VB_MAD_DREQ), VB_DREQ_QPN, id->terms.peer_qpn);
	vb_exchange_ask(id, VB_ID_DREQ_SENT);
}

bool vb_protocol_finds_stale(struct vb_id *id)
{
	struct vb_id *stale = vb_exchange_claim_peer_qp(id);

	if (stale && stale->state == VB_ID_ESTABLISHED)
		vb_protocol_disconnect(stale);
	return stale;
}

/* As in Linux, a request that the program has yet to accept ends with no event. */
static struct vb_cm_event *report_rejection(struct vb_id *id, int reason)
{
	if (id->state != VB_ID_REQ_RECEIVED)
		return report(id, VB_ID_CLOSED, RDMA_CM_EVENT_REJECTED, reason);
	vb_exchange_enter(id, VB_ID_CLOSED);
	return NULL;
}

/* A REQ or a REP has come again, so our answer was lost or is not ready. */
static void answer_again(struct vb_id *id)
{
	struct vb_mad receipt;

	if (id->state != VB_ID_REQ_RECEIVED && id->state != VB_ID_REP_RECEIVED) {
		if (id->state == VB_ID_CLOSED && id->passive && !vb_id_is_datagram(id) &&
		    vb_mad_get(&id->last_sent, VB_MAD_KIND) != VB_MAD_REJ)
			vb_protocol_begin_reject(id, VB_REJECT_STALE_CONNECTION);
		if (id->state != VB_ID_ESTABLISHED || !id->passive)
			verbena_cm.send(&id->peer, &id->last_sent);
	} else if (!vb_id_is_datagram(id)) {
		vb_mad_begin(&receipt, VB_MAD_MRA, id->transaction, id->own_id, id->peer_id);
		vb_mad_set(&receipt, VB_MRA_ANSWERS, id->passive ? VB_ANSWERS_REQ : VB_ANSWERS_REP);
		vb_mad_set(&receipt, VB_MRA_TIMEOUT, SERVICE_TIMEOUT);
		verbena_cm.send(&id->peer, &receipt);
	}
}

static void receive_reply(struct vb_id *id, const struct vb_mad *mad)
{
	struct vb_terms *terms = &id->terms;

	id->peer_id = (uint32_t)vb_mad_get(mad, VB_CM_SENDER_ID);
	terms->peer_qpn = (uint32_t)vb_mad_get(mad, VB_REP_QPN);
	terms->send_psn = (uint32_t)vb_mad_get(mad, VB_REP_PSN);
	terms->initiator_depth = (uint8_t)vb_mad_get(mad, VB_REP_RESPONDER_RESOURCES);
	terms->responder_resources = (uint8_t)vb_mad_get(mad, VB_REP_INITIATOR_DEPTH);
	terms->rnr_retries = (uint8_t)vb_mad_get(mad, VB_REP_RNR_RETRIES);
	terms->peer_guid = vb_mad_get(mad, VB_REP_GUID);
	/* As in Linux, the request goes on waiting, and the peer rejects it when it comes again. */
	if (vb_protocol_finds_stale(id)) {
		vb_protocol_reject_stray(&id->peer, mad, VB_REJECT_STALE_CONNECTION);
		id->peer_id = 0;
		return;
	}

	struct vb_cm_event *event =
		report(id, VB_ID_REP_RECEIVED, RDMA_CM_EVENT_CONNECT_RESPONSE, 0);

	if (!event)
		return;
	vb_event_take_private_data(event, mad, VB_REP_PRIVATE);
	vb_protocol_describe_terms(id, &event->public.param.conn);
	event->public.param.conn.flow_control = (uint8_t)vb_mad_get(mad, VB_REP_FLOW_CONTROL);
	event->public.param.conn.srq = (uint8_t)vb_mad_get(mad, VB_REP_SRQ);
}

static void receive_datagram_reply(struct vb_id *id, const struct vb_mad *mad)
{
	int status = (int)vb_mad_get(mad, VB_SIDR_REP_STATUS);

	if (status == VB_SIDR_NO_LISTENER && vb_exchange_postpone(id))
		return;
	if (status)
		vb_protocol_explain(id, VB_CM_SIDR_REFUSED, "UNREACHABLE", status);

	struct vb_cm_event *event =
		report(id, VB_ID_CLOSED,
		       status ? RDMA_CM_EVENT_UNREACHABLE : RDMA_CM_EVENT_ESTABLISHED, status);

	if (!event)
		return;
	vb_event_take_private_data(event, mad, VB_SIDR_REP_PRIVATE);
	if (status)
		return;
	event->public.param.ud.ah_attr = vb_id_address_vector(id, id->peer.gid);
	event->public.param.ud.qp_num = (uint32_t)vb_mad_get(mad, VB_SIDR_REP_QPN);
	event->public.param.ud.qkey = (uint32_t)vb_mad_get(mad, VB_SIDR_REP_QKEY);
}

/*
 * No kernel disconnects a process of ours that is killed. So a server on another machine may still
 * have its connection, and take our QP for that process's. It then ends that connection.
 */
static bool outlasts_stale_connection(struct vb_id *id)
{
	return !id->peer.host && !id->peer.process && !vb_id_shares_qp(id) &&
	       vb_exchange_repeat_soon(id, MOST_STALE_REPEATS);
}

static void receive_reject(struct vb_id *id, const struct vb_mad *mad)
{
	if (id->state > VB_ID_DREQ_SENT || vb_id_is_datagram(id))
		return;
	if (vb_mad_get(mad, VB_REJ_REASON) == VB_REJECT_NO_LISTENER && vb_exchange_postpone(id))
		return;
	if (vb_mad_get(mad, VB_REJ_REASON) == VB_REJECT_STALE_CONNECTION &&
	    outlasts_stale_connection(id))
		return;
	if (id->state == VB_ID_REQ_SENT)
		vb_protocol_explain(id, VB_CM_REJECTED, "REJECTED",
				    (int)vb_mad_get(mad, VB_REJ_REASON));

	struct vb_cm_event *event = report_rejection(id, (int)vb_mad_get(mad, VB_REJ_REASON));

	if (event)
		vb_event_take_private_data(event, mad, VB_REJ_PRIVATE);
}

/* As in Linux, the DREP waits until the program disconnects or destroys its id. */
static void receive_disconnect(struct vb_id *id, const struct vb_mad *mad)
{
	id->transaction = vb_mad_get(mad, VB_MAD_TRANSACTION);
	report(id, VB_ID_DREQ_RECEIVED, RDMA_CM_EVENT_DISCONNECTED, 0);
}

static void confirm_disconnect(const struct vb_cm_peer *sender, const struct vb_mad *mad)
{
	struct vb_mad reply;

	begin_reply(&reply, VB_MAD_DREP, mad);
	send_reply(sender, &reply);
}

static void receive_dreq(struct vb_id *id, const struct vb_mad *mad)
{
	if (vb_mad_get(mad, VB_DREQ_QPN) != id->terms.own_qpn)
		return;
	if (id->state == VB_ID_ESTABLISHED || id->state == VB_ID_REP_SENT ||
	    id->state == VB_ID_REP_RECEIVED) {
		receive_disconnect(id, mad);
	} else if (id->state >= VB_ID_DREQ_SENT && id->state != VB_ID_DREQ_RECEIVED) {
		confirm_disconnect(&id->peer, mad);
		/* Both ends disconnected at once. */
		if (id->state == VB_ID_DREQ_SENT)
			report(id, VB_ID_TIMEWAIT, RDMA_CM_EVENT_DISCONNECTED, 0);
	}
}

static void receive_for(struct vb_id *id, enum vb_mad_kind kind, const struct vb_mad *mad)
{
	if (kind == VB_MAD_REP && !id->passive) {
		if (id->state == VB_ID_REQ_SENT)
			receive_reply(id, mad);
		else
			answer_again(id);
	} else if (kind == VB_MAD_RTU && id->state == VB_ID_REP_SENT) {
		vb_protocol_establish(id);
	} else if (kind == VB_MAD_MRA &&
		   (id->state == VB_ID_REQ_SENT || id->state == VB_ID_REP_SENT)) {
		vb_exchange_extend(
			id, VB_MIN((unsigned)vb_mad_get(mad, VB_MRA_TIMEOUT), SERVICE_TIMEOUT));
	} else if (kind == VB_MAD_REJ) {
		receive_reject(id, mad);
	} else if (kind == VB_MAD_DREQ) {
		receive_dreq(id, mad);
	} else if (kind == VB_MAD_DREP && id->state == VB_ID_DREQ_SENT) {
		report(id, VB_ID_TIMEWAIT, RDMA_CM_EVENT_DISCONNECTED, 0);
	}
}

/* The connected id that a message other than a request is for, or NULL. */
static struct vb_id *addressee(const struct vb_cm_peer *sender, const struct vb_mad *mad)
{
	uint32_t sender_id = (uint32_t)vb_mad_get(mad, VB_CM_SENDER_ID);
	uint32_t own_id = (uint32_t)vb_mad_get(mad, VB_CM_RECEIVER_ID);
	/* An end that gives up before our REP does not know our id. */
	struct vb_id *id = own_id ? vb_exchange_find(own_id, sender)
				  : vb_exchange_find_passive(sender_id, sender);

	return id && !vb_id_is_datagram(id) && (!id->peer_id || id->peer_id == sender_id) ? id
											  : NULL;
}

static void dispatch(const struct vb_cm_peer *sender, const struct vb_mad *mad)
{
	enum vb_mad_kind kind = vb_mad_get(mad, VB_MAD_KIND);
	uint32_t first_id = (uint32_t)vb_mad_get(mad, VB_CM_SENDER_ID);
	struct vb_id *id;

	if (vb_mad_is_request(mad)) {
		id = vb_exchange_find_passive(first_id, sender);
		if (id)
			answer_again(id);
		else
			vb_listener_receive(sender, mad);
	} else if (kind == VB_MAD_SIDR_REP) {
		id = vb_exchange_find(first_id, sender);
		if (id && vb_id_is_datagram(id) && id->state == VB_ID_REQ_SENT)
			receive_datagram_reply(id, mad);
	} else if ((id = addressee(sender, mad))) {
		receive_for(id, kind, mad);
	} else if (kind == VB_MAD_REP) {
		vb_protocol_reject_stray(sender, mad, VB_REJECT_INVALID_ID);
	} else if (kind == VB_MAD_DREQ) {
		confirm_disconnect(sender, mad);
	}
}

void vb_protocol_receive(const struct vb_cm_peer *sender, const struct vb_mad *mad)
{
	vb_cm_lock();
	dispatch(sender, mad);
	vb_cm_unlock();
}

void vb_protocol_timed_out(struct vb_id *id)
{
	if (id->state == VB_ID_REQ_SENT || id->state == VB_ID_REP_SENT)
		vb_protocol_explain_silence(id, "UNREACHABLE", -ETIMEDOUT);
	if (id->state == VB_ID_TIMEWAIT)
		report(id, VB_ID_CLOSED, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
	else if (id->state == VB_ID_DREQ_SENT)
		report(id, VB_ID_TIMEWAIT, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
	else
		report(id, VB_ID_CLOSED, RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
}

void vb_protocol_peer_died(struct vb_id *id)
{
	if (id->state == VB_ID_REQ_SENT && vb_id_is_datagram(id))
		vb_protocol_explain(id, VB_CM_LISTENER_DIED, "UNREACHABLE", VB_SIDR_REJECTED);
	else if (id->state == VB_ID_REQ_SENT)
		vb_protocol_explain(id, VB_CM_LISTENER_DIED, "REJECTED", VB_REJECT_BY_PROGRAM);
	if (vb_id_is_datagram(id)) {
		if (!id->passive)
			report(id, VB_ID_CLOSED, RDMA_CM_EVENT_UNREACHABLE, VB_SIDR_REJECTED);
	} else if (id->state == VB_ID_DREQ_SENT) {
		report(id, VB_ID_TIMEWAIT, RDMA_CM_EVENT_DISCONNECTED, 0);
	} else if (id->state == VB_ID_ESTABLISHED) {
		report(id, VB_ID_DREQ_RECEIVED, RDMA_CM_EVENT_DISCONNECTED, 0);
	} else {
		report_rejection(id, VB_REJECT_BY_PROGRAM);
	}
}
