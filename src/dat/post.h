/* Posting work. All of it needs the lock. */
#pragma once

#include "dat/ep.h"

struct vb_request {
	enum vb_operation operation;
	DAT_COUNT count;
	const DAT_LMR_TRIPLET *segments;
	DAT_DTO_COOKIE cookie;
	DAT_COMPLETION_FLAGS flags;
	const DAT_RMR_TRIPLET *remote;
	const DAT_IB_ADDR_HANDLE *destination;
	uint64_t operand, swap; /* the first is also the immediate value */
};

DAT_RETURN vb_post_request(DAT_EP_HANDLE handle, const struct vb_request *request);
DAT_RETURN vb_post_bind(struct vb_ep *ep, DAT_RMR_HANDLE rmr, struct ibv_mw *mw,
			const struct ibv_mw_bind_info *binding, DAT_RMR_COOKIE cookie,
			DAT_COMPLETION_FLAGS flags);
bool vb_post_flush(struct vb_ep *ep);

void vb_receives_free(struct vb_receives *pool);

static inline void vb_receive_done(struct vb_work *work)
{
	work->next_free = work->pool->free;
	work->pool->free = work;
	work->pool->posted--;
}
