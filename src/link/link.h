/* Choosing between the two links, and running a send queue on the one chosen. */
#pragma once

#include "link/roce/congestion.h"
#include "link/roce/wire.h"

/* Opens the wire if the settings ask for it. `answered` runs a QP that has had a response. */
bool vb_link_attach(void (*answered)(uint32_t qpn), struct vb_error *error);

/* How large a QP's record has to be, if it would be `size` without the links' own state. */
size_t vb_link_record_size(enum ibv_qp_type type, size_t size);

/* Gives a new record, of that size, its links' state. */
void vb_link_place(struct vb_arena *arena, struct vb_qp_record *qp, size_t size);

/* A QP's attributes in `mask` have been stored, and it is about to enter a new state. */
void vb_link_configure(struct vb_arena *arena, struct vb_qp_record *qp, int mask);

/*
 * Before a QP that has been reset receives again. We repeat packets far sooner than a card does, so
 * one of its last connection may still be in the socket, with a PSN that the next uses too.
 */
void vb_link_drop_stale_packets(void);

/* Nobody is using the QP. */
void vb_link_reset(struct vb_arena *arena, struct vb_qp_record *qp);

/*
 * With the requester's lock. Does what can be done now, and returns whether work is waiting. With
 * `wake_me`, whatever ends the wait wakes this process.
 */
bool vb_link_run(struct vb_requester *requester, bool wake_me);

/* After a run, with no lock: receives what an unreliable QP may have sent to this very host. */
void vb_link_after_run(const struct vb_qp_record *qp);

/* A group has gained a member in this process, or lost one. */
int vb_link_join_group(const uint8_t group[16]);
void vb_link_leave_group(const uint8_t group[16]);
