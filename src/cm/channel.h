/* Event channels. All of these need the lock. */
#pragma once

#include "cm/id.h"

struct vb_group;

struct vb_cm_event {
	struct rdma_cm_event public;
	struct vb_list node;
	struct vb_id *account; /* whose destruction waits for it: for a request, the listener */
	struct vb_group *group;
	uint8_t private_data[UINT8_MAX];
};

struct rdma_event_channel *vb_channel_create(void);
void vb_channel_destroy(struct rdma_event_channel *channel);

/* Queues an event, whose parameters the caller may still fill in. NULL if memory has run out. */
struct vb_cm_event *vb_channel_post(struct vb_id *account, enum rdma_cm_event_type type,
				    int status);

/* Gives an event the private data that fills a message from `start` on. */
void vb_event_take_private_data(struct vb_cm_event *event, const struct vb_mad *mad, size_t start);

/* Drops the id's queued events, and with a listener's the ids that they would have announced. */
void vb_channel_withdraw(struct vb_id *id);

void vb_channel_withdraw_join(struct vb_id *id, const struct vb_group *group);

/* Moves the id and its queued events. */
void vb_channel_move(struct vb_id *id, struct rdma_event_channel *target);
