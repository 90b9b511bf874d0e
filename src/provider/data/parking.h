/*
 * QPs that wait for a receive, grouped by the queue that they wait for. A parked QP is left alone
 * until that queue's bell rings, so waiting costs nothing. Call with the progress mutex.
 */
#pragma once

#include <stdint.h>

#include "base/list.h"

/* Part of each QP. Zeroed, it is not parked. */
struct vb_parking {
	struct vb_list node, group_node;
	struct vb_parking_group *group;
	uint64_t deadline;
	uint64_t woken_for; /* the queue whose bell ended its last wait, until it has been tried */
};

/* The bell of a queue, which is any number but 0 that tells it from other queues. */
uint32_t vb_parking_bell(uint64_t queue);

/* False if there is no memory. */
bool vb_park(struct vb_parking *qp, uint64_t queue, uint64_t deadline);

/* Does nothing if it is not parked. */
void vb_unpark(struct vb_parking *qp);

bool vb_any_parked(void);

/* Each of the rest unparks some QPs, and hands them to a function of this type. */
typedef void vb_waker(struct vb_parking *qp);

/* The QP that has waited longest for the queue, if there is one. */
void vb_unpark_first(uint64_t queue, vb_waker *wake);

/* The same for each queue that has this bell. False if none has. */
bool vb_unpark_for_bell(uint32_t bell, vb_waker *wake);

/* Those that have been parked for longest. */
void vb_unpark_oldest(unsigned count, vb_waker *wake);

/* Those whose deadline is no later than `time`. */
void vb_unpark_overdue(uint64_t time, vb_waker *wake);
