/* A QP with everything around it, and the ways to connect it. */
#pragma once

#include "support/peer.h"

#include <infiniband/verbs.h>
#include <stdbool.h>

enum {
	QKEY = 0x11223344,
	GRH_BYTES = 40,
};

/* A field left at zero takes its default. Objects that are not given are made afresh. */
struct endpoint_options {
	enum ibv_qp_type type; /* RC */
	int device;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	bool channel; /* gives the CQs made here a completion channel */
	bool signal_all;
	uint32_t depth;	       /* of both queues: 16 */
	uint32_t sges;	       /* 4 */
	uint32_t inline_bytes; /* 64 */
	void *buffer;	       /* zeroed, page-aligned, private */
	size_t size;	       /* 16 KiB */
	/* Makes the QP in place of ibv_create_qp(), for the extended kinds. */
	struct ibv_qp *(*create_qp)(struct ibv_pd *pd, struct ibv_qp_init_attr *init);
};

/* What the other side needs in order to connect, and to reach the buffer. */
struct address {
	union ibv_gid gid;
	uint32_t qpn, psn;
	uint64_t buffer;
	uint32_t rkey;
};

struct endpoint {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *send_cq, *recv_cq;
	struct ibv_srq *srq;
	struct ibv_qp *qp;
	struct ibv_qp_cap cap; /* as granted */
	uint8_t *buffer;
	size_t size;
	struct ibv_mr *mr; /* the whole buffer, with full access */

	/*
	 * What connecting will set; a test may change it beforehand. By default the QP allows all
	 * access and waits for a receive for ever, and its retries last some seconds.
	 */
	struct ibv_qp_attr attr;
	struct address remote;
	struct ibv_ah *ah; /* UD: leads to `remote` */
	_Atomic uint64_t last_wr_id;
};

extern const struct ibv_qp_attr default_attributes;

/* The QP starts in RESET. */
#define ENDPOINT(...) endpoint_open((struct endpoint_options){ __VA_ARGS__ })
struct endpoint *endpoint_open(struct endpoint_options options);

struct address endpoint_address(const struct endpoint *endpoint);

/* Sets `remote` and the attributes that follow from it. The QP stays as it is. */
void aim_at(struct endpoint *endpoint, struct address remote);

/* The mask that the step up to INIT, RTR or RTS requires. */
int required_mask(enum ibv_qp_type type, enum ibv_qp_state state);

/* One ibv_modify_qp() with the endpoint's attributes; returns its result. */
int try_modify(struct endpoint *endpoint, enum ibv_qp_state state, int mask);

/* Steps up through INIT and RTR where `state` needs it, else changes the state alone. */
void move_to(struct endpoint *endpoint, enum ibv_qp_state state);

/* These end in RTS. Both processes call connect_peer(), which returns when both are ready. */
void connect_to(struct endpoint *endpoint, struct address remote);
void connect_pair(struct endpoint *a, struct endpoint *b);
void connect_peer(struct endpoint *endpoint, struct peer *peer);

/* Before connecting: makes the retries run out within milliseconds. */
void give_up_quickly(struct endpoint *endpoint);

/* Where a message starts in a receive buffer: after the GRH on UD. */
uint32_t payload_offset(const struct endpoint *endpoint);
