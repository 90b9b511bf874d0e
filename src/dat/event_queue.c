/* An EVD's queue of events, and telling its waiters or its CNO of a new one. */
#include "dat/event_queue.h"

#include <stdlib.h>

#include "dat/cno.h"
#include "dat/worker.h"

struct queued_event {
	struct vb_list node;
	DAT_EVENT event;
};

void vb_cno_trigger(struct vb_evd *evd)
{
	struct vb_cno *cno = evd->cno;

	if (!cno)
		return;
	if (!vb_list_linked(&evd->triggered_node))
		vb_list_append(&cno->triggered, &evd->triggered_node);
	vb_waiters_wake(&cno->waiters);
	if (cno->agent.proxy_agent_func && !cno->agent_due_for) {
		cno->agent_due_for = evd->object.handle;
		cno->object.ia->agents_due = true;
		vb_worker_wake(cno->object.ia);
	}
}

void vb_cno_withdraw(struct vb_evd *evd)
{
	if (vb_list_linked(&evd->triggered_node))
		vb_list_remove(&evd->triggered_node);
}

bool vb_evd_post(struct vb_evd *evd, const DAT_EVENT *event)
{
	if (!evd)
		return false;

	struct vb_ia *ia = evd->object.ia;
	struct queued_event *queued = malloc(sizeof(*queued));

	/* An overflow is reported, but loses nothing while there is memory. */
	if ((!queued || evd->count == evd->length) && evd != ia->async_evd)
		vb_post_async_event(ia, DAT_ASYNC_ERROR_EVD_OVERFLOW, evd->object.handle,
				    DAT_EVD_OVERFLOW_ERROR);
	if (!queued)
		return false;
	queued->event = *event;
	queued->event.evd_handle = evd->object.handle;
	vb_list_append(&evd->queue, &queued->node);
	evd->count++;
	if (!vb_list_empty(&evd->waiters))
		vb_waiters_wake(&evd->waiters);
	else if (!evd->disabled)
		vb_cno_trigger(evd);
	return true;
}

void vb_post_async_event(struct vb_ia *ia, DAT_EVENT_NUMBER number, DAT_HANDLE about,
			 DAT_COUNT reason)
{
	DAT_EVENT event = { .event_number = number,
			    .event_data.asynch_error_event_data = { about, reason } };

	ia->counters[DCNT_IA_ASYNC_ERROR]++;
	vb_evd_post(ia->async_evd, &event);
}

bool vb_evd_take_queued(struct vb_evd *evd, DAT_EVENT *event)
{
	struct vb_list *node = vb_list_take(&evd->queue);

	if (!node)
		return false;

	struct queued_event *queued = vb_container_of(node, struct queued_event, node);

	*event = queued->event;
	free(queued);
	if (!--evd->count)
		vb_cno_withdraw(evd);
	return true;
}

void vb_evd_free_queued(struct vb_evd *evd)
{
	for (struct vb_list *node; (node = vb_list_take(&evd->queue));)
		free(vb_container_of(node, struct queued_event, node));
}

static bool is_connection_event(const DAT_EVENT *event)
{
	int number = event->event_number;

	return (number >= DAT_CONNECTION_EVENT_ESTABLISHED &&
		number <= DAT_CONNECTION_EVENT_UNREACHABLE) ||
	       (number >= DAT_IB_UD_CONNECTION_EVENT_ESTABLISHED &&
		number <= DAT_IB_UD_CONNECTION_ERROR_EVENT);
}

void vb_evd_forget_data(struct vb_evd *evd, DAT_EP_HANDLE ep)
{
	vb_list_for_each(node, &evd->queue) {
		DAT_EVENT *event = &vb_container_of(node, struct queued_event, node)->event;
		DAT_CONNECTION_EVENT_DATA *data = &event->event_data.connect_event_data;

		if (is_connection_event(event) && data->ep_handle == ep)
			*data = (DAT_CONNECTION_EVENT_DATA){ .ep_handle = ep };
	}
}
