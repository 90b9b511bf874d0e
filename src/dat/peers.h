/*
 * What a UD endpoint holds for each resolved peer: a CM object, which is the resolution's private
 * data, and an AH. Their handles are serial numbers, so a stale one never names a newer object.
 */
#pragma once

#include "dat/ep.h"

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

/* The AH for the EP's next send, or NULL if the handle is not one of its own. */
struct ibv_ah *vb_peer_use(struct vb_ep *ep, const DAT_IB_ADDR_HANDLE *handle);

DAT_RETURN vb_peer_free_cm(DAT_EP_HANDLE ep_handle, DAT_CONTEXT cm);
DAT_RETURN vb_peer_free_ah(DAT_EP_HANDLE ep_handle, const DAT_IB_ADDR_HANDLE *handle);

/* Destroys the freed AHs whose sends have completed since. */
void vb_peers_reap(struct vb_ep *ep);

/* Frees everything, once the QP is gone. */
void vb_peers_free(struct vb_ep *ep);
