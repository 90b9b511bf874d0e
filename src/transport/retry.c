/* Turns a QP's timeout and retry counts into the decision to try again or to give up. */
#include "transport/retry.h"

#include "base/clock.h"
#include "transport/hazards.h"
#include "transport/telling.h"

enum {
	RNR_RETRY_FOREVER = 7,
	ACK_TIMEOUT_UNIT = 4096
};

/* A peer in software may be off the CPU for longer than a small timeout allows. */
#define SHORTEST_SILENCE (200 * VB_MILLISECOND)

uint64_t vb_ack_timeout(const struct ibv_qp_attr *attr)
{
	return attr->timeout ? (uint64_t)ACK_TIMEOUT_UNIT << attr->timeout : VB_NEVER;
}

static unsigned tries_allowed(const struct ibv_qp_attr *attr)
{
	return attr->retry_cnt + 1U;
}

uint64_t vb_retry_patience(const struct ibv_qp_attr *attr)
{
	return attr->timeout ? tries_allowed(attr) * vb_ack_timeout(attr) : VB_NEVER;
}

bool vb_retry_outlasts_timeouts(const struct ibv_qp_attr *attr, unsigned timeouts)
{
	return timeouts < tries_allowed(attr);
}

/* 10, 20, 30, 40, 60, 80, 120 microseconds and so on; code 0 comes after 31. */
uint64_t vb_rnr_delay(uint8_t min_rnr_timer)
{
	unsigned code = min_rnr_timer ? min_rnr_timer : 32;

	if (code == 1)
		return 10 * VB_MICROSECOND;
	return (code % 2 ? 30 : 20) * VB_MICROSECOND << (code / 2 - 1);
}

static uint64_t rnr_patience(const struct ibv_qp_attr *attr, uint8_t min_rnr_timer)
{
	return attr->rnr_retry == RNR_RETRY_FOREVER ? VB_NEVER
						    : attr->rnr_retry * vb_rnr_delay(min_rnr_timer);
}

bool vb_retry_keeps_waiting(struct vb_requester *requester, enum vb_outcome outcome,
			    uint8_t min_rnr_timer, uint64_t now)
{
	const struct ibv_qp_attr *attr = &requester->qp->attr;
	enum vb_consequence consequence = vb_consequence(outcome);

	atomic_store_explicit(&requester->held_up, consequence == VB_TRY_AGAIN,
			      memory_order_relaxed);
	if (consequence == VB_TRY_AGAIN)
		return true;
	if (!vb_is_reliable(requester->qp->type)) {
		vb_hazard_if_dropped(requester, outcome);
		return false;
	}
	if (consequence != VB_RECEIVER_NOT_READY && consequence != VB_SILENCE)
		return false;
	if (consequence != requester->waiting_on) {
		uint64_t patience = consequence == VB_SILENCE ? vb_retry_patience(attr)
							      : rnr_patience(attr, min_rnr_timer);

		vb_tell_waiting(requester, outcome);
		if (consequence == VB_RECEIVER_NOT_READY)
			vb_hazard_if_long_wait(requester, min_rnr_timer);
		requester->waiting_on = consequence;
		requester->give_up_at = patience == VB_NEVER ? VB_NEVER : now + patience;
	}
	return now < requester->give_up_at;
}

bool vb_retry_outlasts_silence(struct vb_requester *requester, uint64_t silence, uint64_t now)
{
	bool is_short = silence < SHORTEST_SILENCE;

	/* A receiver that is not ready may also be slow to say so. */
	if (is_short && requester->waiting_on == VB_RECEIVER_NOT_READY)
		return true;
	return vb_retry_keeps_waiting(requester, VB_NO_ANSWER, 0, now) || is_short;
}
