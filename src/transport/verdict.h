/*
 * Why a responder failed. Any process may be the one that finds out, so it leaves the cause in
 * the records of both QPs, before either owner can see the failure. Each owner prints its own line.
 */
#pragma once

#include "transport/delivery.h"

/* The first verdict stands until the QP is reset. */
void vb_verdict_on_request(const struct vb_destination *at, const struct vb_request *request,
			   enum vb_outcome outcome);
void vb_verdict_on_receive(const struct vb_delivery *delivery, enum vb_outcome outcome);
void vb_verdict_on_qp(struct vb_qp_record *qp, enum vb_outcome outcome);

/* The cause that the peer left for this QP's request, or NULL. */
const char *vb_verdict_of_peer(const struct vb_qp_record *qp);

/* By the owner: prints why the QP failed as a responder, if it has, the first time only. */
void vb_verdict_announce(struct vb_qp_record *qp);

/* The same, given the number in a completion or an event. */
void vb_verdict_announce_number(const struct vb_arena *home, uint32_t qpn);

/* By the owner, as it hands the program an event about the object. */
void vb_verdict_announce_event(struct vb_object *object);

/* Nobody can reach the QP. */
void vb_verdict_clear(struct vb_qp_record *qp);
