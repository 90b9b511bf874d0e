/* Keeps the QPs that wait for a receive, by queue and by deadline. */
#include "provider/data/parking.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/random.h"
#include "fabric/layout.h"

/* The QPs that wait for one queue, oldest first. It is never empty. */
struct vb_parking_group {
	struct vb_parking_group *next; /* with the same bell */
	uint64_t queue;
	struct vb_list qps;
};

static struct vb_parking_group *groups[VB_BELLS];
static struct vb_list parked = VB_LIST_INIT(parked);
static uint64_t earliest_deadline = VB_NEVER;

/* Bell 0 is what a queue rings if nobody has ever parked for it. */
uint32_t vb_parking_bell(uint64_t queue)
{
	return 1 + vb_mix(queue) % (VB_BELLS - 1);
}

/* The pointer to the queue's group, which is NULL if it has none. */
static struct vb_parking_group **find(uint64_t queue)
{
	struct vb_parking_group **link = &groups[vb_parking_bell(queue)];

	while (*link && (*link)->queue != queue)
		link = &(*link)->next;
	return link;
}

bool vb_park(struct vb_parking *qp, uint64_t queue, uint64_t deadline)
{
	struct vb_parking_group **link = find(queue);

	if (!*link) {
		if (!(*link = calloc(1, sizeof(**link))))
			return false;
		(*link)->queue = queue;
		vb_list_init(&(*link)->qps);
	}
	qp->group = *link;
	qp->deadline = deadline;
	earliest_deadline = VB_MIN(earliest_deadline, deadline);
	vb_list_append(&qp->group->qps, &qp->group_node);
	vb_list_append(&parked, &qp->node);
	return true;
}

void vb_unpark(struct vb_parking *qp)
{
	struct vb_parking_group *group = qp->group;

	if (!group)
		return;
	qp->group = NULL;
	vb_list_remove(&qp->node);
	vb_list_remove(&qp->group_node);
	if (vb_list_empty(&group->qps)) {
		*find(group->queue) = group->next;
		free(group);
	}
}

bool vb_any_parked(void)
{
	return !vb_list_empty(&parked);
}

static void unpark_leader(struct vb_parking_group *group, vb_waker *wake)
{
	struct vb_parking *qp = vb_container_of(group->qps.next, struct vb_parking, group_node);

	qp->woken_for = group->queue;
	vb_unpark(qp);
	wake(qp);
}

void vb_unpark_first(uint64_t queue, vb_waker *wake)
{
	struct vb_parking_group *group = *find(queue);

	if (group)
		unpark_leader(group, wake);
}

bool vb_unpark_for_bell(uint32_t bell, vb_waker *wake)
{
	bool any = groups[bell];

	for (struct vb_parking_group *group = groups[bell], *next; group; group = next) {
		next = group->next;
		unpark_leader(group, wake);
	}
	return any;
}

void vb_unpark_oldest(unsigned count, vb_waker *wake)
{
	while (count-- && vb_any_parked()) {
		struct vb_parking *qp = vb_container_of(parked.next, struct vb_parking, node);

		vb_unpark(qp);
		wake(qp);
	}
}

void vb_unpark_overdue(uint64_t time, vb_waker *wake)
{
	if (time < earliest_deadline)
		return;
	earliest_deadline = VB_NEVER;
	vb_list_for_each(node, &parked) {
		struct vb_parking *qp = vb_container_of(node, struct vb_parking, node);

		if (qp->deadline > time) {
			earliest_deadline = VB_MIN(earliest_deadline, qp->deadline);
		} else {
			vb_unpark(qp);
			wake(qp);
		}
	}
}
