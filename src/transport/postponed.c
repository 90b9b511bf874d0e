/* Keeps what is still on its way in the order in which it is due, and delivers it. */
#include "transport/postponed.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/lifecycle.h"
#include "base/mutex.h"
#include "fabric/service.h"

#define RETRY_PAUSE VB_MILLISECOND

static void on_timer(struct vb_timer *timer);

static struct vb_mutex mutex = VB_MUTEX(VB_RANK_LEAF);
static struct vb_list queue = VB_LIST_INIT(queue);
static struct vb_timer delivery_timer = { .fire = on_timer };

static struct vb_postponed *postponed_of(struct vb_list *node)
{
	return vb_container_of(node, struct vb_postponed, node);
}

void vb_postpone(struct vb_postponed *postponed)
{
	uint64_t due = postponed->due;
	struct vb_list *later = &queue;

	vb_mutex_lock(&mutex);
	while (later->previous != &queue && postponed_of(later->previous)->due > due)
		later = later->previous;
	vb_list_append(later, &postponed->node);
	vb_mutex_unlock(&mutex);
	vb_timer_arm(&delivery_timer, due);
}

/* If none is due by then, `*next_due` says when one is. */
static struct vb_postponed *take_due(uint64_t time, uint64_t *next_due)
{
	struct vb_postponed *first = NULL;

	vb_mutex_lock(&mutex);
	*next_due = vb_list_empty(&queue) ? VB_NEVER : postponed_of(queue.next)->due;
	if (!vb_list_empty(&queue) && *next_due <= time)
		first = postponed_of(vb_list_take(&queue));
	vb_mutex_unlock(&mutex);
	return first;
}

static void on_timer(struct vb_timer *timer)
{
	uint64_t now = vb_now(), next_due;

	for (struct vb_postponed *postponed; (postponed = take_due(now, &next_due));) {
		if (postponed->deliver(postponed)) {
			free(postponed);
			continue;
		}
		postponed->due = now + RETRY_PAUSE;
		vb_postpone(postponed);
	}
	if (next_due != VB_NEVER)
		vb_timer_arm(timer, next_due);
}

static void deliver_all(void)
{
	uint64_t ignored;

	for (struct vb_postponed *postponed; (postponed = take_due(VB_NEVER, &ignored));) {
		postponed->deliver(postponed);
		free(postponed);
	}
}

/* A thread that is not in the child may have been changing the queue. */
static void forget_parents(void)
{
	vb_mutex_reset(&mutex);
	vb_list_init(&queue);
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(
		VB_ROOM_POSTPONED,
		&(struct vb_lifecycle_hooks){ .child = forget_parents, .leave = deliver_all });
	vb_exit_register(VB_ROOM_POSTPONED, deliver_all);
}
