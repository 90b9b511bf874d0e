/* Completion channels and asynchronous events. */
#pragma once

#include "provider/context.h"

/*
 * A context's or a channel's events. Programs close both while a thread waits for one, so the queue
 * lasts as long as any such thread, and tells it whether the context may still be touched.
 */
struct vb_event_queue {
	struct vb_mailbox mailbox;
	struct vb_soft_context *context;
	pid_t opened_by;
	atomic_uint references;
	atomic_uint takers; /* threads that are finding the object of an event */
	atomic_bool is_stopped;
	bool was_blocking; /* when it was stopped */
};

/* NULL and errno on failure. */
struct vb_event_queue *vb_event_queue_open(struct vb_soft_context *context);
void vb_event_queue_close(struct vb_event_queue *queue);

/* As a context closes: no thread gets an event of it, or of its channels, any more. */
void vb_events_stop(struct vb_soft_context *context);

struct vb_soft_channel {
	struct ibv_comp_channel verbs;
	struct vb_event_queue *events;
	struct vb_list node; /* among its context's, under that one's mutex */
};

static inline struct vb_soft_channel *vb_soft_channel(struct ibv_comp_channel *channel)
{
	return vb_container_of(channel, struct vb_soft_channel, verbs);
}

struct ibv_comp_channel *vb_create_channel(struct ibv_context *context);
void vb_destroy_channel(struct ibv_comp_channel *channel);
int vb_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq);
int vb_get_async_event(struct ibv_context *context, struct ibv_async_event *event);

/* An event of a port, or with port 0 of the device. */
void vb_events_raise(const struct vb_soft_context *context, enum ibv_event_type type,
		     uint32_t port);

/* Takes a retired object's unread events out of a mailbox. */
void vb_events_withdraw(const struct vb_mailbox *mailbox, const struct vb_proxy *proxy);

/* Waits until the program has acknowledged the events that it was given. More will do. */
void vb_events_await_acks(pthread_mutex_t *mutex, pthread_cond_t *cond,
			  const uint32_t *acknowledged, uint32_t reported);

/* The end of a retired object that has asynchronous events: settles them, and frees the proxy. */
void vb_events_finish(struct vb_proxy *proxy, pthread_mutex_t *mutex, pthread_cond_t *cond,
		      const uint32_t *acknowledged);
