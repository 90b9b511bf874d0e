/* Follows each request from its post to its completion, and checks it at both. */
#include "check/queues.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "check/fetches.h"
#include "check/in_use.h"

struct vb_list vb_all_queues = VB_LIST_INIT(vb_all_queues);

/* Both are under vb_check_lock. */
static struct vb_hash_table by_number;
static struct vb_queues *waiting;

/* Each device numbers its own QPs, so the number alone is not enough. */
struct vb_queues *vb_queues_find(const struct ibv_context *context, uint32_t number)
{
	for (struct vb_hash_entry *each = vb_hash_find(&by_number, number); each;
	     each = vb_hash_find_next(each)) {
		struct vb_queues *queues = vb_container_of(each, struct vb_queues, by_number);

		if (queues->context == context)
			return queues;
	}
	return NULL;
}

/* The device frees a slot before we hear of it, so there is room for more than it takes. */
static bool ring_init(struct vb_ring *ring, uint32_t depth, uint32_t max_sge, struct ibv_cq *cq)
{
	ring->depth = depth;
	ring->max_sge = max_sge;
	ring->mask = vb_power_of_two(2 * depth) - 1;
	ring->stride = sizeof(struct vb_posted) + max_sge * sizeof(struct ibv_sge);
	ring->cq = vb_tracked_find_alive(cq);
	ring->entries = malloc((ring->mask + 1) * ring->stride);
	return ring->entries;
}

static void count_signaled(struct vb_ring *ring, uint32_t change)
{
	ring->signaled += change;
	if (ring->cq)
		ring->cq->cq->promised += change;
}

static void ring_set_cq(struct vb_ring *ring, struct vb_tracked *cq)
{
	uint32_t signaled = ring->signaled;

	count_signaled(ring, -signaled);
	ring->cq = cq;
	count_signaled(ring, signaled);
}

static void ring_clear(struct vb_ring *ring)
{
	if (ring->head != ring->tail)
		vb_fetches_note_unknown();
	count_signaled(ring, -ring->signaled);
	ring->head = ring->tail;
}

static void join_srq(struct vb_queues *queues, struct vb_queues *srq)
{
	queues->srq = srq;
	srq->has_several_cqs |= srq->users++ && srq->receives.cq != queues->receives.cq;
	ring_set_cq(&srq->receives, srq->has_several_cqs ? NULL : queues->receives.cq);
}

static void free_queues(struct vb_queues *queues)
{
	free(queues->sends.entries);
	free(queues->receives.entries);
	free(queues);
}

bool vb_queues_create(struct vb_tracked *owner, const struct ibv_qp_init_attr_ex *init)
{
	const struct ibv_qp_cap *cap = &init->cap;
	struct vb_queues *queues = calloc(1, sizeof(*queues));

	if (!queues)
		return false;
	if (!ring_init(&queues->sends, cap->max_send_wr, cap->max_send_sge, init->send_cq) ||
	    !ring_init(&queues->receives, cap->max_recv_wr, cap->max_recv_sge, init->recv_cq)) {
		free_queues(queues);
		return false;
	}
	queues->object = owner->object;
	queues->number = owner->number;
	queues->context = owner->context->object;
	queues->pd = init->pd;
	queues->signals_all = init->sq_sig_all;
	queues->has_unseen_cq =
		(init->send_cq && !queues->sends.cq) || (init->recv_cq && !queues->receives.cq);
	/* A QP that we have not seen may take an SRQ's receives, and complete them on any CQ. */
	queues->has_several_cqs = !vb_insight_of(queues->context)->shows_every_object;
	queues->by_number.key = queues->number;
	owner->queues = queues;

	const struct vb_tracked *srq = vb_tracked_find_alive(init->srq);

	vb_spin_lock(&vb_check_lock);
	vb_list_append(&vb_all_queues, &queues->node);
	if (srq && srq->queues)
		join_srq(queues, srq->queues);
	if (queues->number)
		vb_hash_add(&by_number, &queues->by_number);
	vb_spin_unlock(&vb_check_lock);
	return true;
}

static void forget_requests(struct vb_queues *queues, bool has_failed)
{
	ring_clear(&queues->sends);
	ring_clear(&queues->receives);
	/* Nothing tells which of the SRQ's receives went with this QP. */
	if (queues->srq)
		ring_clear(&queues->srq->receives);
	queues->has_failed = has_failed;
	queues->has_lost_mr = queues->has_recovered = false;
}

void vb_queues_reset(struct vb_queues *queues, bool has_failed)
{
	VB_FINDING(finding);

	vb_spin_lock(&vb_check_lock);
	if (queues->has_lost_mr)
		vb_in_use_abandoned(&finding, queues);
	forget_requests(queues, has_failed);
	vb_spin_unlock(&vb_check_lock);
	vb_finding_report(&finding);
}

void vb_queues_note_path(struct vb_queues *queues, const struct ibv_qp_attr *attr, int mask)
{
	struct vb_qp_path *path = &queues->path;

	vb_spin_lock(&vb_check_lock);
	if (mask & IBV_QP_AV)
		path->address = attr->ah_attr;
	if (mask & IBV_QP_DEST_QPN)
		path->peer = attr->dest_qp_num;
	if (mask & IBV_QP_TIMEOUT)
		path->timeout = attr->timeout;
	if (mask & IBV_QP_RETRY_CNT)
		path->retries = attr->retry_cnt;
	if (mask & IBV_QP_RNR_RETRY)
		path->rnr_retries = attr->rnr_retry;
	vb_spin_unlock(&vb_check_lock);
}

void vb_queues_resume(struct vb_queues *queues)
{
	vb_spin_lock(&vb_check_lock);
	queues->has_recovered |= queues->has_failed;
	queues->has_failed = false;
	vb_spin_unlock(&vb_check_lock);
}

bool vb_queues_use(const struct vb_tracked *tracked)
{
	vb_spin_lock(&vb_check_lock);

	bool is_used = tracked->queues && tracked->queues->users;

	if (tracked->kind == VB_TRACKED_CQ) {
		vb_list_for_each(node, &vb_all_queues) {
			const struct vb_queues *each =
				vb_container_of(node, struct vb_queues, node);

			is_used |= each->sends.cq == tracked || each->receives.cq == tracked;
		}
	}
	vb_spin_unlock(&vb_check_lock);
	return is_used;
}

void vb_queues_destroy(struct vb_queues *queues)
{
	if (!queues)
		return;
	vb_queues_reset(queues, true);
	vb_spin_lock(&vb_check_lock);
	vb_list_remove(&queues->node);
	if (queues->srq && !--queues->srq->users)
		queues->srq->receives.cq = NULL;
	vb_hash_remove(&by_number, &queues->by_number);
	for (struct vb_queues **link = &waiting; *link; link = &(*link)->next_waiting) {
		if (*link == queues) {
			*link = queues->next_waiting;
			break;
		}
	}
	vb_spin_unlock(&vb_check_lock);
	free_queues(queues);
}

struct vb_posted *vb_ring_stage(struct vb_ring *ring, uint64_t wr_id, void *caller)
{
	if (ring->tail + ring->staged - ring->head > ring->mask)
		return NULL;

	struct vb_posted *posted = vb_ring_entry(ring, ring->tail + ring->staged++);

	*posted = (struct vb_posted){ .wr_id = wr_id, .caller = caller };
	return posted;
}

void vb_ring_set_sges(const struct vb_ring *ring, struct vb_posted *posted,
		      const struct ibv_sge *sges, size_t count)
{
	posted->sge_count = count <= ring->max_sge ? (uint32_t)count : 0;
	posted->remote.length = 0;
	for (uint32_t i = 0; i < posted->sge_count; i++) {
		posted->sges[i] = sges[i];
		posted->remote.length += sges[i].length;
	}
}

bool vb_posted_inspect(struct vb_finding *finding, const char *verb, bool is_posting,
		       const struct vb_queues *queues, const struct vb_posted *posted,
		       struct vb_digest *digest)
{
	bool is_readable = posted->sge_count;

	for (uint32_t i = 0; i < posted->sge_count; i++)
		is_readable &= vb_buffer_inspect(finding, verb, is_posting, queues->context,
						 &posted->sges[i], digest);
	return is_readable;
}

static void note_written(struct vb_queues *queues, const struct vb_posted *posted)
{
	for (const struct ibv_sge *sge = posted->sges; sge < posted->sges + posted->sge_count;
	     sge++) {
		if (!queues->written_end || sge->addr < queues->written_start)
			queues->written_start = sge->addr;
		queues->written_end = VB_MAX(queues->written_end, sge->addr + sge->length);
	}
}

static void watch(struct vb_queues *queues)
{
	if (queues->is_waiting)
		return;
	queues->is_waiting = true;
	queues->next_waiting = waiting;
	waiting = queues;
}

void vb_queues_commit(struct vb_queues *queues, struct vb_ring *ring, const char *verb)
{
	VB_FINDING(finding);

	vb_spin_lock(&vb_check_lock);
	if (queues->has_failed || queues->has_unseen_cq)
		ring->staged = 0;
	if (vb_unlikely(queues->has_lost_mr))
		vb_in_use_posting(&finding, queues, ring);
	for (uint32_t i = 0; i < ring->staged; i++) {
		struct vb_posted *posted = vb_ring_entry(ring, ring->tail++);
		struct vb_digest *digest = posted->is_written ? NULL : &posted->digest;

		posted->is_watched =
			vb_posted_inspect(&finding, verb, true, queues, posted, digest) && digest;
		if (posted->is_watched)
			watch(queues);
		if (posted->is_written)
			note_written(queues, posted);
		if (posted->remote.lkey)
			vb_buffer_inspect_remote(&finding, verb, queues->context, &posted->remote);
		count_signaled(ring, posted->is_signaled);
	}
	vb_spin_unlock(&vb_check_lock);
	vb_finding_report(&finding);
}

static void check_drainable(struct vb_finding *finding, const char *verb,
			    const struct vb_queues *queues, int err)
{
	const struct vb_ring *ring = &queues->sends;

	if (ring->signaled || !ring->depth || ring->tail - ring->head < ring->depth)
		return;
	vb_find(finding, err == ENOMEM ? VB_ERROR : VB_WARNING, "unsignaled-queue", "QP",
		"%s: the send queue of QP 0x%x is full of %u unsignaled requests; only polling a "
		"signaled one frees their slots, so it can never take another",
		verb, queues->number, ring->depth);
}

static void check_cq_size(struct vb_finding *finding, const char *verb, const struct vb_tracked *cq)
{
	int entries = ((const struct ibv_cq *)cq->object)->cqe;

	if (cq->cq->promised <= (uint32_t)entries || cq->cq->was_overcommitted ||
	    cq->cq->ignores_overrun)
		return;
	cq->cq->was_overcommitted = true;
	if (vb_find(finding, VB_WARNING, "small-cq", "CQ",
		    "%s: outstanding requests can now add %u completions to a CQ of %d entries; "
		    "it overruns unless it is polled in time",
		    verb, cq->cq->promised, entries))
		vb_finding_relate(finding, "created", &cq->created);
}

void vb_queues_confirm(struct vb_queues *queues, struct vb_ring *ring, const char *verb,
		       uint32_t accepted, int err)
{
	VB_FINDING(finding);

	vb_spin_lock(&vb_check_lock);
	if (accepted > ring->staged)
		ring_clear(ring);
	for (; ring->staged > accepted && ring->tail != ring->head; ring->staged--)
		count_signaled(ring, -(uint32_t)vb_ring_entry(ring, --ring->tail)->is_signaled);
	ring->staged = 0;
	if (ring == &queues->sends) {
		if ((int32_t)(queues->answered - ring->tail) > 0)
			queues->answered = ring->tail;
		check_drainable(&finding, verb, queues, err);
	}
	if (ring->cq)
		check_cq_size(&finding, verb, ring->cq);
	vb_spin_unlock(&vb_check_lock);
	vb_finding_report(&finding);
	if (ring == &queues->sends)
		vb_fetches_watch(queues, accepted);
}

static bool may_be_overwritten(const struct vb_queues *queues, const struct vb_posted *posted)
{
	for (const struct ibv_sge *sge = posted->sges; sge < posted->sges + posted->sge_count;
	     sge++) {
		if (sge->addr < queues->written_end &&
		    sge->addr + sge->length > queues->written_start)
			return true;
	}
	return queues->srq && may_be_overwritten(queues->srq, posted);
}

void vb_relate_post(struct vb_finding *finding, const struct vb_posted *posted)
{
	vb_finding_relate(finding, "posted", &(struct vb_stack){ { posted->caller } });
}

/* Some changes are against the rules, yet may do no harm on any card. NULL for the others. */
static const char *why_it_may_be_harmless(const struct vb_queues *queues,
					  const struct vb_posted *posted,
					  const struct vb_digest *now)
{
	if (posted->is_answered || may_be_overwritten(queues, posted))
		return "that is safe only if the peer had already replied to it";
	/* Peers that watch memory reply with a WRITE, which no completion shows. */
	if (posted->remote.lkey && posted->remote.length > 1 && now->body == posted->digest.body)
		return "only in its last byte, so a peer that watches that byte may see it early";
	return NULL;
}

VB_COLD static void find_change(struct vb_finding *finding, const struct vb_queues *queues,
				const struct vb_posted *posted, const struct vb_digest *now)
{
	const char *proviso = why_it_may_be_harmless(queues, posted, now);

	if (vb_find(finding, proviso ? VB_WARNING : VB_ERROR, "changed-buffer", "QP",
		    "the buffer of request 0x%" PRIx64 " on QP 0x%x (%u bytes at 0x%" PRIx64
		    ") changed before its completion was polled; %s",
		    posted->wr_id, queues->number, posted->remote.length,
		    (uint64_t)posted->sges[0].addr,
		    proviso ? proviso : "a card may send the new bytes"))
		vb_relate_post(finding, posted);
}

static void check_unchanged(struct vb_finding *finding, const char *verb,
			    const struct vb_queues *queues, struct vb_posted *posted)
{
	struct vb_digest digest = { 0 };
	VB_FINDING(about_memory);

	if (!posted->is_watched)
		return;

	bool is_readable = vb_posted_inspect(&about_memory, verb, false, queues, posted, &digest);

	posted->is_watched = is_readable && vb_digests_equal(&digest, &posted->digest);
	if (is_readable && !posted->is_watched)
		find_change(finding, queues, posted, &digest);
}

/* What has arrived may be a reply to any send, so only a change before now is surely wrong. */
static void note_arrival(struct vb_finding *finding, const char *verb)
{
	for (; waiting; waiting = waiting->next_waiting) {
		const struct vb_ring *ring = &waiting->sends;

		if (waiting->answered - ring->head > ring->tail - ring->head)
			waiting->answered = ring->head;
		for (; waiting->answered != ring->tail; waiting->answered++) {
			struct vb_posted *posted = vb_ring_entry(ring, waiting->answered);

			check_unchanged(finding, verb, waiting, posted);
			posted->is_answered = true;
		}
		waiting->is_waiting = false;
	}
}

/* The position of the oldest request that this completion can be for, or `tail`. */
static uint32_t find_completed(const struct vb_ring *ring, uint64_t wr_id)
{
	uint32_t position = ring->head;

	while (position != ring->tail && !(vb_ring_entry(ring, position)->is_signaled &&
					   vb_ring_entry(ring, position)->wr_id == wr_id))
		position++;
	return position;
}

static void check_receive_buffers(struct vb_finding *finding, const char *verb,
				  const struct vb_queues *queues, const struct vb_posted *posted)
{
	bool had_finding = finding->check;

	vb_posted_inspect(finding, verb, false, queues, posted, NULL);
	if (finding->check && !had_finding)
		vb_relate_post(finding, posted);
}

/* A completion stands for the unsignaled sends before it too. */
static void complete_send(struct vb_finding *finding, const char *verb, struct vb_queues *queues,
			  uint64_t wr_id)
{
	struct vb_ring *ring = &queues->sends;
	uint32_t last = find_completed(ring, wr_id);

	for (; last != ring->tail && ring->head != last + 1; ring->head++) {
		struct vb_posted *posted = vb_ring_entry(ring, ring->head);

		if (vb_unlikely(posted->lost_mr))
			vb_in_use_completed(finding, queues, posted);
		if (posted->is_written)
			vb_fetch_check(finding, queues, posted);
		else
			check_unchanged(finding, verb, queues, posted);
		count_signaled(ring, -(uint32_t)posted->is_signaled);
	}
}

/* An SRQ's receives complete in any order, so the oldest moves into the gap. */
static void complete_receive(struct vb_finding *finding, const char *verb, struct vb_queues *queues,
			     const struct ibv_wc *wc)
{
	struct vb_ring *ring = &queues->receives;
	uint32_t position = find_completed(ring, wc->wr_id);

	if (position == ring->tail)
		return;

	struct vb_posted *posted = vb_ring_entry(ring, position);

	if (wc->opcode == IBV_WC_RECV) {
		if (vb_unlikely(posted->lost_mr))
			vb_in_use_completed(finding, queues, posted);
		check_receive_buffers(finding, verb, queues, posted);
		vb_fetches_note_written(posted);
	}
	if (position != ring->head)
		memcpy(posted, vb_ring_entry(ring, ring->head), ring->stride);
	ring->head++;
	count_signaled(ring, -1U);
}

/*
 * Unless the provider tells us, a destroyed MR's lkey may now be that of a region which we have not
 * seen. So it is a finding only once the device has refused the request.
 */
VB_COLD static void find_refused_key(struct vb_finding *finding, const struct vb_queues *queues,
				     const struct vb_ring *ring, uint64_t wr_id)
{
	for (uint32_t position = ring->head; position != ring->tail; position++) {
		const struct vb_posted *posted = vb_ring_entry(ring, position);

		for (uint32_t i = 0; posted->wr_id == wr_id && i < posted->sge_count; i++)
			vb_find_deregistered(finding, "a request that failed", queues->context,
					     posted->sges[i].lkey);
	}
}

void vb_queues_complete(const char *verb, struct ibv_context *context, const struct ibv_wc *wc)
{
	bool has_arrived = !wc->status && (wc->opcode & IBV_WC_RECV);
	VB_FINDING(finding);

	if (vb_foreign && wc->status)
		vb_foreign->explain_completion(context, wc);
	vb_spin_lock(&vb_check_lock);

	struct vb_queues *queues = vb_queues_find(context, wc->qp_num);

	if (queues && queues->has_recovered && wc->status == IBV_WC_WR_FLUSH_ERR)
		queues = NULL;
	if (queues && vb_status_may_blame_lkey(wc->status)) {
		vb_in_use_failed(&finding, queues, wc->wr_id);
		if (queues->srq)
			vb_in_use_failed(&finding, queues->srq, wc->wr_id);
	}
	if (queues && vb_status_may_blame_lkey(wc->status) && !vb_insight_of(context)->visit_key) {
		find_refused_key(&finding, queues, &queues->sends, wc->wr_id);
		find_refused_key(&finding, queues, &(queues->srq ? queues->srq : queues)->receives,
				 wc->wr_id);
	}
	if (has_arrived)
		note_arrival(&finding, verb);
	if (queues && wc->status)
		forget_requests(queues, true);
	else if (queues && has_arrived)
		complete_receive(&finding, verb, queues->srq ? queues->srq : queues, wc);
	else if (queues)
		complete_send(&finding, verb, queues, wc->wr_id);
	vb_spin_unlock(&vb_check_lock);
	vb_finding_report(&finding);
}
