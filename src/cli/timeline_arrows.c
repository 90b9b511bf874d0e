/*
 * Finds the post of the message that filled each receive. A QP finishes its requests in the order
 * of their posts. On the local link the thread that delivers a message finishes its request next,
 * and on the wire both ends know the PSN of its last packet. When in doubt there is no arrow.
 */
#include "cli/timeline.h"
#include "object/qp.h"

/* A refusal follows its posts in the same thread. */
static void mark_refused(struct vb_moment *moment)
{
	const struct vb_trace_event *event = moment->event;
	struct vb_moment **last = event->kind == VB_TRACE_POST || event->kind == VB_TRACE_REFUSED
					  ? &moment->thread->last_post
					  : &moment->thread->last_receive;

	if (event->kind == VB_TRACE_POST || event->kind == VB_TRACE_POST_RECEIVE) {
		moment->next = *last;
		*last = moment;
	} else if (event->kind == VB_TRACE_REFUSED || event->kind == VB_TRACE_RECEIVES_REFUSED) {
		for (uint32_t i = 0; *last && i < event->count; i++, *last = (*last)->next)
			(*last)->is_refused = true;
	}
}

static void queue_post(struct vb_track *qp, struct vb_moment *post)
{
	post->next = NULL;
	if (qp->post_count++)
		qp->last_post->next = post;
	else
		qp->posts = post;
	qp->last_post = post;
}

static struct vb_moment *take_post(struct vb_track *qp, const struct vb_trace_event *finished)
{
	/* All the posts that we have are behind this request: its own is from before the trace. */
	if (!qp->is_in_step && qp->post_count <= finished->count)
		return NULL;
	for (struct vb_moment **link = &qp->posts, *before = NULL; *link;
	     before = *link, link = &before->next) {
		struct vb_moment *post = *link;

		if (post->event->wr_id != finished->wr_id || post->event->code != finished->code)
			continue;
		*link = post->next;
		if (qp->last_post == post)
			qp->last_post = before;
		qp->post_count--;
		qp->is_in_step = true;
		return post;
	}
	return NULL;
}

static uint64_t packet_name(uint32_t sender, uint32_t psn)
{
	return (uint64_t)sender << 32 | psn;
}

static void finish(struct vb_moment *finished, struct vb_hash_table *by_psn)
{
	const struct vb_trace_event *event = finished->event;
	struct vb_moment *arrival = finished->thread->arrivals;

	finished->post = take_post(finished->track, event);
	finished->thread->arrivals = NULL;
	if (!finished->post || (event->flags & VB_TRACE_LOST))
		return;
	finished->by_psn.key = packet_name(event->qpn, event->psn);
	vb_hash_add(by_psn, &finished->by_psn);
	for (; arrival; arrival = arrival->next) {
		const struct vb_trace_event *arrived = arrival->event;

		if (arrived->peer == event->qpn && arrived->time >= finished->post->event->time &&
		    (event->peer == arrived->qpn || event->peer == VB_MULTICAST_QPN))
			arrival->post = finished->post;
	}
}

static struct vb_moment *post_of_packet(struct vb_hash_table *by_psn,
					const struct vb_trace_event *arrived)
{
	for (struct vb_hash_entry *entry =
		     vb_hash_find(by_psn, packet_name(arrived->peer, arrived->psn));
	     entry; entry = vb_hash_find_next(entry)) {
		const struct vb_moment *finished = vb_container_of(entry, struct vb_moment, by_psn);
		uint32_t peer = finished->event->peer;

		if (finished->post->event->time <= arrived->time &&
		    (peer == arrived->qpn || peer == VB_MULTICAST_QPN))
			return finished->post;
	}
	return NULL;
}

static void follow(struct vb_moment *moment, struct vb_hash_table *by_psn)
{
	const struct vb_trace_event *event = moment->event;
	struct vb_track *track = moment->track;

	if (event->kind == VB_TRACE_POST && !moment->is_refused) {
		queue_post(track, moment);
	} else if (event->kind == VB_TRACE_FINISHED) {
		finish(moment, by_psn);
	} else if (event->kind == VB_TRACE_ARRIVAL && !(event->flags & VB_TRACE_BY_WIRE)) {
		moment->next = moment->thread->arrivals;
		moment->thread->arrivals = moment;
	} else if (event->kind == VB_TRACE_CREATE_QP ||
		   (event->kind == VB_TRACE_STATE && event->code == IBV_QPS_RESET)) {
		track->posts = NULL;
		track->post_count = 0;
		track->is_in_step = true;
	}
}

static void leave_alone(struct vb_hash_entry *entry VB_UNUSED)
{
}

void vb_timeline_find_arrows(struct vb_timeline *timeline)
{
	struct vb_moment *const end = timeline->moments + timeline->count;
	struct vb_hash_table by_psn = { 0 };

	for (struct vb_moment *each = timeline->moments; each < end; each++)
		mark_refused(each);
	for (struct vb_moment *each = timeline->moments; each < end; each++)
		follow(each, &by_psn);
	for (struct vb_moment *each = timeline->moments; each < end; each++) {
		if (each->event->kind == VB_TRACE_ARRIVAL &&
		    (each->event->flags & VB_TRACE_BY_WIRE))
			each->post = post_of_packet(&by_psn, each->event);
	}
	vb_hash_clear(&by_psn, leave_alone);
}
