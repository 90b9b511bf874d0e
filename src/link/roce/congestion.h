/*
 * Congestion control. All the QPs that send to one host fill the same queues on the way and the
 * same socket, so they have one window and one estimate of the round trip, and take turns. A turn
 * is the right to send a few packets, or to ask for as many with a READ.
 *
 * Call with the requester's lock. The lock in here is never held while a packet is built or sent.
 */
#pragma once

#include "base/clock.h"
#include "link/roce/outbox.h"

#define VB_LONGEST_TIMEOUT (64 * VB_MILLISECOND)

/* One QP's part in its peer host's window. It is private to the QP's owner. */
struct vb_share;

/*
 * NULL if there is no memory. `number` is the QP's, and the outbox says how large a window can be.
 */
struct vb_share *vb_share_open(const struct vb_route *route, uint32_t number,
			       const struct vb_outbox *outbox);

/* Takes NULL. */
void vb_share_close(struct vb_share *share);

/*
 * How many packets may be sent now, up to `wanted`, by a QP that has `in_flight` under way. After 0
 * the QP stands in line.
 */
uint32_t vb_share_take_turn(struct vb_share *share, uint32_t in_flight, uint32_t wanted,
			    uint64_t now);

/* At the end of a run: gives back all but `in_flight`, and its place unless it `still_waits`. */
void vb_share_settle(struct vb_share *share, uint32_t in_flight, bool still_waits);

/* When a QP in line with nothing under way gets one packet, if the host goes on saying nothing. */
uint64_t vb_share_scouts_at(const struct vb_share *share);

struct vb_progress_report {
	uint32_t packets;
	uint64_t sent_at; /* when one of them was sent, or earlier; 0 if not known */
	bool is_exact;	  /* the answer is to that very transmission, so it measures a round trip */
	unsigned timeouts; /* that may have come only because the round trip has grown */
};

void vb_share_note_progress(struct vb_share *share, const struct vb_progress_report *report,
			    uint64_t now);

/*
 * A packet was lost, or marked on its way. The window shrinks once for all that were sent with it.
 */
void vb_share_note_congestion(struct vb_share *share);

/* How long to wait for an answer, after so many timeouts in a row. */
uint64_t vb_share_timeout(const struct vb_share *share, unsigned timeouts);

/* Whether the host has answered a packet that was sent after this time, by any QP. */
bool vb_share_is_overtaken(const struct vb_share *share, uint64_t sent_at);

/* When the host last answered any QP. */
uint64_t vb_share_heard_at(const struct vb_share *share);

/* QPs whose turn has come while they were not running. Somebody has to run each. */
extern _Atomic unsigned vb_called_count;

/* The number of one of them, or 0. It needs no requester's lock. */
uint32_t vb_congestion_next_called(void);

/* In a forked child. */
void vb_congestion_forget(void);
