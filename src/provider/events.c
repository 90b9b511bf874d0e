/* Hands completion events and asynchronous events to the program. */
#include "provider/events.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cancellation.h"
#include "base/quarantine.h"
#include "fabric/sleep.h"
#include "provider/control/cq.h"
#include "provider/control/srq.h"
#include "provider/data/progress.h"
#include "transport/verdict.h"

struct vb_event_queue *vb_event_queue_open(struct vb_soft_context *context)
{
	struct vb_event_queue *queue = malloc(sizeof(*queue));

	if (!queue)
		return NULL;
	*queue = (struct vb_event_queue){ .context = context,
					  .opened_by = getpid(),
					  .references = 1 };

	int err = vb_mailbox_open(&queue->mailbox);

	if (!err)
		return queue;
	free(queue);
	return vb_null(err);
}

static void drop_reference(void *queue)
{
	if (!--((struct vb_event_queue *)queue)->references)
		free(queue);
}

static void stop(struct vb_event_queue *queue)
{
	if (queue->is_stopped)
		return;
	queue->was_blocking = !(fcntl(queue->mailbox.fd, F_GETFL) & O_NONBLOCK);
	queue->is_stopped = true;
	/* A forked child may have inherited a count of its parent's threads. */
	for (unsigned rounds = 0; queue->takers && queue->opened_by == getpid();)
		vb_back_off(&rounds);
}

void vb_event_queue_close(struct vb_event_queue *queue)
{
	stop(queue);
	vb_mailbox_close(&queue->mailbox);
	drop_reference(queue);
}

void vb_events_stop(struct vb_soft_context *context)
{
	stop(context->events);
	/* As on rdma-core, a channel that the program has not destroyed stays open. */
	for (struct vb_list *node; (node = vb_list_take(&context->channels));) {
		stop(vb_container_of(node, struct vb_soft_channel, node)->events);
		vb_membership_release();
	}
}

struct ibv_comp_channel *vb_create_channel(struct ibv_context *context)
{
	vb_membership_hold();

	struct vb_soft_channel *channel = vb_attach_process() ? calloc(1, sizeof(*channel)) : NULL;

	if (!channel || !(channel->events = vb_event_queue_open(vb_soft_context(context)))) {
		int err = errno;

		free(channel);
		vb_membership_release();
		return vb_null(err);
	}
	channel->verbs.fd = channel->events->mailbox.fd;
	pthread_mutex_lock(&context->mutex);
	vb_list_append(&vb_soft_context(context)->channels, &channel->node);
	pthread_mutex_unlock(&context->mutex);
	return &channel->verbs;
}

void vb_destroy_channel(struct ibv_comp_channel *verbs)
{
	struct vb_soft_channel *channel = vb_soft_channel(verbs);
	bool context_is_open = vb_list_linked(&channel->node);

	if (context_is_open) {
		pthread_mutex_lock(&verbs->context->mutex);
		vb_list_remove(&channel->node);
		pthread_mutex_unlock(&verbs->context->mutex);
	}
	vb_event_queue_close(channel->events);
	vb_quarantine_free(channel);
	if (context_is_open)
		vb_membership_release();
}

/* Gives the program an event whose object is `proxy`, while a guard holds `record`. */
typedef void event_reporter(const struct vb_event *message, struct vb_proxy *proxy,
			    struct vb_object *record, void *result);

/*
 * Reports the event if its object still exists, and counts it while the guard keeps it so: the
 * object's destruction then waits for the acknowledgement. Returns 0, ENOMEM or ENOENT.
 */
static int take(struct vb_soft_context *context, const struct vb_event *message,
		event_reporter *report, void *result)
{
	if (message->kind == VB_KINDS) {
		report(message, NULL, NULL, result);
		return 0;
	}
	/* A context that is parked has no objects. */
	if (context->is_lent && !context->events->mailbox.address)
		return ENOENT;

	struct vb_guard *guard = vb_guard_get();

	if (!guard)
		return ENOMEM;

	struct vb_handle handle = { message->kind, message->number, message->serial };
	struct vb_object *record = vb_object_find(guard, context->allocator.arena, handle);
	struct vb_proxy *proxy = record ? vb_proxy_find_for(context, record) : NULL;

	if (proxy)
		report(message, proxy, record, result);
	vb_guard_drop_all(guard);
	if (proxy)
		vb_progress_catch_up();
	return proxy ? 0 : ENOENT;
}

static int take_unless_stopped(struct vb_event_queue *queue, const struct vb_event *message,
			       event_reporter *report, void *result)
{
	VB_NO_CANCELLATION;

	/* Pairs with stop(): either we see its flag, or it sees our count. */
	queue->takers++;

	int err = queue->is_stopped ? ENOENT : take(queue->context, message, report, result);

	queue->takers--;
	return err;
}

static int read_event(struct vb_event_queue *queue, event_reporter *report, void *result)
{
	const struct vb_mailbox *mailbox = &queue->mailbox;
	struct vb_event message;
	int err = ENOENT;

	while (err == ENOENT && !queue->is_stopped) {
		if (!vb_names_file(mailbox->fd, mailbox->file) ||
		    read(mailbox->fd, &message, sizeof(message)) < 0)
			err = queue->is_stopped && errno == EBADF ? ENOENT : errno;
		else
			err = take_unless_stopped(queue, &message, report, result);
	}
	if (err != ENOENT)
		return err;
	if (!queue->was_blocking)
		return EAGAIN;
	/* The kernel leaves such a thread asleep, and programs count on that. */
	pause();
	return EINTR;
}

/* While we count as a taker of a queue that has not stopped, the process stays in its fabric. */
static void begin_waiting(struct vb_event_queue *queue, enum vb_sleep_kind kind)
{
	VB_NO_CANCELLATION;

	queue->references++;
	queue->takers++;
	if (!queue->is_stopped && queue->mailbox.address)
		vb_sleep_begin(kind, queue->mailbox.address);
	queue->takers--;
}

static void end_waiting(void *queue)
{
	vb_sleep_end();
	drop_reference(queue);
}

/* A cancellation point, as read() is on rdma-core. */
static int next_event(struct vb_event_queue *queue, enum vb_sleep_kind kind, event_reporter *report,
		      void *result)
{
	volatile int err = 0;

	begin_waiting(queue, kind);
	pthread_cleanup_push(end_waiting, queue);
	err = read_event(queue, report, result);
	pthread_cleanup_pop(true);
	return err;
}

static void report_completion(const struct vb_event *message VB_UNUSED, struct vb_proxy *proxy,
			      struct vb_object *record VB_UNUSED, void *result)
{
	struct vb_soft_cq *cq = (struct vb_soft_cq *)proxy;

	atomic_fetch_add(&cq->completions_reported, 1);
	*(struct ibv_cq **)result = &cq->verbs;
}

int vb_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq)
{
	return next_event(vb_soft_channel(channel)->events, VB_SLEEP_CQ_EVENT, report_completion,
			  cq);
}

static void report_async(const struct vb_event *message, struct vb_proxy *proxy,
			 struct vb_object *record, void *result)
{
	struct ibv_async_event *event = result;

	event->event_type = message->type;
	if (!proxy) {
		event->element.port_num = (int)message->number;
		return;
	}
	atomic_fetch_add(&proxy->events_reported, 1);
	vb_verdict_announce_event(record);
	if (message->kind == VB_KIND_CQ)
		event->element.cq = &((struct vb_soft_cq *)proxy)->verbs;
	else if (message->kind == VB_KIND_SRQ)
		event->element.srq = &((struct vb_soft_srq *)proxy)->verbs;
	else if (message->type == IBV_EVENT_WQ_FATAL)
		event->element.wq = ((struct vb_soft_qp *)proxy)->work_queue;
	else
		event->element.qp = &((struct vb_soft_qp *)proxy)->verbs;
}

int vb_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return next_event(vb_soft_context(context)->events, VB_SLEEP_ASYNC_EVENT, report_async,
			  event);
}

void vb_events_raise(const struct vb_soft_context *context, enum ibv_event_type type, uint32_t port)
{
	const struct vb_event event = { .number = port, .kind = VB_KINDS, .type = type };

	vb_mailbox_post(context->events->mailbox.address, &event, sizeof(event));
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
		vb_events_withdraw(&proxy->context->events->mailbox, proxy);
		vb_events_await_acks(mutex, cond, acknowledged, proxy->events_reported);
	}
	vb_proxy_free(proxy);
}
