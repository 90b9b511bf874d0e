/* Creates an id's QP, SRQ and CQs, and moves the QP through its states. */
#include "cm/qp.h"

#include <rdma/rdma_verbs.h>

#include "cm/address.h"
#include "cm/device.h"
#include "cm/refusal.h"

static bool has_terms(const struct vb_id *id)
{
	return id->state >= VB_ID_REQ_RECEIVED && id->state <= VB_ID_ESTABLISHED;
}

static int describe_init(const struct vb_id *id, struct ibv_qp_attr *attr)
{
	attr->port_num = verbena_cm.port_number(&id->peer);
	if (vb_id_is_datagram(id)) {
		attr->qkey = RDMA_UDP_QKEY;
		return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
	}
	if (has_terms(id) || id->state == VB_ID_REQ_SENT)
		attr->qp_access_flags = IBV_ACCESS_REMOTE_WRITE |
					(id->terms.responder_resources
						 ? IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC
						 : 0);
	return IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
}

/* Linux leaves min_rnr_timer at 0, which is the longest delay. */
static int describe_rtr(const struct vb_id *id, struct ibv_qp_attr *attr)
{
	attr->ah_attr = vb_id_address_vector(id, id->peer.gid);
	attr->path_mtu = id->path.mtu;
	attr->dest_qp_num = id->terms.peer_qpn;
	attr->rq_psn = id->terms.receive_psn;
	attr->max_dest_rd_atomic = id->terms.responder_resources;
	return IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
	       (id->public.qp_type == IBV_QPT_RC ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER
						 : 0);
}

static int describe_rts(const struct vb_id *id, struct ibv_qp_attr *attr)
{
	attr->sq_psn = id->terms.send_psn;
	attr->timeout = id->chosen_ack_timeout ? id->chosen_ack_timeout - 1 : id->terms.ack_timeout;
	attr->retry_cnt = id->terms.retries;
	attr->rnr_retry = id->terms.rnr_retries;
	attr->max_rd_atomic = id->terms.initiator_depth;
	return IBV_QP_SQ_PSN | (id->public.qp_type == IBV_QPT_RC
					? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
						  IBV_QP_MAX_QP_RD_ATOMIC
					: 0);
}

/* Returns the mask for entering `state`, or 0 if the id has nothing to say about it. */
static int describe(const struct vb_id *id, enum ibv_qp_state state, struct ibv_qp_attr *attr)
{
	*attr = (struct ibv_qp_attr){ .qp_state = state };
	if (state == IBV_QPS_INIT)
		return IBV_QP_STATE | describe_init(id, attr);
	if (state != IBV_QPS_RTR && state != IBV_QPS_RTS)
		return 0;
	if (vb_id_is_datagram(id))
		return IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0);
	return IBV_QP_STATE |
	       (state == IBV_QPS_RTR ? describe_rtr(id, attr) : describe_rts(id, attr));
}

VB_EXPORT int rdma_init_qp_attr(struct rdma_cm_id *public, struct ibv_qp_attr *qp_attr,
				int *qp_attr_mask)
{
	struct vb_id *id = vb_id(public);

	if (verbena_cm.fault(VB_CALL_rdma_init_qp_attr))
		return -1;
	vb_cm_lock();
	if (!public->verbs ||
	    (qp_attr->qp_state != IBV_QPS_INIT && !vb_id_is_datagram(id) && !has_terms(id)))
		return vb_cm_unlock_with(vb_id_refuse_state(id));
	*qp_attr_mask = describe(id, qp_attr->qp_state, qp_attr);
	return vb_cm_unlock_with(
		*qp_attr_mask ? 0 : vb_cm_refuse(EINVAL, "qp_state is not INIT, RTR or RTS"));
}

static int raise_qp(const struct vb_id *id, struct ibv_qp *qp, enum ibv_qp_state goal)
{
	struct ibv_qp_attr attr;
	int err = 0;

	for (enum ibv_qp_state state = IBV_QPS_INIT; !err && state <= goal; state++) {
		int mask = describe(id, state, &attr);

		err = ibv_modify_qp(qp, &attr, mask);
	}
	return err ? vb_cm_refuse(err, "its ibv_modify_qp failed") : 0;
}

int vb_id_connect_qp(struct vb_id *id)
{
	return id->public.qp ? raise_qp(id, id->public.qp, IBV_QPS_RTS) : 0;
}

int vb_id_fail_qp(struct vb_id *id)
{
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_ERR };

	return id->public.qp ? ibv_modify_qp(id->public.qp, &attr, IBV_QP_STATE) : 0;
}

static void destroy_cq(struct ibv_cq **cq, struct ibv_comp_channel **channel)
{
	if (*cq)
		ibv_destroy_cq(*cq);
	if (*channel)
		ibv_destroy_comp_channel(*channel);
	*cq = NULL;
	*channel = NULL;
}

/* Gives the id a CQ for a queue that the program gave none, unless it has one already. */
static int provide_cq(struct rdma_cm_id *id, uint32_t entries, struct ibv_cq **cq,
		      struct ibv_comp_channel **channel)
{
	if (*cq || !entries)
		return 0;
	*channel = ibv_create_comp_channel(id->verbs);
	*cq = *channel ? ibv_create_cq(id->verbs, (int)entries, id, *channel, 0) : NULL;
	return *cq ? 0 : vb_cm_refuse(errno, "it could not create a CQ");
}

static void destroy_unused_cqs(struct rdma_cm_id *id)
{
	if (id->qp)
		return;
	destroy_cq(&id->send_cq, &id->send_cq_channel);
	if (!id->srq)
		destroy_cq(&id->recv_cq, &id->recv_cq_channel);
}

static int create_qp(struct vb_id *id, struct ibv_qp_init_attr_ex *attr)
{
	struct rdma_cm_id *public = &id->public;
	int err = attr->recv_cq ? 0
				: provide_cq(public, attr->cap.max_recv_wr, &public->recv_cq,
					     &public->recv_cq_channel);

	if (!err && !attr->send_cq)
		err = provide_cq(public, attr->cap.max_send_wr, &public->send_cq,
				 &public->send_cq_channel);
	if (err)
		return err;
	attr->send_cq = attr->send_cq ? attr->send_cq : public->send_cq;
	attr->recv_cq = attr->recv_cq ? attr->recv_cq : public->recv_cq;
	attr->srq = attr->srq ? attr->srq : public->srq;

	struct ibv_qp *qp = ibv_create_qp_ex(public->verbs, attr);

	if (!qp)
		return vb_cm_refuse(errno, "its ibv_create_qp failed");
	vb_cm_lock();
	err = raise_qp(id, qp, vb_id_is_datagram(id) ? IBV_QPS_RTS : IBV_QPS_INIT);
	if (!err) {
		public->qp = qp;
		public->pd = qp->pd;
	}
	vb_cm_unlock();
	if (err)
		ibv_destroy_qp(qp);
	return err;
}

VB_EXPORT int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr)
{
	struct ibv_qp_init_attr_ex *attr = qp_init_attr;

	if (verbena_cm.fault(VB_CALL_rdma_create_qp))
		return -1;
	if (!(attr->comp_mask & IBV_QP_INIT_ATTR_PD) || !attr->pd) {
		attr->comp_mask |= IBV_QP_INIT_ATTR_PD;
		attr->pd = id->pd;
	}
	if (id->qp || !id->verbs || attr->pd->context != id->verbs)
		return vb_cm_result(vb_cm_refuse(EINVAL, "%s",
						 id->qp	     ? "the id has a QP already"
						 : id->verbs ? "the PD is not of the id's context"
							     : "the id has no device"));

	int err = create_qp(vb_id(id), attr);

	destroy_unused_cqs(id);
	return vb_cm_result(err);
}

VB_EXPORT int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd,
			     struct ibv_qp_init_attr *qp_init_attr)
{
	const size_t common = offsetof(struct ibv_qp_init_attr_ex, comp_mask);
	struct ibv_qp_init_attr_ex attr = { .comp_mask = IBV_QP_INIT_ATTR_PD, .pd = pd };

	memcpy(&attr, qp_init_attr, common);

	int result = rdma_create_qp_ex(id, &attr);

	if (!result)
		memcpy(qp_init_attr, &attr, common);
	return result;
}

VB_EXPORT void rdma_destroy_qp(struct rdma_cm_id *id)
{
	vb_cm_lock();

	struct ibv_qp *qp = id->qp;

	id->qp = NULL;
	vb_cm_unlock();
	if (qp)
		ibv_destroy_qp(qp);
	destroy_unused_cqs(id);
}

VB_EXPORT int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr)
{
	int err = 0;

	if (verbena_cm.fault(VB_CALL_rdma_create_srq))
		return -1;
	if (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) || !attr->pd) {
		attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
		attr->pd = id->pd;
	}
	if (id->srq || !id->verbs)
		return vb_cm_result(
			vb_cm_refuse(EINVAL, "the id has an SRQ already, or no device"));
	if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) && attr->srq_type == IBV_SRQT_XRC &&
	    (!(attr->comp_mask & IBV_SRQ_INIT_ATTR_CQ) || !attr->cq)) {
		err = provide_cq(id, attr->attr.max_wr, &id->recv_cq, &id->recv_cq_channel);
		attr->comp_mask |= IBV_SRQ_INIT_ATTR_CQ;
		attr->cq = id->recv_cq;
	}
	if (!err && !(id->srq = ibv_create_srq_ex(id->verbs, attr)))
		err = vb_cm_refuse(errno, "its ibv_create_srq failed");
	destroy_unused_cqs(id);
	return vb_cm_result(err);
}

VB_EXPORT int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd,
			      struct ibv_srq_init_attr *attr)
{
	struct ibv_srq_init_attr_ex extended = { .srq_context = attr->srq_context,
						 .attr = attr->attr,
						 .comp_mask = IBV_SRQ_INIT_ATTR_PD,
						 .pd = pd };
	int result = rdma_create_srq_ex(id, &extended);

	attr->attr = extended.attr;
	return result;
}

VB_EXPORT void rdma_destroy_srq(struct rdma_cm_id *id)
{
	if (id->srq)
		ibv_destroy_srq(id->srq);
	id->srq = NULL;
	destroy_unused_cqs(id);
}
