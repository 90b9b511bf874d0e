/* What an id does when a message arrives, when none does, and when its peer dies. */
#pragma once

#include "cm/id.h"
#include "verbs/cm_failures.h"

/* Takes the lock. The others need it. */
void vb_protocol_receive(const struct vb_cm_peer *sender, const struct vb_mad *mad);

void vb_protocol_timed_out(struct vb_id *id);

/* Does what the kernel on the peer's host would have told us to. */
void vb_protocol_peer_died(struct vb_id *id);

/* Starts a REJ, for the caller to send. */
struct vb_mad *vb_protocol_begin_reject(struct vb_id *id, enum vb_reject_reason reason);

/* Rejects a REQ or a REP that no id is to have. */
void vb_protocol_reject_stray(const struct vb_cm_peer *sender, const struct vb_mad *mad,
			      enum vb_reject_reason reason);

void vb_protocol_describe_terms(const struct vb_id *id, struct rdma_conn_param *param);

/* The passive end has learnt that the active end is ready. */
/*
 * Whether the peer's QP, which the id has just learnt, is connected to another id. As the
 * specification asks, that stale connection is then ended; the caller rejects the new one.
 */
bool vb_protocol_finds_stale(struct vb_id *id);

void vb_protocol_disconnect(struct vb_id *id);
void vb_protocol_establish(struct vb_id *id);

/* Each says why the id is not connected, before the program is given `event`. */
void vb_protocol_explain(const struct vb_id *id, enum vb_cm_failure_kind kind, const char *event,
			 int status);
void vb_protocol_explain_silence(const struct vb_id *id, const char *event, int status);
