/* What a retry costs, and when a requester gives up. Every driver asks here. */
#pragma once

#include "transport/requester.h"

/* The QP's local ACK timeout, or VB_NEVER. */
uint64_t vb_ack_timeout(const struct ibv_qp_attr *attr);

/* How long a card goes on without an answer before its retries are used up, or VB_NEVER. */
uint64_t vb_retry_patience(const struct ibv_qp_attr *attr);

/* The delay that an RNR NAK asks for, from its 5-bit code. */
uint64_t vb_rnr_delay(uint8_t min_rnr_timer);

/*
 * Whether the oldest request should stay queued after an attempt that did not succeed. Attempts are
 * free, so the retry counts become a deadline: the time at which a NIC would have used them up.
 */
bool vb_retry_keeps_waiting(struct vb_requester *requester, enum vb_outcome outcome,
			    uint8_t min_rnr_timer, uint64_t now);

/* The same for a request on the wire, whose peer has said nothing for `silence` nanoseconds. */
bool vb_retry_outlasts_silence(struct vb_requester *requester, uint64_t silence, uint64_t now);

/*
 * Whether a request may be sent again after so many ACK timeouts. They are counted, and not timed,
 * so that a late timer on a busy machine costs no retry.
 */
bool vb_retry_outlasts_timeouts(const struct ibv_qp_attr *attr, unsigned timeouts);
