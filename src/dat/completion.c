/* Polls an EVD's CQ, and turns each verbs completion into a DAT event. */
#include "dat/completion.h"

#include "dat/ep_state.h"
#include "dat/event_queue.h"
#include "dat/peers.h"
#include "dat/post.h"

struct outcome {
	bool is_event;
	/* What the completion does to its EP, or NULL. It runs after the event, to keep their
	 * order. */
	void (*follow_up)(struct vb_ep *ep);
	struct vb_ep *ep;
};

static const struct event_kind {
	int operation; /* from DAT_DTO_EXTENSION_BASE on, the event is an extended one */
	DAT_IB_EXT_TYPE extension;
	DAT_EP_COUNTERS counter; /* of a receive; the next one counts its bytes */
} kinds[] = {
	[VB_SEND] = { .operation = DAT_DTO_SEND },
	[VB_WRITE] = { .operation = DAT_DTO_RDMA_WRITE },
	[VB_READ] = { .operation = DAT_DTO_RDMA_READ },
	[VB_WRITE_IMMEDIATE] = { DAT_IB_DTO_RDMA_WRITE_IMMED,
				 .extension = DAT_IB_RDMA_WRITE_IMMED },
	[VB_FETCH_ADD] = { DAT_IB_DTO_FETCH_ADD, .extension = DAT_IB_FETCH_AND_ADD },
	[VB_COMPARE_SWAP] = { DAT_IB_DTO_CMP_SWAP, .extension = DAT_IB_CMP_AND_SWAP },
	[VB_SEND_DATAGRAM] = { DAT_IB_DTO_SEND_UD, .extension = DAT_IB_UD_SEND },
	[VB_RECEIVE] = { DAT_DTO_RECEIVE, .counter = DCNT_EP_RECV },
	[VB_RECEIVE_DATAGRAM] = { DAT_IB_DTO_RECV_UD, DAT_IB_UD_RECV, DCNT_EP_RECV_UD },
	[VB_RECEIVE_WRITE] = { DAT_IB_DTO_RECV_IMMED, DAT_IB_RDMA_WRITE_IMMED_DATA,
			       DCNT_EP_RECV_RDMA_IMM },
	[VB_RECEIVE_IMMEDIATE] = { DAT_IB_DTO_RECV_MSG_IMMED, DAT_IB_RECV_IMMED_DATA,
				   DCNT_EP_RECV_IMM },
};

static DAT_DTO_COMPLETION_STATUS status_of(const struct ibv_wc *completion)
{
	switch (completion->status) {
	case IBV_WC_SUCCESS:
		return DAT_DTO_SUCCESS;
	case IBV_WC_WR_FLUSH_ERR:
		return DAT_DTO_ERR_FLUSHED;
	case IBV_WC_LOC_LEN_ERR:
		return DAT_DTO_ERR_LOCAL_LENGTH;
	case IBV_WC_LOC_QP_OP_ERR:
		return DAT_DTO_ERR_LOCAL_EP;
	case IBV_WC_LOC_PROT_ERR:
	case IBV_WC_LOC_ACCESS_ERR:
		return DAT_DTO_ERR_LOCAL_PROTECTION;
	case IBV_WC_MW_BIND_ERR:
		return DAT_RMR_OPERATION_FAILED;
	case IBV_WC_BAD_RESP_ERR:
		return DAT_DTO_ERR_BAD_RESPONSE;
	case IBV_WC_REM_ACCESS_ERR:
		return DAT_DTO_ERR_REMOTE_ACCESS;
	case IBV_WC_REM_INV_REQ_ERR:
	case IBV_WC_REM_OP_ERR:
		return DAT_DTO_ERR_REMOTE_RESPONDER;
	case IBV_WC_RNR_RETRY_EXC_ERR:
		return DAT_DTO_ERR_RECEIVER_NOT_READY;
	default:
		return DAT_DTO_ERR_TRANSPORT;
	}
}

static void describe(DAT_EVENT *event, const struct vb_ep *ep, const struct vb_work *work,
		     enum vb_operation operation, const struct ibv_wc *completion)
{
	const struct event_kind *kind = &kinds[operation];
	uint32_t length = operation >= VB_RECEIVE ? completion->byte_len : work->length;

	if (operation == VB_BIND) {
		event->event_number = DAT_RMR_BIND_COMPLETION_EVENT;
		event->event_data.rmr_completion_event_data =
			(DAT_RMR_BIND_COMPLETION_EVENT_DATA){ work->rmr, work->cookie,
							      status_of(completion) };
		return;
	}
	event->event_number = DAT_DTO_COMPLETION_EVENT;
	event->event_data.dto_completion_event_data = (DAT_DTO_COMPLETION_EVENT_DATA){
		.ep_handle = ep->object.handle,
		.user_cookie = work->cookie,
		.status = status_of(completion),
		.transfered_length = completion->status ? 0 : length,
		.operation = kind->operation,
	};
	if (kind->operation < DAT_DTO_EXTENSION_BASE)
		return;
	event->event_number = (DAT_EVENT_NUMBER)DAT_IB_DTO_EVENT;
	*vb_extension_of(event) = (DAT_IB_EXTENSION_EVENT_DATA){
		.type = kind->extension,
		.status = completion->status ? DAT_IB_OP_ERR : DAT_OP_SUCCESS,
		.val.immed.data = operation >= VB_RECEIVE_WRITE ? ntohl(completion->imm_data) : 0,
	};
}

static enum vb_operation received_as(const struct vb_ep *ep, const struct ibv_wc *completion)
{
	if (vb_ep_is_datagram(ep))
		return VB_RECEIVE_DATAGRAM;
	if (completion->status || !(completion->wc_flags & IBV_WC_WITH_IMM))
		return VB_RECEIVE;
	return completion->opcode == IBV_WC_RECV_RDMA_WITH_IMM ? VB_RECEIVE_WRITE
							       : VB_RECEIVE_IMMEDIATE;
}

static struct outcome read_receive(struct vb_ia *ia, struct vb_work *work,
				   const struct ibv_wc *completion, DAT_EVENT *event)
{
	struct vb_ep *ep = work->ep ? work->ep : vb_ep_numbered(ia, completion->qp_num);

	if (ep) {
		enum vb_operation operation = received_as(ep, completion);

		describe(event, ep, work, operation, completion);
		if (!completion->status) {
			ep->counters[kinds[operation].counter]++;
			ep->counters[kinds[operation].counter + 1] += completion->byte_len;
		}
	}
	vb_receive_done(work);
	return (struct outcome){ .is_event = ep, .ep = ep };
}

static struct outcome read_request(struct vb_work *work, const struct ibv_wc *completion,
				   DAT_EVENT *event)
{
	struct outcome outcome = { .ep = work->ep };

	work->ep->requests.completed = work->sequence + 1;
	if (work->operation == VB_FLUSH) {
		outcome.follow_up = vb_connection_flushed;
		return outcome;
	}
	if (work->operation == VB_SEND_DATAGRAM)
		vb_ah_drop(work->ah);
	outcome.is_event = !work->suppressed || completion->status;
	if (outcome.is_event)
		describe(event, work->ep, work, work->operation, completion);
	return outcome;
}

/* Retires the completion's work. If there is to be an event, fills in all of it but its EVD. */
static struct outcome read_completion(struct vb_ia *ia, const struct ibv_wc *completion,
				      DAT_EVENT *event)
{
	struct vb_work *work = (struct vb_work *)(uintptr_t)completion->wr_id;
	struct outcome outcome = work->operation == VB_RECEIVE
					 ? read_receive(ia, work, completion, event)
					 : read_request(work, completion, event);

	if (completion->status && completion->status != IBV_WC_WR_FLUSH_ERR && outcome.ep)
		outcome.follow_up = vb_connection_break;
	return outcome;
}

bool vb_evd_poll(struct vb_evd *evd, DAT_EVENT *event)
{
	struct ibv_wc completion;
	DAT_EVENT spare;

	while (evd->cq && ibv_poll_cq(evd->cq, 1, &completion) > 0) {
		struct outcome outcome =
			read_completion(evd->object.ia, &completion, event ? event : &spare);

		if (outcome.is_event && event)
			event->evd_handle = evd->object.handle;
		else if (outcome.is_event)
			vb_evd_post(evd, &spare);
		if (outcome.follow_up)
			outcome.follow_up(outcome.ep);
		if (outcome.is_event)
			return true;
	}
	return false;
}

void vb_evd_drain(struct vb_evd *evd)
{
	while (evd && vb_evd_poll(evd, NULL))
		;
}

static void arm(struct vb_evd *evd)
{
	if (evd->cq && !evd->armed)
		evd->armed = !ibv_req_notify_cq(evd->cq, 0);
	/* Drain after arming, or a completion could arrive in between and wake nobody. */
	vb_evd_drain(evd);
}

void vb_evd_watch(struct vb_evd *evd)
{
	evd->watchers++;
	arm(evd);
}

void vb_evd_unwatch(struct vb_evd *evd)
{
	evd->watchers--;
}

void vb_evd_notified(struct vb_evd *evd)
{
	evd->armed = false;
	evd->counters[DCNT_EVD_DTO_CALLBACK]++;
	if (evd->watchers)
		arm(evd);
}
