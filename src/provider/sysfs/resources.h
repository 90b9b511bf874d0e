/* The objects that the fabric's processes have on a card, as `rdma resource` lists them. */
#pragma once

#include "object/object.h"

struct vb_resource {
	enum vb_kind kind; /* VB_KINDS for a context */
	uint32_t handle;
	uint32_t context;
	int32_t pid;
	uint32_t pd;	/* the handle of a QP's, an MR's or an SRQ's */
	uint64_t users; /* how many objects depend on it */
	union {
		struct {
			uint32_t qpn, peer_qpn, rq_psn, sq_psn;
			uint8_t port; /* 0 until it has one */
			enum ibv_qp_type type;
			enum ibv_qp_state state;
		} qp;
		struct {
			uint32_t key;
			uint64_t iova, length;
		} mr;
		uint32_t cq_entries;
		enum ibv_srq_type srq_type;
	};
};

typedef void vb_resource_visitor(const struct vb_resource *resource, void *argument);

/* Visits contexts, PDs, MRs, CQs, QPs and SRQs. Returns 0 or an errno value. */
int vb_resources_visit(unsigned card, vb_resource_visitor *visit, void *argument);
