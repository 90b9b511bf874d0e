/* Creating, querying, modifying and freeing endpoints, and the QP behind each. */
#include "dat/ep.h"

#include <stdlib.h>
#include <string.h>

#include "dat/completion.h"
#include "dat/ep_state.h"
#include "dat/event_queue.h"
#include "dat/peers.h"
#include "dat/post.h"

enum {
	DEFAULT_DTOS = 256,
	DEFAULT_SEGMENTS = 4,
	DEFAULT_READS = 4,
};

/* Moves an RC QP to INIT, where it can take receives, and a UD QP to RTS. */
static int prepare_qp(const struct vb_ia *ia, struct ibv_qp *qp)
{
	const int initial = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT,
				    .port_num = ia->port,
				    .qkey = RDMA_UDP_QKEY };

	if (qp->qp_type == IBV_QPT_RC)
		return ibv_modify_qp(qp, &attr, initial | IBV_QP_ACCESS_FLAGS);

	int err = ibv_modify_qp(qp, &attr, initial | IBV_QP_QKEY);

	attr.qp_state = IBV_QPS_RTR;
	if (!err)
		err = ibv_modify_qp(qp, &attr, IBV_QP_STATE);
	attr.qp_state = IBV_QPS_RTS;
	return err ? err : ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

static struct ibv_qp *create_qp(struct vb_ep *ep, const struct vb_ep_parts *parts,
				const DAT_EP_ATTR *attr)
{
	const struct vb_ia *ia = ep->object.ia;
	struct ibv_qp_init_attr wanted = {
		.qp_context = ep,
		.send_cq = parts->request_evd ? parts->request_evd->cq : ia->idle_cq,
		.recv_cq = parts->receive_evd ? parts->receive_evd->cq : ia->idle_cq,
		.srq = parts->srq ? parts->srq->srq : NULL,
		.cap = { .max_send_wr = attr->max_request_dtos + 1,
			 .max_recv_wr = parts->srq ? 0 : VB_MAX(attr->max_recv_dtos, 1),
			 .max_send_sge = VB_MAX(vb_request_segments(attr), 1),
			 .max_recv_sge = parts->srq ? 0 : VB_MAX(attr->max_recv_iov, 1) },
		.qp_type = attr->service_type == DAT_SERVICE_TYPE_RC ? IBV_QPT_RC : IBV_QPT_UD,
	};
	struct ibv_qp *qp = ibv_create_qp(parts->pz->pd, &wanted);
	int err = qp ? prepare_qp(ia, qp) : 0;

	if (!err)
		return qp;
	ibv_destroy_qp(qp);
	errno = err;
	return NULL;
}

/* Every datagram has a completion, whether or not the consumer has made room for an event. */
static bool reserve_completions(const struct vb_ep_parts *parts, const DAT_EP_ATTR *attr, int sign)
{
	return attr->service_type == DAT_SERVICE_TYPE_RC || !parts->request_evd ||
	       vb_evd_reserve(parts->request_evd, sign * attr->max_request_dtos);
}

static void count_use(const struct vb_ep_parts *parts, bool using)
{
	void *all[] = { parts->pz, parts->receive_evd, parts->request_evd, parts->connect_evd,
			parts->srq };

	for (size_t i = 0; i < VB_COUNT(all); i++) {
		if (using)
			vb_hold(all[i]);
		else
			vb_drop(all[i]);
	}
}

static void drain(const struct vb_ep *ep)
{
	vb_evd_drain(ep->parts.request_evd);
	vb_evd_drain(ep->parts.receive_evd);
}

static void destroy_qp(struct vb_ep *ep)
{
	if (!ep->qp)
		return;
	/*
	 * Some devices discard a destroyed QP's completions, so drain before. Others keep them, and
	 * they point at records that are freed below, so drain after too.
	 */
	drain(ep);
	ibv_destroy_qp(ep->qp);
	ep->qp = NULL;
	drain(ep);
	vb_hash_take(&ep->object.ia->eps, ep->by_number.key);
	vb_peers_free(ep);
	vb_receives_free(&ep->receives);
	free(ep->requests.ring);
	if (ep->parts.connect_evd)
		vb_evd_forget_data(ep->parts.connect_evd, ep->object.handle);
	reserve_completions(&ep->parts, &ep->attr, -1);
	count_use(&ep->parts, false);
}

/* Gives the EP a new QP. A failure leaves it as it was. */
static DAT_RETURN replace_qp(struct vb_ep *ep, const struct vb_ep_parts *parts,
			     const DAT_EP_ATTR *attr)
{
	uint32_t records = vb_power_of_two(attr->max_request_dtos + 1);
	struct vb_work *ring = malloc(records * sizeof(*ring));

	if (!ring || !reserve_completions(parts, attr, 1)) {
		free(ring);
		return VB_NO_MEMORY;
	}

	struct ibv_qp *qp = create_qp(ep, parts, attr);

	if (!qp) {
		DAT_RETURN result = vb_failure(errno);

		reserve_completions(parts, attr, -1);
		free(ring);
		return result;
	}
	destroy_qp(ep);
	count_use(parts, true);
	ep->qp = qp;
	ep->parts = *parts;
	ep->attr = *attr;
	ep->requests = (struct vb_requests){ .ring = ring, .mask = records - 1 };
	ep->by_number.key = qp->qp_num;
	vb_hash_add(&ep->object.ia->eps, &ep->by_number);
	return DAT_SUCCESS;
}

static void release_ep(struct vb_object *object)
{
	struct vb_ep *ep = (struct vb_ep *)object;

	if (ep->qp)
		vb_connection_drop(ep);
	destroy_qp(ep);
}

static DAT_EP_ATTR default_attributes(const struct vb_ia *ia)
{
	return (DAT_EP_ATTR){
		.max_message_size = ia->port_attr.max_msg_sz,
		.max_rdma_size = ia->port_attr.max_msg_sz,
		.max_recv_dtos = VB_MIN(DEFAULT_DTOS, vb_ia_most_dtos(ia)),
		.max_request_dtos = VB_MIN(DEFAULT_DTOS, vb_ia_most_dtos(ia)),
		.max_recv_iov = VB_MIN(DEFAULT_SEGMENTS, vb_ia_most_segments(ia)),
		.max_request_iov = VB_MIN(DEFAULT_SEGMENTS, vb_ia_most_segments(ia)),
		.max_rdma_read_in = VB_MIN(DEFAULT_READS, ia->device.max_qp_rd_atom),
		.max_rdma_read_out = VB_MIN(DEFAULT_READS, ia->device.max_qp_init_rd_atom),
	};
}

static bool within(DAT_COUNT value, int most)
{
	return value >= 0 && value <= most;
}

/* Also drops the named attributes: we know none, and they lie in the consumer's memory. */
static bool accept_attributes(const struct vb_ia *ia, DAT_EP_ATTR *attr)
{
	attr->ep_transport_specific_count = attr->ep_provider_specific_count = 0;
	attr->ep_transport_specific = attr->ep_provider_specific = NULL;
	return (unsigned)attr->service_type <= DAT_IB_SERVICE_TYPE_UD &&
	       within(attr->max_recv_dtos, vb_ia_most_dtos(ia)) &&
	       within(attr->max_request_dtos, vb_ia_most_dtos(ia)) &&
	       within(attr->max_recv_iov, vb_ia_most_segments(ia)) && attr->max_request_iov >= 0 &&
	       within(vb_request_segments(attr), vb_ia_most_segments(ia)) &&
	       within(attr->max_rdma_read_in, ia->device.max_qp_rd_atom) &&
	       within(attr->max_rdma_read_out, ia->device.max_qp_init_rd_atom);
}

static DAT_RETURN find_parts(const struct vb_ia *ia, const DAT_EP_PARAM *param,
			     struct vb_ep_parts *parts)
{
	*parts = (struct vb_ep_parts){
		.pz = vb_find_in(ia, param->pz_handle, DAT_HANDLE_TYPE_PZ),
		.receive_evd = vb_evd_for(ia, param->recv_evd_handle, DAT_EVD_DTO_FLAG),
		.request_evd = vb_evd_for(ia, param->request_evd_handle,
					  DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG),
		.connect_evd = vb_evd_for(ia, param->connect_evd_handle, DAT_EVD_CONNECTION_FLAG),
		.srq = vb_find_in(ia, param->srq_handle, DAT_HANDLE_TYPE_SRQ),
	};
	if (!parts->pz)
		return VB_BAD_HANDLE(_PZ);
	if (param->srq_handle && !parts->srq)
		return VB_BAD_HANDLE(_SRQ);
	if ((param->recv_evd_handle || parts->srq) && !parts->receive_evd)
		return VB_BAD_HANDLE(_EVD_RECV);
	if (param->request_evd_handle && !parts->request_evd)
		return VB_BAD_HANDLE(_EVD_REQUEST);
	return param->connect_evd_handle && !parts->connect_evd ? VB_BAD_HANDLE(_EVD_CONN)
								: DAT_SUCCESS;
}

static DAT_RETURN create(const DAT_EP_PARAM *param, const DAT_EP_ATTR *wanted,
			 DAT_EP_HANDLE *handle)
{
	VB_LOCKED;
	struct vb_ia *ia = vb_find(param->ia_handle, DAT_HANDLE_TYPE_IA);
	struct vb_ep_parts parts;

	if (!ia)
		return VB_BAD_HANDLE(_IA);

	DAT_EP_ATTR attr = wanted ? *wanted : default_attributes(ia);
	DAT_RETURN result = find_parts(ia, param, &parts);

	if (result)
		return result;
	if (!accept_attributes(ia, &attr))
		return VB_BAD_ARGUMENT(6);
	if (!handle)
		return VB_BAD_ARGUMENT(7);

	struct vb_ep *ep = vb_object_create(ia, DAT_HANDLE_TYPE_EP, sizeof(*ep), release_ep);

	if (!ep)
		return VB_NO_MEMORY;
	vb_list_init(&ep->ahs);
	if ((result = replace_qp(ep, &parts, &attr)))
		return vb_object_abandon(&ep->object, result);
	ia->counters[DCNT_IA_EP_CREATE]++;
	*handle = ep->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_ep_create(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE receive_evd,
			    DAT_EVD_HANDLE request_evd, DAT_EVD_HANDLE connect_evd,
			    const DAT_EP_ATTR *attr, DAT_EP_HANDLE *handle)
{
	const DAT_EP_PARAM param = { .ia_handle = ia,
				     .pz_handle = pz,
				     .recv_evd_handle = receive_evd,
				     .request_evd_handle = request_evd,
				     .connect_evd_handle = connect_evd };

	return create(&param, attr, handle);
}

DAT_RETURN vb_dat_ep_create_with_srq(DAT_IA_HANDLE ia, DAT_PZ_HANDLE pz, DAT_EVD_HANDLE receive_evd,
				     DAT_EVD_HANDLE request_evd, DAT_EVD_HANDLE connect_evd,
				     DAT_SRQ_HANDLE srq, const DAT_EP_ATTR *attr,
				     DAT_EP_HANDLE *handle)
{
	const DAT_EP_PARAM param = { .ia_handle = ia,
				     .pz_handle = pz,
				     .recv_evd_handle = receive_evd,
				     .request_evd_handle = request_evd,
				     .connect_evd_handle = connect_evd,
				     .srq_handle = srq };

	return srq ? create(&param, attr, handle) : VB_BAD_HANDLE(_SRQ);
}

DAT_RETURN vb_dat_ep_free(DAT_EP_HANDLE handle)
{
	return vb_free_call(handle, DAT_HANDLE_TYPE_EP, VB_BAD_HANDLE(_EP),
			    VB_BAD_STATE(EP_RESERVED));
}

static DAT_EP_PARAM describe(struct vb_ep *ep)
{
	return (DAT_EP_PARAM){
		.ia_handle = vb_ia_public_handle(ep->object.ia),
		.ep_state = ep->state,
		.comm = { ep->object.ia->address.any.sa_family,
			  vb_ep_is_datagram(ep) ? SOCK_DGRAM : SOCK_STREAM, 0 },
		.local_ia_address_ptr = &ep->object.ia->address.any,
		.local_port_qual = ep->local_port,
		.remote_ia_address_ptr = ep->remote.any.sa_family ? &ep->remote.any : NULL,
		.remote_port_qual = ep->remote_qualifier,
		.pz_handle = vb_handle_of(ep->parts.pz),
		.recv_evd_handle = vb_handle_of(ep->parts.receive_evd),
		.request_evd_handle = vb_handle_of(ep->parts.request_evd),
		.connect_evd_handle = vb_handle_of(ep->parts.connect_evd),
		.srq_handle = vb_handle_of(ep->parts.srq),
		.ep_attr = ep->attr,
	};
}

DAT_RETURN vb_dat_ep_query(DAT_EP_HANDLE handle, DAT_EP_PARAM_MASK mask VB_UNUSED,
			   DAT_EP_PARAM *param)
{
	VB_LOCKED;
	struct vb_ep *ep = vb_find(handle, DAT_HANDLE_TYPE_EP);

	if (!ep)
		return VB_BAD_HANDLE(_EP);
	if (!param)
		return VB_BAD_ARGUMENT(3);
	*param = describe(ep);
	return DAT_SUCCESS;
}

#define FIELD(bit, member, in_qp)                                   \
	{                                                           \
		DAT_EP_FIELD_##bit, offsetof(DAT_EP_PARAM, member), \
			sizeof(((DAT_EP_PARAM *)0)->member), in_qp  \
	}

static const struct field {
	DAT_EP_PARAM_MASK bit;
	size_t offset, size;
	bool in_qp; /* changing it takes a new QP */
} modifiable[] = {
	FIELD(PZ_HANDLE, pz_handle, true),
	FIELD(RECV_EVD_HANDLE, recv_evd_handle, true),
	FIELD(REQUEST_EVD_HANDLE, request_evd_handle, true),
	FIELD(CONNECT_EVD_HANDLE, connect_evd_handle, false),
	FIELD(EP_ATTR_SERVICE_TYPE, ep_attr.service_type, true),
	FIELD(EP_ATTR_MAX_MESSAGE_SIZE, ep_attr.max_message_size, false),
	FIELD(EP_ATTR_MAX_RDMA_SIZE, ep_attr.max_rdma_size, false),
	FIELD(EP_ATTR_QOS, ep_attr.qos, false),
	FIELD(EP_ATTR_RECV_COMPLETION_FLAGS, ep_attr.recv_completion_flags, false),
	FIELD(EP_ATTR_REQUEST_COMPLETION_FLAGS, ep_attr.request_completion_flags, false),
	FIELD(EP_ATTR_MAX_RECV_DTOS, ep_attr.max_recv_dtos, true),
	FIELD(EP_ATTR_MAX_REQUEST_DTOS, ep_attr.max_request_dtos, true),
	FIELD(EP_ATTR_MAX_RECV_IOV, ep_attr.max_recv_iov, true),
	FIELD(EP_ATTR_MAX_REQUEST_IOV, ep_attr.max_request_iov, true),
	FIELD(EP_ATTR_MAX_RDMA_READ_IN, ep_attr.max_rdma_read_in, false),
	FIELD(EP_ATTR_MAX_RDMA_READ_OUT, ep_attr.max_rdma_read_out, false),
	FIELD(EP_ATTR_MAX_RDMA_READ_IOV, ep_attr.max_rdma_read_iov, true),
	FIELD(EP_ATTR_MAX_RDMA_WRITE_IOV, ep_attr.max_rdma_write_iov, true),
};

/* Returns whether the QP is affected. */
static bool apply_changes(DAT_EP_PARAM *param, DAT_EP_PARAM_MASK mask, const DAT_EP_PARAM *changes)
{
	bool affects_qp = false;

	for (const struct field *field = modifiable; field < modifiable + VB_COUNT(modifiable);
	     field++) {
		char *to = (char *)param + field->offset;
		const char *from = (const char *)changes + field->offset;

		if ((mask & field->bit) && memcmp(to, from, field->size) != 0) {
			memcpy(to, from, field->size);
			affects_qp |= field->in_qp;
		}
	}
	return affects_qp;
}

DAT_RETURN vb_dat_ep_modify(DAT_EP_HANDLE handle, DAT_EP_PARAM_MASK mask,
			    const DAT_EP_PARAM *changes)
{
	const DAT_EP_PARAM_MASK allowed =
		DAT_EP_FIELD_EP_ATTR_ALL | DAT_EP_FIELD_PZ_HANDLE | DAT_EP_FIELD_RECV_EVD_HANDLE |
		DAT_EP_FIELD_REQUEST_EVD_HANDLE | DAT_EP_FIELD_CONNECT_EVD_HANDLE;
	VB_LOCKED;
	struct vb_ep *ep = vb_find(handle, DAT_HANDLE_TYPE_EP);
	struct vb_ep_parts parts;

	if (!ep)
		return VB_BAD_HANDLE(_EP);
	if ((mask & ~allowed) || !changes)
		return changes ? VB_BAD_ARGUMENT(2) : VB_BAD_ARGUMENT(3);
	if ((ep->state != DAT_EP_STATE_UNCONNECTED && !ep->object.users) || ep->resolving)
		return vb_ep_wrong_state(ep);

	DAT_EP_PARAM param = describe(ep);
	bool affects_qp = apply_changes(&param, mask, changes);
	DAT_RETURN result = find_parts(ep->object.ia, &param, &parts);

	if (result)
		return result;
	if (!accept_attributes(ep->object.ia, &param.ep_attr))
		return VB_BAD_ARGUMENT(3);
	if (affects_qp)
		return ep->receives.posted ? VB_BAD_STATE(EP_NOTREADY)
					   : replace_qp(ep, &parts, &param.ep_attr);
	if (ep->parts.connect_evd && parts.connect_evd != ep->parts.connect_evd)
		vb_evd_forget_data(ep->parts.connect_evd, handle);
	count_use(&ep->parts, false);
	count_use(&parts, true);
	ep->parts = parts;
	ep->attr = param.ep_attr;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_ep_reset(DAT_EP_HANDLE handle)
{
	VB_LOCKED;
	struct vb_ep *ep = vb_find(handle, DAT_HANDLE_TYPE_EP);

	if (!ep)
		return VB_BAD_HANDLE(_EP);
	if (ep->state == DAT_EP_STATE_UNCONNECTED)
		return DAT_SUCCESS;
	if (ep->state != DAT_EP_STATE_DISCONNECTED)
		return vb_ep_wrong_state(ep);

	/*
	 * This takes a new QP, because the peer's CM may still hold the old one's number in
	 * time-wait.
	 */
	const struct vb_ep_parts parts = ep->parts;
	const DAT_EP_ATTR attr = ep->attr;
	DAT_RETURN result = replace_qp(ep, &parts, &attr);

	if (!result) {
		ep->state = DAT_EP_STATE_UNCONNECTED;
		ep->remote.any.sa_family = AF_UNSPEC;
	}
	return result;
}

DAT_RETURN vb_dat_ep_get_status(DAT_EP_HANDLE handle, DAT_EP_STATE *state,
				DAT_BOOLEAN *receives_idle, DAT_BOOLEAN *requests_idle)
{
	VB_LOCKED;
	struct vb_ep *ep = vb_find(handle, DAT_HANDLE_TYPE_EP);

	if (!ep)
		return VB_BAD_HANDLE(_EP);
	drain(ep);
	if (state)
		*state = ep->state;
	if (receives_idle)
		*receives_idle = !ep->receives.posted;
	if (requests_idle)
		*requests_idle = ep->requests.posted == ep->requests.completed;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_ep_recv_query(DAT_EP_HANDLE handle, DAT_COUNT *allocated, DAT_COUNT *span)
{
	VB_LOCKED;
	struct vb_ep *ep = vb_find(handle, DAT_HANDLE_TYPE_EP);

	if (!ep)
		return VB_BAD_HANDLE(_EP);
	drain(ep);

	DAT_COUNT count = ep->parts.srq ? DAT_VALUE_UNKNOWN : ep->receives.posted;

	if (allocated)
		*allocated = count;
	if (span)
		*span = count;
	return DAT_SUCCESS;
}

/* Verbs cannot tell how many of an SRQ's buffers one QP holds. */
DAT_RETURN vb_dat_ep_set_watermark(DAT_EP_HANDLE handle, DAT_COUNT soft, DAT_COUNT hard)
{
	VB_LOCKED;

	if (!vb_find(handle, DAT_HANDLE_TYPE_EP))
		return VB_BAD_HANDLE(_EP);
	return soft == DAT_WATERMARK_INFINITE && hard == DAT_WATERMARK_INFINITE ? DAT_SUCCESS
										: VB_UNSUPPORTED;
}
