/* Endpoints: an RC or a UD QP. */
#pragma once

#include "dat/evd.h"
#include "dat/link.h"
#include "dat/srq.h"

/* The objects that an EP uses. Only the PZ is always there. */
struct vb_ep_parts {
	struct vb_pz *pz;
	struct vb_evd *receive_evd, *request_evd, *connect_evd;
	struct vb_srq *srq;
};

struct vb_ep {
	struct vb_object object;
	DAT_EP_STATE state;
	struct ibv_qp *qp;
	struct vb_ep_parts parts;
	DAT_EP_ATTR attr;
	struct vb_requests requests;
	struct vb_receives receives;
	struct vb_hash_entry by_number;

	/* RC */
	struct vb_link *link;
	bool flushing; /* a graceful disconnect waits for the send queue */
	uint16_t local_port;
	union vb_address remote;
	DAT_PORT_QUAL remote_qualifier;
	struct vb_private_data peers_data;

	/* UD: see peers.h */
	unsigned resolving;
	struct vb_hash_table cms;
	struct vb_list ahs;

	DAT_UINT64 counters[DCNT_EP_ALL_COUNTERS];
};

static inline bool vb_ep_is_datagram(const struct vb_ep *ep)
{
	return ep->attr.service_type != DAT_SERVICE_TYPE_RC;
}

static inline DAT_COUNT vb_request_segments(const DAT_EP_ATTR *attr)
{
	return VB_MAX(attr->max_request_iov,
		      VB_MAX(attr->max_rdma_read_iov, attr->max_rdma_write_iov));
}

static inline struct vb_ep *vb_ep_numbered(struct vb_ia *ia, uint32_t qp_number)
{
	struct vb_hash_entry *entry = vb_hash_find(&ia->eps, qp_number);

	return entry ? vb_container_of(entry, struct vb_ep, by_number) : NULL;
}
