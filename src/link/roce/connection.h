/*
 * A connected QP's protocol state. It is in shared memory, because another process of the host
 * executes the QP's packets while its owner is stopped.
 */
#pragma once

#include "link/roce/outbox.h"
#include "transport/sequence.h"

enum {
	VB_MOST_FETCHES = 16
};

/* Written by the QP's owner. */
struct vb_roce_sending {
	_Atomic uint32_t begun;	  /* the position after the last request that has PSNs */
	_Atomic uint32_t highest; /* the PSN after the last that was ever sent */
	_Atomic uint32_t
		read_twice;	/* one more than the PSN from which a READ is to be done again */
	atomic_bool wake_owner; /* it is not polling, so a response has to wake it */

	struct vb_share *share; /* in the owner's memory; NULL until it is needed */
	uint32_t position, psn; /* what is sent next; loss moves them back */
	uint32_t acked;		/* as last seen */
	unsigned timeouts;	/* since the last progress, like the next three */
	bool has_probed, has_gone_back;
	bool was_overtaken; /* by another QP's packets, so that ours must have been lost */
	uint64_t sent_at, resend_at, paused_until;
	/*
	 * Of the first try that got nowhere, the latest, and the latest after which the peer spoke.
	 */
	uint64_t silent_since, tried_at, heard_at;
	uint64_t timed_at; /* when `timed_psn` was sent; 0 if none is being timed */
	uint32_t timed_psn;
	bool is_timed_once;   /* it has been sent only once */
	unsigned fetch_count; /* READs and atomics that await responses, and the PSN after each */
	uint32_t fetch_ends[VB_MOST_FETCHES];
};

/* Written by whoever receives responses. */
struct vb_roce_answers {
	_Atomic uint32_t acked;	   /* the first PSN that is not */
	uint32_t position;	   /* of the request that it is in */
	_Atomic uint32_t received; /* the tail of the QP's receive CQ, when `acked` last moved */
	bool gap_reported;
	uint32_t gap_psn;	  /* of the latest response that showed the gap */
	atomic_bool is_congested; /* the network has marked a packet */
	atomic_bool has_heard;	  /* any packet from the peer QP */
	uint32_t unconfirmed; /* responses from `acked` on, which were stored but count as lost */
	_Atomic uint64_t complaint; /* see vb_complaint() */
};

/* A READ or an atomic that may be asked for again. */
struct vb_roce_fetch {
	uint32_t psn, packets;
	uint64_t original;
	uint8_t kind;
};

/* See link/roce/relaxed.h. */
struct vb_roce_withheld {
	uint64_t address, target; /* as the packet had it, and as any key would */
	uint32_t rkey, srqn;
	uint32_t length; /* 0 if nothing is held back */
	uint32_t naps;
	char bytes[VB_CACHE_LINE];
};

/* Written by whoever receives requests. */
struct vb_roce_responding {
	uint32_t msn;
	bool nak_sent; /* later packets are dropped in silence until the expected one comes */
	bool in_message;
	bool has_notified; /* of congestion, last for the packet with `notified_psn` */
	uint32_t notified_psn;
	bool has_executed; /* until it has, no packet can be a true duplicate */
	enum vb_action action;
	uint32_t offset;
	uint32_t rkey, length; /* of a WRITE */
	uint64_t address;
	unsigned next_fetch;
	struct vb_roce_fetch fetches[VB_MOST_FETCHES];
	struct vb_roce_withheld withheld;
};

struct vb_roce_connection {
	VB_OWN_LINE struct vb_roce_sending sending;
	VB_OWN_LINE struct vb_roce_answers answers;
	VB_OWN_LINE struct vb_roce_responding responding;
	struct vb_open_receive open_receive;
	struct vb_lock executing; /* for one packet */
	vb_pid peer_process;	  /* the peer QP's owner, once it has executed a packet here */
};

static inline struct vb_roce_connection *vb_roce_connection(const struct vb_arena *arena,
							    const struct vb_qp_record *qp)
{
	return vb_arena_at(arena, qp->link_state);
}

/* Why the packet with a PSN did not get through. Never 0. */
static inline uint64_t vb_complaint(uint32_t psn, enum vb_outcome outcome, uint8_t rnr_timer)
{
	return (uint64_t)psn << 32 | (uint32_t)rnr_timer << 16 | outcome;
}

static inline struct vb_route vb_roce_route(const struct vb_arena *arena,
					    const struct vb_qp_record *qp,
					    const struct vb_path *path)
{
	struct vb_route route = { .traffic_class = path->traffic_class,
				  .hop_limit = path->hop_limit };

	/* RoCEv1 has no IP header, so no router passes it on. Nor does one pass this. */
	if (vb_port_gid_type(arena, vb_qp_port(qp), path->sgid_index) == IBV_GID_TYPE_ROCE_V1)
		route.hop_limit = 1;
	memcpy(route.source, vb_port_gid(arena, vb_qp_port(qp), path->sgid_index),
	       sizeof(route.source));
	memcpy(route.destination, path->dgid, sizeof(route.destination));
	return route;
}

static inline struct vb_route vb_roce_route_to_peer(const struct vb_arena *arena,
						    const struct vb_qp_record *qp)
{
	const struct vb_path path = vb_path_from(&qp->attr.ah_attr);
	struct vb_route route = vb_roce_route(arena, qp, &path);

	/* As on a card, the ECN bits are the transport's. Only a reliable QP can slow down. */
	if (vb_is_reliable(qp->type))
		route.traffic_class = (route.traffic_class & ~IPTOS_ECN_MASK) | IPTOS_ECN_ECT0;
	return route;
}
