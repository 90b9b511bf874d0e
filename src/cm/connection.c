/* rdma_connect, rdma_accept, rdma_reject and rdma_disconnect. */
#include "cm/connection.h"

#include "base/portability.h"
#include "cm/device.h"
#include "cm/exchange.h"
#include "cm/protocol.h"
#include "cm/qp.h"
#include "cm/refusal.h"
#include "object/qp.h"

enum {
	MOST_RETRIES = 7,
	PERMISSIVE_LIDS = -1
};

static const struct rdma_conn_param default_param = {
	.responder_resources = RDMA_MAX_RESP_RES,
	.initiator_depth = RDMA_MAX_INIT_DEPTH,
	.retry_count = MOST_RETRIES,
	.rnr_retry_count = MOST_RETRIES,
};

static bool fits(const void *data, size_t length, size_t start)
{
	return !data || length <= VB_MAD_SIZE - start ||
	       vb_cm_refuse(false, "private_data_len %zu is above this message's room, %zu", length,
			    VB_MAD_SIZE - start);
}

static void put_private_data(struct vb_mad *mad, size_t start, const void *data, size_t length)
{
	if (data)
		memcpy(mad->bytes + start, data, length);
}

/* A program asks for as many as possible with 255. `most` is what that means. */
static bool choose_depth(uint8_t *depth, uint8_t asked, int limit, int most)
{
	*depth = asked == RDMA_MAX_RESP_RES ? (uint8_t)VB_MIN(most, limit) : asked;
	return *depth <= limit ||
	       vb_cm_refuse(
		       false,
		       "responder_resources or initiator_depth %u is above the device's limit, %d",
		       *depth, limit);
}

/* The passive end starts from what the request asked for. */
static bool choose_terms(struct vb_id *id, const struct rdma_conn_param *param)
{
	const struct ibv_device_attr *device = vb_id_device_attr(id);
	struct vb_terms terms = id->terms;

	if (!id->passive)
		terms.responder_resources = terms.initiator_depth = UINT8_MAX;
	if (!vb_id_is_datagram(id) &&
	    (!choose_depth(&terms.responder_resources, param->responder_resources,
			   device->max_qp_rd_atom, terms.responder_resources) ||
	     !choose_depth(&terms.initiator_depth, param->initiator_depth,
			   device->max_qp_init_rd_atom, terms.initiator_depth)))
		return false;
	terms.own_qpn = id->public.qp ? id->public.qp->qp_num : param->qp_num;
	id->terms = terms;
	return true;
}

static bool uses_srq(const struct vb_id *id, const struct rdma_conn_param *param)
{
	return id->public.qp ? id->public.qp->srq != NULL : param->srq;
}

static uint64_t service_id(const struct vb_port_name *name)
{
	return (uint64_t)name->space << 16 | name->port;
}

static void put_ip_header(const struct vb_id *id, struct vb_mad *mad)
{
	bool ipv4 = vb_gid_is_ipv4(id->remote.address);
	size_t start = ipv4 ? VB_IPV4_IN_GID : 0;
	struct vb_ip_header header = { .ip_version = ipv4 ? 4 << 4 : 6 << 4,
				       .source_port = { id->own.port >> 8,
							(uint8_t)id->own.port } };

	memcpy(header.source + start, id->own.address + start, sizeof(header.source) - start);
	memcpy(header.destination + start, id->remote.address + start,
	       sizeof(header.source) - start);
	memcpy(mad->bytes + vb_mad_ip_header(mad), &header, sizeof(header));
	vb_mad_set(mad, VB_CM_SERVICE_ID, service_id(&id->remote));
}

static void fill_request(struct vb_id *id, struct vb_mad *mad, const struct rdma_conn_param *param)
{
	struct vb_terms *terms = &id->terms;

	terms->receive_psn = (uint32_t)verbena_cm.random() & VB_PSN_MASK;
	terms->retries = VB_MIN(param->retry_count, MOST_RETRIES);
	terms->ack_timeout = id->path.packet_life_time + 1;
	vb_mad_set(mad, VB_REQ_GUID, be64toh(vb_id_device_attr(id)->node_guid));
	vb_mad_set(mad, VB_REQ_QPN, terms->own_qpn);
	vb_mad_set(mad, VB_REQ_RESPONDER_RESOURCES, terms->responder_resources);
	vb_mad_set(mad, VB_REQ_INITIATOR_DEPTH, terms->initiator_depth);
	vb_mad_set(mad, VB_REQ_REMOTE_TIMEOUT, VB_CM_RESPONSE_TIMEOUT);
	vb_mad_set(mad, VB_REQ_TRANSPORT, id->public.qp_type == IBV_QPT_UC);
	vb_mad_set(mad, VB_REQ_FLOW_CONTROL, param->flow_control != 0);
	vb_mad_set(mad, VB_REQ_PSN, terms->receive_psn);
	vb_mad_set(mad, VB_REQ_LOCAL_TIMEOUT, VB_CM_RESPONSE_TIMEOUT);
	vb_mad_set(mad, VB_REQ_RETRIES, terms->retries);
	vb_mad_set(mad, VB_REQ_PKEY, be16toh(id->path.pkey));
	vb_mad_set(mad, VB_REQ_MTU, id->path.mtu);
	vb_mad_set(mad, VB_REQ_RNR_RETRIES, VB_MIN(param->rnr_retry_count, MOST_RETRIES));
	vb_mad_set(mad, VB_REQ_CM_RETRIES, VB_CM_RETRIES);
	vb_mad_set(mad, VB_REQ_SRQ, uses_srq(id, param));
	vb_mad_set(mad, VB_REQ_LIDS, (uint32_t)PERMISSIVE_LIDS);
	vb_mad_set(mad, VB_REQ_FLOW_LABEL, be32toh(id->path.flow_label));
	vb_mad_set(mad, VB_REQ_TRAFFIC_CLASS, id->path.traffic_class);
	vb_mad_set(mad, VB_REQ_HOP_LIMIT, id->path.hop_limit);
	vb_mad_set(mad, VB_REQ_ACK_TIMEOUT, terms->ack_timeout);
	memcpy(mad->bytes + VB_REQ_SENDER_GID, &id->path.sgid, sizeof(id->path.sgid));
	memcpy(mad->bytes + VB_REQ_RECEIVER_GID, &id->path.dgid, sizeof(id->path.dgid));
}

static int connect_id(struct vb_id *id, const struct rdma_conn_param *param)
{
	bool datagram = vb_id_is_datagram(id);
	size_t start =
		(datagram ? VB_SIDR_REQ_IP_HEADER : VB_REQ_IP_HEADER) + sizeof(struct vb_ip_header);

	if (id->state != VB_ID_ROUTE_RESOLVED)
		return vb_id_refuse_state(id);
	if (!fits(param->private_data, param->private_data_len, start) || !choose_terms(id, param))
		return EINVAL;
	if (!datagram && id->public.qp_type != IBV_QPT_RC && id->public.qp_type != IBV_QPT_UC)
		return vb_cm_refuse(EOPNOTSUPP, "it connects only RC, UC and UD");
	if (param == &default_param && !id->public.qp &&
	    verbena_unportable(EINVAL, "an id with no QP needs a conn_param"))
		return EINVAL;
	vb_exchange_register(id);

	struct vb_mad *mad = vb_exchange_begin(id, datagram ? VB_MAD_SIDR_REQ : VB_MAD_REQ);

	if (datagram)
		vb_mad_set(mad, VB_SIDR_REQ_PKEY, be16toh(id->path.pkey));
	else
		fill_request(id, mad, param);
	put_ip_header(id, mad);
	put_private_data(mad, start, param->private_data, param->private_data_len);
	vb_exchange_ask(id, VB_ID_REQ_SENT);
	return 0;
}

VB_EXPORT int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param)
{
	if (verbena_cm.fault(VB_CALL_rdma_connect))
		return -1;
	vb_cm_lock();
	return vb_id_conclude(vb_id(id),
			      connect_id(vb_id(id), conn_param ? conn_param : &default_param));
}

static int answer_datagram(struct vb_id *id, enum vb_sidr_status status, const void *data,
			   size_t length)
{
	if (!fits(data, length, VB_SIDR_REP_PRIVATE))
		return EINVAL;

	struct vb_mad *mad = vb_exchange_begin(id, VB_MAD_SIDR_REP);

	vb_mad_set(mad, VB_SIDR_REP_STATUS, status);
	vb_mad_set(mad, VB_SIDR_REP_QPN, id->terms.own_qpn);
	vb_mad_set(mad, VB_SIDR_REP_SERVICE_ID, service_id(&id->own));
	vb_mad_set(mad, VB_SIDR_REP_QKEY, RDMA_UDP_QKEY);
	put_private_data(mad, VB_SIDR_REP_PRIVATE, data, length);
	vb_exchange_tell(id, VB_ID_CLOSED);
	return 0;
}

static int reject_id(struct vb_id *id, enum vb_reject_reason reason, const void *data,
		     size_t length)
{
	if (vb_id_is_datagram(id))
		return id->state == VB_ID_REQ_RECEIVED
			       ? answer_datagram(id, VB_SIDR_REJECTED, data, length)
			       : vb_id_refuse_state(id);
	if (id->state < VB_ID_REQ_SENT || id->state > VB_ID_REP_RECEIVED)
		return vb_id_refuse_state(id);
	if (!fits(data, length, VB_REJ_PRIVATE))
		return EINVAL;
	put_private_data(vb_protocol_begin_reject(id, reason), VB_REJ_PRIVATE, data, length);
	vb_exchange_tell(id, VB_ID_CLOSED);
	return 0;
}

/* Linux has moved the QP by the time that it finds too much data, and then ends the request. */
static int refuse_long_reply(struct vb_id *id, size_t length)
{
	if (verbena_unportable(EINVAL,
			       "private_data_len %zu is too long, which also rejects the request "
			       "and fails the QP",
			       length)) {
		reject_id(id, VB_REJECT_BY_PROGRAM, NULL, 0);
		vb_id_fail_qp(id);
	}
	return EINVAL;
}

static int accept_id(struct vb_id *id, const struct rdma_conn_param *param)
{
	if (id->state != VB_ID_REQ_RECEIVED)
		return vb_id_refuse_state(id);
	if (!choose_terms(id, param))
		return EINVAL;
	if (!fits(param->private_data, param->private_data_len,
		  vb_id_is_datagram(id) ? VB_SIDR_REP_PRIVATE : VB_REP_PRIVATE))
		return refuse_long_reply(id, param->private_data_len);
	if (vb_id_is_datagram(id))
		return answer_datagram(id, VB_SIDR_SUCCESS, param->private_data,
				       param->private_data_len);

	int err = vb_id_connect_qp(id);

	if (err)
		return err;

	struct vb_mad *mad = vb_exchange_begin(id, VB_MAD_REP);

	vb_mad_set(mad, VB_REP_QPN, id->terms.own_qpn);
	vb_mad_set(mad, VB_REP_PSN, id->terms.receive_psn);
	vb_mad_set(mad, VB_REP_RESPONDER_RESOURCES, id->terms.responder_resources);
	vb_mad_set(mad, VB_REP_INITIATOR_DEPTH, id->terms.initiator_depth);
	vb_mad_set(mad, VB_REP_FLOW_CONTROL, param->flow_control != 0);
	vb_mad_set(mad, VB_REP_RNR_RETRIES, VB_MIN(param->rnr_retry_count, MOST_RETRIES));
	vb_mad_set(mad, VB_REP_SRQ, uses_srq(id, param));
	vb_mad_set(mad, VB_REP_GUID, be64toh(vb_id_device_attr(id)->node_guid));
	put_private_data(mad, VB_REP_PRIVATE, param->private_data, param->private_data_len);
	vb_exchange_ask(id, VB_ID_REP_SENT);
	return 0;
}

VB_EXPORT int rdma_accept(struct rdma_cm_id *public, struct rdma_conn_param *conn_param)
{
	struct vb_id *id = vb_id(public);

	if (verbena_cm.fault(VB_CALL_rdma_accept))
		return -1;
	vb_cm_lock();

	int err = accept_id(id, conn_param ? conn_param : &default_param);

	/* No event follows a datagram's answer. */
	return vb_id_is_datagram(id) ? vb_cm_unlock_with(err) : vb_id_conclude(id, err);
}

VB_EXPORT int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len)
{
	if (verbena_cm.fault(VB_CALL_rdma_reject))
		return -1;
	vb_cm_lock();
	return vb_cm_unlock_with(
		reject_id(vb_id(id), VB_REJECT_BY_PROGRAM, private_data, private_data_len));
}

VB_EXPORT int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data,
			      uint8_t private_data_len)
{
	if (verbena_cm.fault(VB_CALL_rdma_reject))
		return -1;
	vb_cm_lock();
	return vb_cm_unlock_with(
		reject_id(vb_id(id), VB_REJECT_VENDOR_OPTION, private_data, private_data_len));
}

/* The device has no vendor options: none is sent, and the peer's read as none. */
VB_EXPORT int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	if (verbena_cm.fault(VB_CALL_rdma_set_local_ece))
		return -1;
	return vb_cm_result(
		!id || id->qp || !ece || !ece->vendor_id || ece->comp_mask
			? vb_cm_refuse(EINVAL,
				       "it takes an id with no QP, a vendor_id and comp_mask 0")
			: 0);
}

VB_EXPORT int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece)
{
	if (verbena_cm.fault(VB_CALL_rdma_get_remote_ece))
		return -1;
	if (!id || id->qp || !ece)
		return vb_cm_result(vb_cm_refuse(EINVAL, "it takes an id with no QP"));
	*ece = (struct ibv_ece){ 0 };
	return 0;
}

static int establish(struct vb_id *id)
{
	if (id->state != VB_ID_REP_RECEIVED)
		return vb_id_refuse_state(id);
	vb_exchange_begin(id, VB_MAD_RTU);
	vb_exchange_tell(id, VB_ID_ESTABLISHED);
	return 0;
}

VB_EXPORT int rdma_establish(struct rdma_cm_id *id)
{
	if (verbena_cm.fault(VB_CALL_rdma_establish))
		return -1;
	vb_cm_lock();
	return vb_cm_unlock_with(
		id->qp ? vb_cm_refuse(EINVAL, "an id with a QP establishes by itself")
		       : establish(vb_id(id)));
}

VB_EXPORT int rdma_notify(struct rdma_cm_id *public, enum ibv_event_type event)
{
	struct vb_id *id = vb_id(public);

	if (verbena_cm.fault(VB_CALL_rdma_notify))
		return -1;
	vb_cm_lock();
	if (event != IBV_EVENT_COMM_EST)
		return vb_cm_unlock_with(
			vb_cm_refuse(EINVAL, "the only event is IBV_EVENT_COMM_EST"));
	if (id->state != VB_ID_REP_SENT)
		return vb_cm_unlock_with(id->state == VB_ID_ESTABLISHED
						 ? vb_cm_refuse(EISCONN, "the id is connected")
						 : vb_id_refuse_state(id));
	vb_protocol_establish(id);
	return vb_cm_unlock_with(0);
}

static void hang_up(struct vb_id *id)
{
	if (id->state == VB_ID_ESTABLISHED) {
		vb_protocol_disconnect(id);
	} else if (id->state == VB_ID_DREQ_RECEIVED) {
		vb_exchange_begin(id, VB_MAD_DREP);
		vb_exchange_tell(id, VB_ID_TIMEWAIT);
	}
}

VB_EXPORT int rdma_disconnect(struct rdma_cm_id *public)
{
	struct vb_id *id = vb_id(public);

	if (verbena_cm.fault(VB_CALL_rdma_disconnect))
		return -1;

	int err = public->verbs ? vb_id_fail_qp(id) : vb_cm_refuse(EINVAL, "the id has no device");

	vb_cm_lock();
	if (!err && id->state < VB_ID_LISTENING)
		err = vb_id_refuse_state(id);
	if (!err)
		hang_up(id);
	/* A synchronous id waits only for an event that will come. */
	if (id->state == VB_ID_DREQ_SENT || id->queued)
		return vb_id_conclude(id, err);
	return vb_cm_unlock_with(err);
}

void vb_connection_abandon(struct vb_id *id)
{
	/* Most programs lose patience long before the protocol does. */
	if (id->state == VB_ID_REQ_SENT && (id->extended || id->retries_left < VB_CM_RETRIES))
		vb_protocol_explain_silence(id, "gave up", 0);
	hang_up(id);
	reject_id(id, id->state == VB_ID_REQ_SENT ? VB_REJECT_TIMEOUT : VB_REJECT_BY_PROGRAM, NULL,
		  0);
}

static void complete_connection(struct vb_id *id, struct rdma_cm_event *event)
{
	/* If the peer has given up meanwhile, that event comes next. */
	bool still_wanted = id->state == VB_ID_REP_RECEIVED;
	int err = vb_id_connect_qp(id);

	if (!err && still_wanted)
		establish(id);
	event->event = err ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED;
	event->status = -err;
	if (err)
		reject_id(id, VB_REJECT_BY_PROGRAM, NULL, 0);
}

void vb_connection_prepare_event(struct vb_id *id, struct rdma_cm_event *event)
{
	if (!id->public.qp)
		return;
	if (event->event == RDMA_CM_EVENT_CONNECT_RESPONSE)
		complete_connection(id, event);
	if (event->event == RDMA_CM_EVENT_REJECTED || event->event == RDMA_CM_EVENT_CONNECT_ERROR) {
		vb_cm_unlock();
		vb_id_fail_qp(id);
		vb_cm_lock();
	}
}
