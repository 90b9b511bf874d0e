/* Shows each completion to the checks before the program sees it. */
#include "check/polling.h"

#include <stdlib.h>

#include "check/queues.h"
#include "check/refusal.h"

/* An overrun of a CQ that was large enough was injected, and is not the program's doing. */
VB_COLD static void report_failure(const char *verb, const struct vb_tracked *cq, int err)
{
	VB_FINDING(finding);

	if (err != EOVERFLOW || !cq->cq || !cq->cq->was_overcommitted) {
		vb_check_refused(verb, err);
		return;
	}
	vb_find(&finding, VB_ERROR, "small-cq", "CQ",
		"%s: a CQ of %d entries overran, and completions were lost", verb,
		((const struct ibv_cq *)cq->object)->cqe);
	vb_finding_relate(&finding, "created", &cq->created);
	vb_finding_report(&finding);
}

/* Two threads may count as one, as all that matters is that the count moves. */
static void note_poll(struct vb_checked_cq *cq)
{
	if (!cq)
		return;

	uint32_t polls = atomic_load_explicit(&cq->polls, memory_order_relaxed);

	atomic_store_explicit(&cq->polls, polls + 1, memory_order_relaxed);
	atomic_store_explicit(&cq->poller, pthread_self(), memory_order_relaxed);
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	static const char verb[] = "ibv_poll_cq";
	const struct vb_tracked *tracked = vb_use(verb, cq->context, cq);

	if (!tracked)
		return -EINVAL;

	int taken = tracked->below->poll_cq(cq, count, wc);

	note_poll(tracked->cq);
	if (taken < 0)
		report_failure(verb, tracked, -taken);
	for (int i = 0; i < taken; i++)
		vb_queues_complete(verb, cq->context, &wc[i]);
	return taken;
}

static int after_step(const char *verb, const struct vb_tracked *tracked, int err)
{
	struct ibv_cq_ex *cq = tracked->object;

	note_poll(tracked->cq);
	if (!err)
		vb_queues_complete(verb, cq->context,
				   &(struct ibv_wc){ .wr_id = cq->wr_id,
						     .status = cq->status,
						     .opcode = cq->read_opcode(cq),
						     .qp_num = cq->read_qp_num(cq) });
	else if (err != ENOENT)
		report_failure(verb, tracked, err);
	return err;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	static const char verb[] = "ibv_start_poll";
	const struct vb_tracked *tracked = vb_use_seen(verb, cq);

	return tracked ? after_step(verb, tracked, tracked->cq->below.start_poll(cq, attr))
		       : EINVAL;
}

static int next_poll(struct ibv_cq_ex *cq)
{
	static const char verb[] = "ibv_next_poll";
	const struct vb_tracked *tracked = vb_use_seen(verb, cq);

	return tracked ? after_step(verb, tracked, tracked->cq->below.next_poll(cq)) : EINVAL;
}

static void end_poll(struct ibv_cq_ex *cq)
{
	const struct vb_tracked *tracked = vb_use_seen("ibv_end_poll", cq);

	if (tracked)
		tracked->cq->below.end_poll(cq);
}

bool vb_check_wrap_cq(struct vb_tracked *cq, const struct ibv_cq_init_attr_ex *attr)
{
	struct ibv_cq_ex *verbs = cq->object;

	/* It stays with the record, which queues that outlive their CQ may still point to. */
	if (!cq->cq && !(cq->cq = malloc(sizeof(*cq->cq))))
		return false;
	*cq->cq = (struct vb_checked_cq){ .ignores_overrun =
						  attr->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN };
	if (!vb_cq_has_iterator(verbs))
		return true;
	cq->cq->below = *verbs;
	verbs->start_poll = start_poll;
	verbs->next_poll = next_poll;
	verbs->end_poll = end_poll;
	return true;
}

void vb_check_install_polling(struct vb_ops *ops)
{
	ops->poll_cq = poll_cq;
}
