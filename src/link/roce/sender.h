/* Putting this process's packets on the wire. */
#pragma once

#include "fabric/layout.h"
#include "link/roce/socket.h"

/* Its `descriptor` is none unless the wire is open. */
extern struct vb_socket vb_wire_socket;

void vb_sender_start(const struct vb_socket *socket, struct vb_wire_record *record);

/* Makes an outbox of the caller's lead to the socket. */
void vb_sender_connect(struct vb_outbox *outbox);

/*
 * An outbox for the calling thread alone, which may have one open at a time. Closing it sends what
 * it holds. Close it before unlocking the requester: that keeps a QP's packets in order.
 */
struct vb_outbox *vb_sender_open_outbox(void);

/* `qpn` is the QP that was sending, or 0. */
void vb_sender_close_outbox(uint32_t qpn, uint64_t now);

/*
 * A poller has only an ACK for a request to `qpn`. If such requests have been getting quick replies
 * and it `may_wait`, the ACK is taken from `responses`, to share a system call with the next reply.
 */
void vb_sender_offer_ack(struct vb_outbox *responses, uint32_t qpn, bool may_wait, uint64_t now);

/* Sends an ACK that has waited too long for its reply by `now`, which may be VB_NEVER. */
void vb_sender_release_ack(uint64_t now);

/* ACKs are sent at once, until quick replies have been seen again. */
void vb_sender_expect_no_reply(void);

void vb_sender_forget(void);
