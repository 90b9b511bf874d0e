/*
 * Contexts and objects that the system's rdma-core made. They have no room for our state, so
 * real/ keeps it beside them, and tells the layers about them through this table.
 */
#pragma once

#include <infiniband/verbs.h>
#include <stdbool.h>

struct vb_context;

struct vb_foreign {
	struct vb_context *(*context_of)(struct ibv_context *context);
	bool (*is_plain_cq)(const struct ibv_cq_ex *cq);
	/* The checks are about to see a completion that has failed. */
	void (*explain_completion)(struct ibv_context *context, const struct ibv_wc *wc);
};

/* NULL in our libibverbs, where link-time optimization removes every test of it. */
extern const struct vb_foreign *vb_foreign __attribute__((visibility("hidden")));

/*
 * For a CQ that create_cq has just returned. If false, it may be only a struct ibv_cq, with the
 * provider's own data where the rest of struct ibv_cq_ex would be.
 */
static inline bool vb_cq_has_iterator(const struct ibv_cq_ex *cq)
{
	return !(vb_foreign && vb_foreign->is_plain_cq(cq)) && cq->start_poll;
}

/* For a bad lkey a card gives the first, and Soft-RoCE the second. */
static inline bool vb_status_may_blame_lkey(enum ibv_wc_status status)
{
	return status == IBV_WC_LOC_PROT_ERR || (vb_foreign && status == IBV_WC_LOC_QP_OP_ERR);
}
