/* Counts the events that the program takes, and compares that with its acknowledgements. */
#include "check/events.h"

#include <unistd.h>

#include "check/queues.h"
#include "check/refusal.h"
#include "check/sleeping.h"

/* How many events of one kind an object has given out, and how many were acknowledged. */
struct event_count {
	const char *kind;
	pthread_mutex_t *mutex;
	uint32_t *acknowledged;
	uint32_t taken;
};

#define ASYNCHRONOUS(object, member) \
	((struct event_count){ "asynchronous", &(object)->mutex, &(object)->member, taken })

static int event_counts_of(const struct vb_tracked *tracked, struct event_count counts[2])
{
	uint32_t taken = tracked->asynchronous_events;
	struct ibv_cq *cq = tracked->object;

	switch (tracked->kind) {
	case VB_TRACKED_CQ:
		counts[0] = ASYNCHRONOUS(cq, async_events_completed);
		counts[1] =
			(struct event_count){ "completion", &cq->mutex, &cq->comp_events_completed,
					      tracked->completion_events };
		return 2;
	case VB_TRACKED_QP:
		counts[0] = ASYNCHRONOUS((struct ibv_qp *)tracked->object, events_completed);
		return 1;
	case VB_TRACKED_SRQ:
		counts[0] = ASYNCHRONOUS((struct ibv_srq *)tracked->object, events_completed);
		return 1;
	case VB_TRACKED_WQ:
		counts[0] = ASYNCHRONOUS((struct ibv_wq *)tracked->object, events_completed);
		return 1;
	default:
		return 0;
	}
}

static int32_t unacknowledged(const struct event_count *events)
{
	pthread_mutex_lock(events->mutex);

	int32_t count = (int32_t)(events->taken - *events->acknowledged);

	pthread_mutex_unlock(events->mutex);
	return count;
}

static void report(const struct vb_tracked *tracked, const struct event_count *events,
		   int32_t missing, const char *verb)
{
	const char *kind = vb_tracked_kind_name(tracked->kind);
	VB_FINDING(finding);

	vb_find(&finding, verb ? VB_ERROR : VB_WARNING, "unacknowledged-events", kind,
		"%s events of this %s: %u taken, %u acknowledged; %s would wait for ever",
		events->kind, kind, events->taken, events->taken - (uint32_t)missing,
		verb ? verb : "destroying it");
	if (verb)
		vb_finding_relate(&finding, "created", &tracked->created);
	vb_finding_report_at(&finding, verb ? NULL : &tracked->created);
}

static void await_acknowledgement(const char *verb, const struct vb_tracked *tracked,
				  const struct event_count *events)
{
	for (int waited = 0;
	     unacknowledged(events) > 0 && waited < VB_ACKNOWLEDGEMENT_SECONDS * 1000; waited++)
		usleep(1000);

	int32_t missing = unacknowledged(events);

	if (!missing)
		return;
	report(tracked, events, missing, verb);
	pthread_mutex_lock(events->mutex);
	*events->acknowledged = events->taken;
	pthread_mutex_unlock(events->mutex);
}

void vb_check_events_before_destroying(const char *verb, struct vb_tracked *tracked)
{
	struct event_count counts[2];
	int count = tracked->creator == getpid() ? event_counts_of(tracked, counts) : 0;

	/* That destruction fails before it waits for anything. */
	if (count && vb_queues_use(tracked))
		return;
	for (int i = 0; i < count; i++)
		await_acknowledgement(verb, tracked, &counts[i]);
}

void vb_check_events_left(const struct vb_tracked *tracked)
{
	struct event_count counts[2];
	int count = event_counts_of(tracked, counts);

	for (int i = 0; i < count; i++) {
		int32_t missing = counts[i].taken ? unacknowledged(&counts[i]) : 0;

		if (missing > 0)
			report(tracked, &counts[i], missing, NULL);
	}
}

/* Having no event yet is no refusal. */
static int waiting_result(const char *verb, int err)
{
	return err == EAGAIN || err == EINTR ? err : vb_check_result(verb, err);
}

static int get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq)
{
	static const char verb[] = "ibv_get_cq_event";
	const struct vb_tracked *tracked = vb_use(verb, channel->context, channel);

	if (!tracked)
		return EINVAL;

	int err = vb_sleeping_before_event(channel);

	if (!err)
		err = tracked->below->get_cq_event(channel, cq);

	struct vb_tracked *subject = err ? NULL : vb_tracked_find_alive(*cq);

	if (subject)
		subject->completion_events++;
	return waiting_result(verb, err);
}

static const void *subject_of(const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_DEVICE_FATAL:
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_SM_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
	case IBV_EVENT_GID_CHANGE:
		return NULL;
	default:
		return event->element.qp; /* or its like: the union's pointers overlap */
	}
}

static int get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	static const char verb[] = "ibv_get_async_event";
	const struct vb_tracked *tracked = vb_use(verb, context, context);

	if (!tracked)
		return EINVAL;

	int err = tracked->below->get_async_event(context, event);
	struct vb_tracked *subject = err ? NULL : vb_tracked_find_alive(subject_of(event));

	if (subject)
		subject->asynchronous_events++;
	return waiting_result(verb, err);
}

void vb_check_install_events(struct vb_ops *ops)
{
	ops->get_cq_event = get_cq_event;
	ops->get_async_event = get_async_event;
}
