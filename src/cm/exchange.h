/* Messages of one id's exchange with its peer: finding the id, sending, repeating, giving up. */
#pragma once

#include "cm/id.h"

/* In the specification's code: 4.096 microseconds times two to this power, about a second. */
enum {
	VB_CM_RESPONSE_TIMEOUT = 18,
	VB_CM_RETRIES = 15
};

static inline uint64_t vb_cm_duration(unsigned code)
{
	return UINT64_C(4096) << code;
}

/* Gives the id a communication id. A passive one has its `peer` and `peer_id` by now. */
void vb_exchange_register(struct vb_id *id);

/* The id is never found or timed again. */
void vb_exchange_forget(struct vb_id *id);
void vb_exchange_forget_all(void);

/* When the process joins a fabric, in which processes may be numbered afresh. */
void vb_exchange_forget_peers(void);

struct vb_id *vb_exchange_find(uint32_t own_id, const struct vb_cm_peer *sender);

/* The passive id that a request has already made. */
struct vb_id *vb_exchange_find_passive(uint32_t peer_id, const struct vb_cm_peer *sender);

/*
 * Records that the id is connected to the QP of its terms, until TIMEWAIT. If another id is so
 * already, records nothing and returns that one.
 */
struct vb_id *vb_exchange_claim_peer_qp(struct vb_id *id);

void vb_mad_begin(struct vb_mad *mad, enum vb_mad_kind kind, uint64_t transaction,
		  uint32_t sender_id, uint32_t receiver_id);

/* Starts the id's next message, in `last_sent`. */
struct vb_mad *vb_exchange_begin(struct vb_id *id, enum vb_mad_kind kind);

/* Sends `last_sent`, once or until it is answered, and enters a state. */
void vb_exchange_tell(struct vb_id *id, enum vb_id_state state);
void vb_exchange_ask(struct vb_id *id, enum vb_id_state state);

/* The peer needs longer to answer: each try now counts for this timeout. */
void vb_exchange_extend(struct vb_id *id, unsigned timeout);

/* Enters a state in which nothing is awaited, but for the end of TIMEWAIT. */
void vb_exchange_enter(struct vb_id *id, enum vb_id_state state);

/* Repeats a request a moment later, unless that has been done `most` times; then false. */
bool vb_exchange_repeat_soon(struct vb_id *id, unsigned most);

/*
 * Repeats a request that found no listener on this machine, once and a moment later; else false.
 * Servers such as qperf's tell the client their port before they listen, and get away with it on a
 * NIC, where the client needs milliseconds to make its QP.
 */
bool vb_exchange_postpone(struct vb_id *id);
