/* The dat_evd_* calls: creating event dispatchers, and dequeuing or waiting for their events. */
#include "dat/evd.h"

#include "dat/cno.h"
#include "dat/completion.h"
#include "dat/event_queue.h"
#include "dat/worker.h"

enum {
	ALL_STREAMS = DAT_EVD_DEFAULT_FLAG | DAT_EVD_SOFTWARE_FLAG | DAT_IB_EVD_EXTENSION_FLAG,
	/* Consumers have come to rely on devices that round a CQ's size up. */
	SPARE_COMPLETIONS = 32,
};

static void release_evd(struct vb_object *object)
{
	struct vb_evd *evd = (struct vb_evd *)object;

	vb_waiters_abort(&evd->waiters);
	vb_cno_attach(NULL, evd);
	vb_evd_free_queued(evd);
	if (evd->cq)
		ibv_destroy_cq(evd->cq);
}

static int cq_size(const struct vb_evd *evd, int64_t entries)
{
	return (int)VB_MIN(entries + SPARE_COMPLETIONS, evd->object.ia->device.max_cqe);
}

static bool make_room(struct vb_evd *evd, int64_t entries)
{
	return !evd->cq || evd->cq->cqe >= cq_size(evd, entries) ||
	       !ibv_resize_cq(evd->cq, cq_size(evd, entries + entries / 2));
}

bool vb_evd_reserve(struct vb_evd *evd, int change)
{
	if (change > 0 && !make_room(evd, (int64_t)evd->length + evd->hidden + change))
		return false;
	evd->hidden += change;
	return true;
}

DAT_RETURN vb_evd_create(struct vb_ia *ia, DAT_COUNT length, DAT_EVD_FLAGS flags,
			 struct vb_evd **created)
{
	struct vb_evd *evd = vb_object_create(ia, DAT_HANDLE_TYPE_EVD, sizeof(*evd), release_evd);

	if (!evd)
		return VB_NO_MEMORY;
	evd->flags = flags;
	evd->length = length;
	vb_list_init(&evd->queue);
	vb_list_init(&evd->waiters);
	if ((flags & (DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG)) &&
	    !(evd->cq = ibv_create_cq(ia->verbs, cq_size(evd, length), evd, ia->completions, 0)))
		return vb_object_abandon(&evd->object, vb_failure(errno));
	*created = evd;
	return DAT_SUCCESS;
}

struct vb_evd *vb_evd_for(const struct vb_ia *ia, DAT_EVD_HANDLE handle, DAT_EVD_FLAGS streams)
{
	struct vb_evd *evd = vb_find_in(ia, handle, DAT_HANDLE_TYPE_EVD);

	return evd && (evd->flags & streams) ? evd : NULL;
}

static bool take_event(struct vb_evd *evd, DAT_EVENT *event)
{
	/* A completion that is no event itself may queue one, so the queue is looked at twice. */
	return vb_evd_take_queued(evd, event) || vb_evd_poll(evd, event) ||
	       vb_evd_take_queued(evd, event);
}

DAT_RETURN vb_dat_evd_dequeue(DAT_EVD_HANDLE handle, DAT_EVENT *event)
{
	VB_LOCKED;
	struct vb_evd *evd = vb_find(handle, DAT_HANDLE_TYPE_EVD);

	if (!evd)
		return VB_BAD_HANDLE(1);
	if (!event)
		return VB_BAD_ARGUMENT(2);
	if (!vb_list_empty(&evd->waiters))
		return VB_BAD_STATE(EVD_WAITER);
	evd->counters[DCNT_EVD_DEQUEUE]++;
	if (take_event(evd, event)) {
		evd->counters[DCNT_EVD_DEQUEUE_FOUND]++;
		return DAT_SUCCESS;
	}
	evd->counters[DCNT_EVD_DEQUEUE_NOT_FOUND]++;
	if (evd == evd->object.ia->async_evd)
		vb_worker_start(evd->object.ia);
	vb_yield_lock();
	/*
	 * The result has no error class, because consumers compare it with the bare type. The same
	 * goes for a wait that expires.
	 */
	return DAT_QUEUE_EMPTY;
}

static bool take_at_threshold(struct vb_evd *evd, DAT_COUNT threshold, DAT_EVENT *event)
{
	if (threshold > 1)
		vb_evd_drain(evd);
	return (threshold == 1 || evd->count >= threshold) && take_event(evd, event);
}

static void sleep_on(struct vb_evd *evd, struct vb_waiter *waiter)
{
	DAT_COUNT before = evd->count;

	vb_evd_watch(evd);
	if (evd->count == before) {
		evd->counters[DCNT_EVD_WAIT_BLOCKED]++;
		vb_waiter_sleep(waiter);
	}
	if (!waiter->aborted)
		vb_evd_unwatch(evd);
}

static DAT_RETURN await_event(struct vb_evd *evd, struct vb_waiter *waiter, DAT_COUNT threshold,
			      DAT_EVENT *event)
{
	do {
		/* Other events come from the worker, which spinning would only hold up. */
		if (!evd->cq || !vb_waiter_spin(waiter)) {
			if (vb_waiter_expired(waiter))
				return DAT_TIMEOUT_EXPIRED;
			if (!vb_worker_start(evd->object.ia))
				return VB_NO_MEMORY;
			sleep_on(evd, waiter);
		}
		if (waiter->aborted)
			return VB_ERROR(DAT_ABORT, DAT_NO_SUBTYPE);
		if (evd->unwaitable)
			return VB_BAD_STATE(EVD_UNWAITABLE);
	} while (!take_at_threshold(evd, threshold, event));
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_evd_wait(DAT_EVD_HANDLE handle, DAT_TIMEOUT timeout, DAT_COUNT threshold,
			   DAT_EVENT *event, DAT_COUNT *more)
{
	VB_LOCKED;
	struct vb_evd *evd = vb_find(handle, DAT_HANDLE_TYPE_EVD);
	DAT_RETURN result = DAT_SUCCESS;

	if (!evd)
		return VB_BAD_HANDLE(1);
	if (threshold < 1 || threshold > evd->length)
		return VB_BAD_ARGUMENT(3);
	if (!event)
		return VB_BAD_ARGUMENT(4);
	if (evd->unwaitable)
		return VB_BAD_STATE(EVD_UNWAITABLE);
	if (!vb_list_empty(&evd->waiters))
		return VB_BAD_STATE(EVD_WAITER);
	evd->counters[DCNT_EVD_WAIT]++;
	if (!take_at_threshold(evd, threshold, event)) {
		struct vb_waiter waiter;

		vb_waiter_begin(&waiter, &evd->waiters, timeout);
		result = await_event(evd, &waiter, threshold, event);
		vb_waiter_end(&waiter);
		if (waiter.aborted)
			return result;
	}
	/* Tells the consumer whether another event is ready, without queueing all of them. */
	if (!result && !evd->count)
		vb_evd_poll(evd, NULL);
	if (more)
		*more = evd->count;
	return result;
}

DAT_RETURN vb_dat_evd_post_se(DAT_EVD_HANDLE handle, const DAT_EVENT *event)
{
	VB_LOCKED;
	struct vb_evd *evd = vb_find(handle, DAT_HANDLE_TYPE_EVD);

	if (!evd || !(evd->flags & DAT_EVD_SOFTWARE_FLAG))
		return VB_BAD_HANDLE(1);
	if (!event || event->event_number != DAT_SOFTWARE_EVENT)
		return VB_BAD_ARGUMENT(2);
	if (evd->count >= evd->length)
		return VB_ERROR(DAT_QUEUE_FULL, DAT_NO_SUBTYPE);
	return vb_evd_post(evd, event) ? DAT_SUCCESS : VB_NO_MEMORY;
}

DAT_RETURN vb_dat_evd_create(DAT_IA_HANDLE ia_handle, DAT_COUNT length, DAT_CNO_HANDLE cno_handle,
			     DAT_EVD_FLAGS flags, DAT_EVD_HANDLE *handle)
{
	VB_LOCKED;
	struct vb_ia *ia = vb_find(ia_handle, DAT_HANDLE_TYPE_IA);
	struct vb_cno *cno = vb_find_in(ia, cno_handle, DAT_HANDLE_TYPE_CNO);
	struct vb_evd *evd = NULL;

	if (!ia)
		return VB_BAD_HANDLE(_IA);
	if (cno_handle && !cno)
		return VB_BAD_HANDLE(_CNO);
	if (length < 1 || length > ia->device.max_cqe)
		return VB_BAD_ARGUMENT(2);
	if (flags & ~ALL_STREAMS)
		return VB_BAD_ARGUMENT(4);
	if (!handle)
		return VB_BAD_ARGUMENT(5);

	DAT_RETURN result = vb_evd_create(ia, length, flags, &evd);

	if (!evd)
		return result;
	vb_cno_attach(cno, evd);
	ia->counters[DCNT_IA_EVD_CREATE]++;
	*handle = evd->object.handle;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_evd_free(DAT_EVD_HANDLE handle)
{
	return vb_free_call(handle, DAT_HANDLE_TYPE_EVD, VB_BAD_HANDLE(1),
			    VB_BAD_STATE(EVD_IN_USE));
}

DAT_RETURN vb_dat_evd_query(DAT_EVD_HANDLE handle, DAT_EVD_PARAM_MASK mask VB_UNUSED,
			    DAT_EVD_PARAM *param)
{
	VB_LOCKED;
	const struct vb_evd *evd = vb_find(handle, DAT_HANDLE_TYPE_EVD);

	if (!evd)
		return VB_BAD_HANDLE(1);
	if (!param)
		return VB_BAD_ARGUMENT(3);
	*param = (DAT_EVD_PARAM){
		.ia_handle = vb_ia_public_handle(evd->object.ia),
		.evd_qlen = evd->length,
		.evd_state = (evd->disabled ? DAT_EVD_STATE_DISABLED : DAT_EVD_STATE_ENABLED) |
			     (evd->unwaitable ? DAT_EVD_STATE_UNWAITABLE : DAT_EVD_STATE_WAITABLE),
		.cno_handle = vb_handle_of(evd->cno),
		.evd_flags = evd->flags,
	};
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_evd_resize(DAT_EVD_HANDLE handle, DAT_COUNT length)
{
	VB_LOCKED;
	struct vb_evd *evd = vb_find(handle, DAT_HANDLE_TYPE_EVD);

	if (!evd)
		return VB_BAD_HANDLE(1);
	if (length < 1 || length > evd->object.ia->device.max_cqe)
		return VB_BAD_ARGUMENT(2);
	vb_evd_drain(evd);
	if (length < evd->count)
		return VB_BAD_STATE(EVD_IN_USE);
	if (!make_room(evd, (int64_t)length + evd->hidden))
		return VB_NO_MEMORY;
	evd->length = length;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_evd_modify_cno(DAT_EVD_HANDLE handle, DAT_CNO_HANDLE cno_handle)
{
	VB_LOCKED;
	struct vb_evd *evd = vb_find(handle, DAT_HANDLE_TYPE_EVD);

	if (!evd)
		return VB_BAD_HANDLE(1);

	struct vb_cno *cno = vb_find_in(evd->object.ia, cno_handle, DAT_HANDLE_TYPE_CNO);

	if (cno_handle && !cno)
		return VB_BAD_HANDLE(_CNO);
	vb_cno_attach(cno, evd);
	return DAT_SUCCESS;
}

static DAT_RETURN set_disabled(DAT_EVD_HANDLE handle, bool disabled)
{
	VB_LOCKED;
	struct vb_evd *evd = vb_find(handle, DAT_HANDLE_TYPE_EVD);

	if (!evd)
		return VB_BAD_HANDLE(1);
	evd->disabled = disabled;
	if (disabled)
		vb_cno_withdraw(evd);
	else if (evd->count)
		vb_cno_trigger(evd);
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_evd_enable(DAT_EVD_HANDLE handle)
{
	return set_disabled(handle, false);
}

DAT_RETURN vb_dat_evd_disable(DAT_EVD_HANDLE handle)
{
	return set_disabled(handle, true);
}

static DAT_RETURN set_unwaitable(DAT_EVD_HANDLE handle, bool unwaitable)
{
	VB_LOCKED;
	struct vb_evd *evd = vb_find(handle, DAT_HANDLE_TYPE_EVD);

	if (!evd)
		return VB_BAD_HANDLE(1);
	evd->unwaitable = unwaitable;
	vb_waiters_wake(&evd->waiters);
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_evd_set_unwaitable(DAT_EVD_HANDLE handle)
{
	return set_unwaitable(handle, true);
}

DAT_RETURN vb_dat_evd_clear_unwaitable(DAT_EVD_HANDLE handle)
{
	return set_unwaitable(handle, false);
}
