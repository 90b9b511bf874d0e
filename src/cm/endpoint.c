/* The helpers that make a synchronous id ready in one call. */
#include <rdma/rdma_verbs.h>
#include <stdlib.h>

#include "cm/id.h"
#include "cm/refusal.h"

enum {
	RESOLVE_TIMEOUT_MS = 2000
};

static int prepare_passive(struct rdma_cm_id *id, const struct rdma_addrinfo *info,
			   struct ibv_pd *pd, const struct ibv_qp_init_attr *attr)
{
	if (rdma_bind_addr(id, info->ai_src_addr))
		return -1;
	if (pd)
		id->pd = pd;
	if (!attr)
		return 0;

	struct ibv_qp_init_attr *kept = malloc(sizeof(*kept));

	if (!kept)
		return -1;
	*kept = *attr;
	kept->qp_type = info->ai_qp_type;
	vb_id(id)->endpoint_qp = kept;
	return 0;
}

static int prepare_active(struct rdma_cm_id *id, const struct rdma_addrinfo *info,
			  struct ibv_pd *pd, struct ibv_qp_init_attr *attr)
{
	if (rdma_resolve_addr(id, info->ai_src_addr, info->ai_dst_addr, RESOLVE_TIMEOUT_MS) ||
	    rdma_resolve_route(id, RESOLVE_TIMEOUT_MS))
		return -1;
	if (!attr)
		return 0;
	attr->qp_type = info->ai_qp_type;
	return rdma_create_qp(id, pd, attr);
}

/* Keeps errno. */
static int abandon(struct rdma_cm_id *id)
{
	int err = errno;

	rdma_destroy_ep(id);
	errno = err;
	return -1;
}

VB_EXPORT int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
			     struct ibv_qp_init_attr *qp_init_attr)
{
	struct rdma_cm_id *created;

	if (verbena_cm.fault(VB_CALL_rdma_create_ep))
		return -1;
	if (!id || !res)
		return vb_cm_result(vb_cm_refuse(EINVAL, "id or res is NULL"));
	if (rdma_create_id(NULL, &created, NULL, res->ai_port_space))
		return -1;
	if (res->ai_qp_type)
		created->qp_type = res->ai_qp_type;
	if (res->ai_flags & RAI_PASSIVE ? prepare_passive(created, res, pd, qp_init_attr)
					: prepare_active(created, res, pd, qp_init_attr))
		return abandon(created);
	*id = created;
	return 0;
}

VB_EXPORT void rdma_destroy_ep(struct rdma_cm_id *id)
{
	rdma_destroy_qp(id);
	rdma_destroy_srq(id);
	rdma_destroy_id(id);
}

VB_EXPORT int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id)
{
	const struct vb_id *listener = vb_id(listen);
	struct rdma_cm_event *event;

	if (verbena_cm.fault(VB_CALL_rdma_get_request))
		return -1;
	if (!listener->synchronous || listener->state != VB_ID_LISTENING)
		return vb_cm_result(vb_cm_refuse(EINVAL, "it takes a synchronous id that listens"));
	if (rdma_get_cm_event(listen->channel, &event))
		return -1;
	if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
		rdma_ack_cm_event(event);
		return vb_cm_result(vb_cm_refuse(EINVAL, "the next event was no request"));
	}

	struct rdma_cm_id *created = event->id;

	created->event = event;
	if (listener->endpoint_qp) {
		struct ibv_qp_init_attr attr = *listener->endpoint_qp;

		if (rdma_create_qp(created, listen->pd, &attr))
			return abandon(created);
	}
	*id = created;
	return 0;
}
