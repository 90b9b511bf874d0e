/* What a wire's packets would show, for two QPs whose records one process can see. */
#pragma once

#include "object/qp.h"
#include "transport/outcome.h"

/* For a reliable connection. */
static inline enum vb_outcome vb_connection_check(const struct vb_qp_record *own,
						  const struct vb_qp_record *peer)
{
	/* Its acknowledgements would go astray. */
	if (vb_unlikely(peer->attr.dest_qp_num != own->object.number))
		return VB_PEER_CONNECTED_ELSEWHERE;
	if (vb_unlikely(atomic_load_explicit(&peer->expected_psn, memory_order_relaxed) !=
			own->sq.next_psn))
		return VB_WRONG_PSN;
	return VB_DONE;
}

/* Both ends count the packets that a wire would have carried. */
static inline void vb_connection_advance(struct vb_qp_record *own, struct vb_qp_record *peer,
					 uint32_t length)
{
	own->sq.next_psn =
		(own->sq.next_psn + vb_packets_in(length, own->attr.path_mtu)) & VB_PSN_MASK;
	atomic_store_explicit(&peer->expected_psn, own->sq.next_psn, memory_order_relaxed);
}
