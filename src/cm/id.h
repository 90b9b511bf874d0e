/* An rdma_cm_id. */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>

#include "base/hash.h"
#include "cm/lock.h"
#include "verbs/cm_services.h"

enum vb_id_state {
	VB_ID_IDLE,
	VB_ID_BOUND,
	VB_ID_ADDRESS_RESOLVED,
	VB_ID_ROUTE_RESOLVED,
	VB_ID_LISTENING,
	/* The states of the specification's protocol. A datagram id uses the first two. */
	VB_ID_REQ_SENT,
	VB_ID_REQ_RECEIVED,
	VB_ID_REP_SENT,
	VB_ID_REP_RECEIVED,
	VB_ID_ESTABLISHED,
	VB_ID_DREQ_SENT,
	VB_ID_DREQ_RECEIVED,
	VB_ID_TIMEWAIT,
	VB_ID_CLOSED,
};

/* What the two ends have agreed, as this end's QP needs it. */
struct vb_terms {
	uint32_t own_qpn, peer_qpn;
	uint64_t peer_guid;
	uint32_t receive_psn, send_psn;
	uint8_t responder_resources, initiator_depth;
	uint8_t retries, rnr_retries;
	uint8_t ack_timeout;
};

struct vb_id {
	struct rdma_cm_id public;
	enum vb_id_state state;
	vb_pid owner;
	bool synchronous;
	unsigned unacknowledged; /* events that the program holds */
	unsigned queued;	 /* events waiting in its channel */

	struct vb_port_name own, remote;
	struct vb_port *port; /* NULL if unbound, or made by a listener */
	struct ibv_sa_path_rec path;
	uint8_t traffic_class;
	uint8_t chosen_ack_timeout; /* one more than the option's value; 0 if it was not set */

	/* See cm/exchange.h. */
	struct vb_cm_peer peer;
	uint32_t own_id, peer_id;
	struct vb_hash_entry by_own_id, by_peer_id, by_peer_qp;
	bool passive;
	unsigned postponements;
	uint64_t transaction;
	struct vb_terms terms;
	struct vb_mad last_sent;
	uint64_t due;
	unsigned retries_left;
	bool extended; /* by an MRA */
	struct vb_list timed_node, watched_node;
	uint64_t watched_since; /* when we first knew the peer's process */

	struct vb_list listening_node;
	unsigned backlog;
	struct ibv_qp_init_attr *endpoint_qp; /* what rdma_get_request gives each new id */

	struct vb_list groups;
	struct rdma_addrinfo *addrinfo;
	struct vb_list node; /* among all ids */
};

static inline struct vb_id *vb_id(struct rdma_cm_id *id)
{
	return vb_container_of(id, struct vb_id, public);
}

static inline bool vb_id_is_datagram(const struct vb_id *id)
{
	return id->public.qp_type == IBV_QPT_UD;
}

/* With the lock. A NULL channel makes a synchronous id, with a channel of its own. */
struct vb_id *vb_id_create(struct rdma_event_channel *channel, void *context,
			   enum rdma_port_space space);

/* With the lock: whether another id of this process is using the id's QP number. */
bool vb_id_shares_qp(const struct vb_id *id);

/* With the lock: ends whatever the id is doing, and frees it. */
void vb_id_destroy(struct vb_id *id);

/* With the lock: ends the ids that a channel is destroyed under. The program still frees them. */
void vb_id_detach_all_from(const struct rdma_event_channel *channel);

/* With the lock: ends the ids of a device that has died, and tells the program. */
void vb_id_remove_all_from(const struct ibv_context *context);

/*
 * Ends a call that an event answers: releases the lock and, for a synchronous id, waits for that
 * event and leaves it in the id.
 */
int vb_id_conclude_in(const char *call, struct vb_id *id, int err);
