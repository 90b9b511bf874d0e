#include "provider/events.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/quarantine.h"
#include "provider/cq.h"
#include "provider/progress.h"
#include "provider/srq.h"
#include "transport/verdict.h"

struct ibv_comp_channel *vb_create_channel(struct ibv_context *context VB_UNUSED)
{
	struct vb_soft_channel *channel = vb_attach_process() ? calloc(1, sizeof(*channel)) : NULL;

	if (!channel)
		return NULL;

	int err = vb_mailbox_open(&channel->mailbox);

	if (err) {
		free(channel);
		return vb_null(err);
	}
	channel->verbs.fd = channel->mailbox.fd;
	return &channel->verbs;
}

void vb_destroy_channel(struct ibv_comp_channel *channel)
{
	vb_mailbox_close(&vb_soft_channel(channel)->mailbox);
	vb_quarantine_free(vb_soft_channel(channel));
}

/* Stands for the object of an event that has none. */
static struct vb_proxy whole_device;

/*
 * Reads until an event's object still exists, and counts the event while the guard keeps it so: its
 * destruction then waits for the acknowledgement. NULL and errno on failure.
 */
static struct vb_proxy *next_event(struct ibv_context *verbs, int fd, struct vb_event *event,
				   bool is_completion)
{
	struct vb_soft_context *context = vb_soft_context(verbs);
	struct vb_guard *guard = vb_guard_get();
	struct vb_proxy *proxy = NULL;

	if (!guard)
		return vb_null(ENOMEM);
	while (!proxy) {
		if (read(fd, event, sizeof(*event)) < 0)
			return NULL;
		if (event->kind == VB_KINDS)
			return &whole_device;

		struct vb_handle handle = { event->kind, event->number, event->serial };
		struct vb_object *record = vb_object_find(guard, context->allocator.arena, handle);

		proxy = record ? vb_proxy_find_for(context, record) : NULL;
		if (proxy)
			atomic_fetch_add(
				is_completion ? &((struct vb_soft_cq *)proxy)->completions_reported
					      : &proxy->events_reported,
				1);
		if (proxy && !is_completion)
			vb_verdict_announce_event(record);
		vb_guard_drop_all(guard);
	}
	return proxy;
}

int vb_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq)
{
	struct vb_event event;
	struct vb_proxy *proxy = next_event(channel->context, channel->fd, &event, true);

	if (!proxy)
		return errno;
	*cq = &((struct vb_soft_cq *)proxy)->verbs;
	vb_progress_catch_up();
	return 0;
}

int vb_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	struct vb_event message;
	struct vb_proxy *proxy = next_event(context, context->async_fd, &message, false);

	if (!proxy)
		return errno;
	event->event_type = message.type;
	if (proxy == &whole_device)
		event->element.port_num = (int)message.number;
	else if (message.kind == VB_KIND_CQ)
		event->element.cq = &((struct vb_soft_cq *)proxy)->verbs;
	else if (message.kind == VB_KIND_SRQ)
		event->element.srq = &((struct vb_soft_srq *)proxy)->verbs;
	else if (message.type == IBV_EVENT_WQ_FATAL)
		event->element.wq = ((struct vb_soft_qp *)proxy)->work_queue;
	else
		event->element.qp = &((struct vb_soft_qp *)proxy)->verbs;
	return 0;
}

void vb_events_raise(const struct vb_soft_context *context, enum ibv_event_type type, uint32_t port)
{
	const struct vb_event event = { .number = port, .kind = VB_KINDS, .type = type };

	vb_mailbox_post(context->events.address, &event, sizeof(event));
}

static bool is_about(const void *event, const void *proxy)
{
	return ((const struct vb_event *)event)->serial ==
	       ((const struct vb_proxy *)proxy)->handle.serial;
}

void vb_events_withdraw(const struct vb_mailbox *mailbox, const struct vb_proxy *proxy)
{
	vb_mailbox_withdraw(mailbox, sizeof(struct vb_event), is_about, proxy);
}

void vb_events_await_acks(pthread_mutex_t *mutex, pthread_cond_t *cond,
			  const uint32_t *acknowledged, uint32_t reported)
{
	pthread_mutex_lock(mutex);
	while ((int32_t)(reported - *acknowledged) > 0)
		pthread_cond_wait(cond, mutex);
	pthread_mutex_unlock(mutex);
}

void vb_events_finish(struct vb_proxy *proxy, pthread_mutex_t *mutex, pthread_cond_t *cond,
		      const uint32_t *acknowledged)
{
	if (!vb_proxy_is_inherited(proxy)) {
		vb_events_withdraw(&proxy->context->events, proxy);
		vb_events_await_acks(mutex, cond, acknowledged, proxy->events_reported);
	}
	vb_proxy_free(proxy);
}
