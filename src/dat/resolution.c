/*
 * Resolves a UD peer's address. rdma_cm repeats a request until it is answered, but forgets an
 * answer with its id, and the consumer may free the CM object at once. So the passive end keeps the
 * answer apart from that object until the active end sends a receipt. After that only the request's
 * nonce is kept, in a ring of fixed size. A repeated request therefore never reaches the consumer,
 * and no memory stays with the peer.
 */
#include "dat/resolution.h"

#include <endian.h>
#include <string.h>
#include <sys/random.h>

#include "base/clock.h"
#include "dat/ep_state.h"

enum {
	HOP_LIMIT = 64,
	/* Longer than rdma_cm goes on repeating. */
	RECEIPT_TIMEOUT_US = 120 * 1000 * 1000,
	MOST_GIDS = 256,
	/* An acceptance has to name a QP, but nobody reads a receipt's. */
	RECEIPT_QP_NUMBER = 1,
};

static bool send_message(struct vb_link *link, enum vb_resolution_step step, uint32_t qp_number)
{
	const struct rdma_ib_addr *ends = &link->id->route.addr.addr.ibaddr;
	struct vb_resolution_message message = { .nonce = htobe64(link->request.key),
						 .qp_number = htonl(qp_number),
						 .lid = htons(link->ia->port_attr.lid),
						 .step = step };
	struct rdma_conn_param param = { .private_data = &message,
					 .private_data_len = sizeof(message) };

	memcpy(message.source_gid, &ends->sgid, sizeof(message.source_gid));
	memcpy(message.destination_gid, &ends->dgid, sizeof(message.destination_gid));
	memcpy(message.field, link->outgoing.bytes, sizeof(message.field));
	return !rdma_connect(link->id, &param);
}

static void serve_receipt(struct vb_link *link, const struct rdma_cm_event *event)
{
	if (event->event != RDMA_CM_EVENT_ROUTE_RESOLVED ||
	    !send_message(link, VB_RESOLUTION_RECEIPT, 0))
		vb_link_close(link);
}

/* If this fails, the peer keeps its answer until that times out. */
static void send_receipt(const struct vb_link *answered)
{
	struct vb_link *link =
		vb_link_resolve(answered->ia, RDMA_PS_UDP, &answered->remote, serve_receipt, NULL);

	if (link)
		link->request.key = answered->request.key;
}

static void serve_request(struct vb_link *link, const struct rdma_cm_event *event)
{
	const struct rdma_ud_param *param = &event->param.ud;
	struct vb_ep *ep = link->owner;
	struct vb_peer peer = { link->remote, param->ah_attr, param->qp_num };
	struct vb_private_data reply;

	if (event->event == RDMA_CM_EVENT_ROUTE_RESOLVED &&
	    send_message(link, VB_RESOLUTION_REQUEST, ep->qp->qp_num)) {
		link->ia->counters[DCNT_IA_CM_AH_REQ_TX]++;
		return;
	}

	bool answered = vb_data_unpack(&reply, VB_DATAGRAM_FIELD, param->private_data,
				       param->private_data_len);

	if (answered)
		send_receipt(link);
	vb_link_close(link);
	ep->resolving--;
	if (event->event != RDMA_CM_EVENT_ESTABLISHED)
		vb_peer_fail(ep, &peer.address, answered ? &reply : NULL);
	else if (!vb_peer_establish(ep, DAT_IB_UD_REMOTE_AH, &peer, &reply))
		vb_peer_fail(ep, &peer.address, NULL);
}

DAT_RETURN vb_resolution_start(struct vb_ep *ep, const union vb_address *remote,
			       DAT_TIMEOUT timeout, const struct vb_private_data *request)
{
	uint64_t nonce;

	if (ep->state != DAT_EP_STATE_UNCONNECTED && ep->state != DAT_EP_STATE_CONNECTED)
		return vb_ep_wrong_state(ep);
	if (getrandom(&nonce, sizeof(nonce), 0) != sizeof(nonce))
		return vb_failure(errno);

	struct vb_link *link =
		vb_link_resolve(ep->object.ia, RDMA_PS_UDP, remote, serve_request, ep);

	if (!link)
		return vb_failure(errno);
	link->request.key = nonce;
	link->outgoing = *request;
	vb_link_set_deadline(link, vb_deadline(timeout));
	ep->resolving++;
	return DAT_SUCCESS;
}

static void send_answer(struct rdma_cm_id *id, const struct vb_link *answered)
{
	struct rdma_conn_param param = { .private_data = answered->outgoing.bytes,
					 .private_data_len = answered->outgoing.size,
					 .qp_num = answered->accepted_for };

	if (answered->accepted_for)
		rdma_accept(id, &param);
	else
		rdma_reject(id, param.private_data, param.private_data_len);
}

static void settle(struct vb_link *answered)
{
	struct vb_ia *ia = answered->ia;

	ia->settled_requests[ia->settled_count++ % VB_SETTLED_REQUESTS] = answered->request.key;
	vb_link_close(answered);
}

static bool is_settled(const struct vb_ia *ia, uint64_t nonce)
{
	for (unsigned i = 0; i < VB_MIN(ia->settled_count, VB_SETTLED_REQUESTS); i++) {
		if (ia->settled_requests[i] == nonce)
			return true;
	}
	return false;
}

static void serve_answered(struct vb_link *link, const struct rdma_cm_event *event VB_UNUSED)
{
	settle(link);
}

void vb_resolution_answer(struct vb_link *link, const struct vb_ep *ep,
			  const struct vb_private_data *reply)
{
	link->owner = NULL;
	link->handler = serve_answered;
	link->outgoing = *reply;
	link->accepted_for = ep ? ep->qp->qp_num : 0;
	vb_link_set_deadline(link, vb_deadline(RECEIPT_TIMEOUT_US));
	send_answer(link->id, link);
}

/* RoCE lists an address once for each version, and rdma_cm chooses the later. */
static uint8_t index_of_gid(const struct vb_ia *ia, const uint8_t gid[16])
{
	struct ibv_gid_entry entry;
	uint8_t found = 0;

	for (int i = 0; i < VB_MIN(ia->port_attr.gid_tbl_len, MOST_GIDS); i++) {
		if (ibv_query_gid_ex(ia->verbs, ia->port, i, &entry, 0) ||
		    memcmp(entry.gid.raw, gid, sizeof(entry.gid.raw)) != 0)
			continue;
		found = (uint8_t)i;
		if (entry.gid_type != IBV_GID_TYPE_ROCE_V1)
			break;
	}
	return found;
}

/* rdma_cm gives only the active end a route, so that end tells us its view of it. */
static struct vb_peer sender_of(const struct vb_link *link,
				const struct vb_resolution_message *message)
{
	const struct vb_ia *ia = link->ia;
	struct vb_peer peer = {
		.address = link->remote,
		.route = { .grh = { .sgid_index = index_of_gid(ia, message->destination_gid),
				    .hop_limit = HOP_LIMIT },
			   .dlid = ntohs(message->lid),
			   .is_global = ia->port_attr.link_layer == IBV_LINK_LAYER_ETHERNET,
			   .port_num = ia->port },
		.qp_number = ntohl(message->qp_number),
	};

	memcpy(&peer.route.grh.dgid, message->source_gid, sizeof(message->source_gid));
	return peer;
}

bool vb_resolution_receive(struct vb_link *link, const struct rdma_ud_param *param,
			   struct vb_peer *peer, struct vb_private_data *data)
{
	struct vb_ia *ia = link->ia;
	struct vb_resolution_message message = { 0 };

	if (param->private_data && param->private_data_len >= sizeof(message))
		memcpy(&message, param->private_data, sizeof(message));

	uint64_t nonce = be64toh(message.nonce);
	struct vb_hash_entry *entry = vb_hash_find(&ia->open_requests, nonce);
	struct vb_link *first = entry ? vb_container_of(entry, struct vb_link, request) : NULL;
	bool answered = first && first->handler == serve_answered;
	bool is_request =
		message.step == VB_RESOLUTION_REQUEST &&
		vb_data_unpack(data, VB_DATAGRAM_FIELD, message.field, sizeof(message.field));

	if (is_request && !first && !is_settled(ia, nonce)) {
		link->request.key = nonce;
		vb_hash_add(&ia->open_requests, &link->request);
		ia->counters[DCNT_IA_CM_AH_REQ_RX]++;
		*peer = sender_of(link, &message);
		return true;
	}
	ia->counters[DCNT_IA_CM_ERR_REQ_DUP] += is_request;
	if (answered && message.step == VB_RESOLUTION_RECEIPT)
		settle(first);
	if (answered && is_request)
		send_answer(link->id, first);
	else if (message.step == VB_RESOLUTION_RECEIPT)
		rdma_accept(link->id, &(struct rdma_conn_param){ .qp_num = RECEIPT_QP_NUMBER });
	else
		rdma_reject(link->id, NULL, 0);
	vb_link_close(link);
	return false;
}
