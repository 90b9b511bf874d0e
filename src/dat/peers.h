/*
 * What a UD endpoint holds for each resolved peer: a CM object, which is the resolution's private
 * data, and an AH. Their handles are serial numbers, so a stale one never names a newer object.
 */
#pragma once

#include <stdlib.h>

#include "dat/ep.h"

struct vb_ah {
	struct vb_hash_entry entry; /* in the PZ, until it is freed */
	struct vb_ep *owner;
	struct vb_list node;
	struct ibv_ah *verbs;
	unsigned holders; /* its owner, and each send that has not completed */
};

struct vb_peer {
	union vb_address address;
	struct ibv_ah_attr route;
	uint32_t qp_number;
};

/* Makes the peer's objects and posts the established event. False if they cannot be made. */
bool vb_peer_establish(struct vb_ep *ep, DAT_IB_EXT_TYPE type, struct vb_peer *peer,
		       const struct vb_private_data *data);

/* Posts the event for a resolution that failed. `rejection` is NULL unless the peer refused. */
void vb_peer_fail(struct vb_ep *ep, const union vb_address *address,
		  const struct vb_private_data *rejection);

/* NULL unless the handle names an AH of the EP's zone. */
struct vb_ah *vb_ah_find(const struct vb_ep *ep, const DAT_IB_ADDR_HANDLE *handle);

static inline void vb_ah_drop(struct vb_ah *ah)
{
	if (--ah->holders)
		return;
	ibv_destroy_ah(ah->verbs);
	free(ah);
}

DAT_RETURN vb_peer_free_cm(DAT_EP_HANDLE ep_handle, DAT_CONTEXT cm);
DAT_RETURN vb_peer_free_ah(DAT_EP_HANDLE ep_handle, const DAT_IB_ADDR_HANDLE *handle);

/* Frees everything, once the QP is gone. */
void vb_peers_free(struct vb_ep *ep);
