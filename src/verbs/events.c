/* Taking and acknowledging events. */
#include "devtools/thread_sanitizer.h"
#include "verbs/verbs.h"

static void acknowledge(pthread_mutex_t *mutex, pthread_cond_t *cond, uint32_t *counter,
			unsigned count)
{
	vb_tsan_release((uintptr_t)mutex); /* for whoever destroys the object */
	pthread_mutex_lock(mutex);
	*counter += count;
	pthread_cond_broadcast(cond);
	pthread_mutex_unlock(mutex);
}

VB_EXPORT int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq,
			       void **cq_context)
{
	int err = vb_ops(channel->context)->get_cq_event(channel, cq);

	if (!err)
		*cq_context = (*cq)->cq_context;
	return vb_minus_one_on_error(err);
}

VB_EXPORT void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
	if (vb_check_is_usable("ibv_ack_cq_events", cq->context, cq))
		acknowledge(&cq->mutex, &cq->cond, &cq->comp_events_completed, nevents);
}

VB_EXPORT int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	return vb_minus_one_on_error(vb_ops(context)->get_async_event(context, event));
}

VB_EXPORT void ibv_ack_async_event(struct ibv_async_event *event)
{
	struct ibv_srq *srq = event->element.srq;
	struct ibv_cq *cq = event->element.cq;
	struct ibv_qp *qp = event->element.qp;
	struct ibv_wq *wq = event->element.wq;

	switch (event->event_type) {
	case IBV_EVENT_CQ_ERR:
		acknowledge(&cq->mutex, &cq->cond, &cq->async_events_completed, 1);
		break;
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_SQ_DRAINED:
	case IBV_EVENT_PATH_MIG:
	case IBV_EVENT_PATH_MIG_ERR:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
		acknowledge(&qp->mutex, &qp->cond, &qp->events_completed, 1);
		break;
	case IBV_EVENT_SRQ_ERR:
	case IBV_EVENT_SRQ_LIMIT_REACHED:
		acknowledge(&srq->mutex, &srq->cond, &srq->events_completed, 1);
		break;
	case IBV_EVENT_WQ_FATAL:
		acknowledge(&wq->mutex, &wq->cond, &wq->events_completed, 1);
		break;
	default:
		break;
	}
}
