/* Hands each thing that wakes an IA's worker to the object that it concerns. */
#include "dat/dispatch.h"

#include "dat/cno.h"
#include "dat/completion.h"
#include "dat/ep_state.h"
#include "dat/event_queue.h"
#include "dat/worker.h"

static void serve_completions(struct vb_ia *ia)
{
	struct ibv_cq *cq;
	void *evd;

	if (ibv_get_cq_event(ia->completions, &cq, &evd))
		return;
	ibv_ack_cq_events(cq, 1);
	vb_evd_notified(evd);
}

static void serve_qp_event(struct vb_ep *ep, enum ibv_event_type type)
{
	struct vb_ia *ia = ep->object.ia;

	if (type == IBV_EVENT_COMM_EST) {
		if (ep->link)
			rdma_notify(ep->link->id, type);
		return;
	}
	if (type == IBV_EVENT_QP_LAST_WQE_REACHED) {
		vb_post_async_event(ia, DAT_ASYNC_ERROR_EP_BROKEN, ep->object.handle,
				    DAT_EP_OTHER_ERROR);
		return;
	}
	ia->counters[DCNT_IA_ASYNC_QP_ERROR]++;
	vb_post_async_event(ia, DAT_ASYNC_ERROR_EP_BROKEN, ep->object.handle,
			    DAT_EP_TRANSFER_TO_ERROR);
	vb_connection_break(ep);
}

static void serve_device(struct vb_ia *ia)
{
	struct ibv_async_event event;

	if (ibv_get_async_event(ia->verbs, &event))
		return;
	/* The lock keeps the event's object alive. */
	ibv_ack_async_event(&event);
	switch (event.event_type) {
	case IBV_EVENT_COMM_EST:
	case IBV_EVENT_QP_LAST_WQE_REACHED:
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
		serve_qp_event(event.element.qp->qp_context, event.event_type);
		break;
	case IBV_EVENT_CQ_ERR:
		ia->counters[DCNT_IA_ASYNC_CQ_ERROR]++;
		vb_post_async_event(ia, DAT_ASYNC_ERROR_EVD_OVERFLOW,
				    vb_handle_of(event.element.cq->cq_context),
				    DAT_EVD_OVERFLOW_ERROR);
		break;
	case IBV_EVENT_SRQ_LIMIT_REACHED:
	case IBV_EVENT_SRQ_ERR:
		/* DAT has reasons for an SRQ's events, but no event number. */
		vb_post_async_event(ia, DAT_ASYNC_ERROR_PROVIDER_INTERNAL_ERROR,
				    vb_handle_of(event.element.srq->srq_context),
				    event.event_type == IBV_EVENT_SRQ_ERR
					    ? DAT_SRQ_OTHER_ERROR
					    : DAT_SRQ_LOW_WATERMARK_EVENT);
		break;
	case IBV_EVENT_DEVICE_FATAL:
		vb_post_async_event(ia, DAT_ASYNC_ERROR_IA_CATASTROPHIC, vb_ia_public_handle(ia),
				    DAT_IA_CATASTROPHIC_ERROR);
		break;
	default:
		break;
	}
}

void vb_dispatch(struct vb_ia *ia, unsigned readable)
{
	if (readable & 1U << VB_SOURCE_COMPLETIONS)
		serve_completions(ia);
	if (readable & 1U << VB_SOURCE_DEVICE)
		serve_device(ia);
	if (readable & 1U << VB_SOURCE_CM)
		vb_links_serve(ia);
	vb_links_expire(ia);
	/* This comes last, because the agent may close the IA. */
	vb_cno_call_agent(ia);
}
