/* Looks at a CQ or a send queue for --check. */
#include "provider/data/lookout.h"

#include "base/cancellation.h"
#include "provider/control/cq.h"
#include "provider/control/qp.h"

enum {
	NAPS = 100,
	NAP_NANOSECONDS = 50000
};

/* The counters are read without their locks, so the answer may be a moment old. */
__attribute__((no_sanitize("thread"))) bool vb_is_armed_over_completions(struct ibv_cq *cq)
{
	const struct vb_cq_view *view = &vb_soft_cq(cq)->rings;
	const struct vb_cq_record *record = view->record;

	return (uint8_t)record->arming == VB_ARMED_ALWAYS &&
	       (view->sent_head != view->sent_tail || view->bypassed_count ||
		(int32_t)(record->tail - view->received_head) > 0);
}

static bool is_idle(struct vb_requester *requester)
{
	vb_biased_lock(&requester->lock);

	bool is_empty = !vb_requester_oldest(requester);

	vb_biased_unlock(&requester->lock);
	return is_empty;
}

bool vb_has_carried_out_all(struct ibv_qp *qp, bool may_wait)
{
	struct vb_requester *requester = &vb_soft_qp(qp)->requester;

	for (unsigned naps = 0; !is_idle(requester); naps++) {
		if (!may_wait || !requester->qp->on_wire || naps == NAPS)
			return false;

		VB_NO_CANCELLATION;

		nanosleep(&(struct timespec){ .tv_nsec = NAP_NANOSECONDS }, NULL);
		/* This takes no completion, but reads the wire. */
		vb_poll_cq(qp->send_cq, 0, NULL);
	}
	return true;
}
