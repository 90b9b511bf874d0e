/* Turns DAT's data transfer operations into verbs work requests, and posts them. */
#include "dat/post.h"

#include <stdlib.h>

#include "dat/completion.h"
#include "dat/ep_state.h"
#include "dat/peers.h"

#define QUEUE_IS_FULL VB_ERROR(DAT_INSUFFICIENT_RESOURCES, DAT_RESOURCE_CREDITS)
#define TOO_LONG VB_ERROR(DAT_LENGTH_ERROR, DAT_NO_SUBTYPE)

static const struct request_kind {
	enum ibv_wr_opcode opcode;
	DAT_EP_COUNTERS counter;
	bool counts_bytes; /* in the counter after that one */
} kinds[] = {
	[VB_SEND] = { IBV_WR_SEND, DCNT_EP_POST_SEND, true },
	[VB_WRITE] = { IBV_WR_RDMA_WRITE, DCNT_EP_POST_WRITE, true },
	[VB_READ] = { IBV_WR_RDMA_READ, DCNT_EP_POST_READ, true },
	[VB_WRITE_IMMEDIATE] = { IBV_WR_RDMA_WRITE_WITH_IMM, DCNT_EP_POST_WRITE_IMM, true },
	[VB_FETCH_ADD] = { IBV_WR_ATOMIC_FETCH_AND_ADD, DCNT_EP_POST_FETCH_ADD, false },
	[VB_COMPARE_SWAP] = { IBV_WR_ATOMIC_CMP_AND_SWP, DCNT_EP_POST_CMP_SWAP, false },
	[VB_SEND_DATAGRAM] = { IBV_WR_SEND, DCNT_EP_POST_SEND_UD, true },
};

/* A consumer's segments as verbs takes them. */
struct gathered {
	struct ibv_sge list[VB_MOST_SEGMENTS];
	int count;
	uint64_t length;
};

/* Takes at most `limit` bytes. Empty segments are left out: to some devices they mean 2 GiB. */
static DAT_RETURN gather(struct gathered *into, const DAT_LMR_TRIPLET *segments, DAT_COUNT count,
			 DAT_COUNT most, uint64_t limit)
{
	into->count = 0;
	into->length = 0;
	if (count < 0 || count > most)
		return VB_BAD_ARGUMENT(2);
	if (count && !segments)
		return VB_BAD_ARGUMENT(3);
	for (const DAT_LMR_TRIPLET *each = segments; count--; each++) {
		uint32_t length = (uint32_t)VB_MIN(each->segment_length, limit - into->length);

		if (length)
			into->list[into->count++] = (struct ibv_sge){ each->virtual_address, length,
								      each->lmr_context };
		into->length += length;
	}
	return DAT_SUCCESS;
}

static bool is_full(const struct vb_ep *ep)
{
	return ep->requests.posted - ep->requests.completed >= (uint64_t)ep->attr.max_request_dtos;
}

/*
 * A disconnected EP accepts work, which is then flushed. A passive EP may post before its
 * ESTABLISHED event, because its peer's first message can arrive earlier.
 */
static DAT_RETURN check_can_post(struct vb_ep *ep, enum vb_operation operation)
{
	if (vb_ep_is_datagram(ep) != (operation == VB_SEND_DATAGRAM))
		return VB_BAD_HANDLE(_EP);
	if (!vb_ep_is_datagram(ep) && ep->state != DAT_EP_STATE_CONNECTED &&
	    ep->state != DAT_EP_STATE_COMPLETION_PENDING && ep->state != DAT_EP_STATE_DISCONNECTED)
		return vb_ep_wrong_state(ep);
	if (!ep->parts.request_evd)
		return VB_BAD_STATE(EP_EVD_REQUEST);
	if (is_full(ep))
		vb_evd_drain(ep->parts.request_evd);
	return is_full(ep) ? QUEUE_IS_FULL : DAT_SUCCESS;
}

/* Fills in the next record. It is not in use until the caller increments `posted`. */
static struct vb_work *next_record(struct vb_ep *ep, enum vb_operation operation,
				   DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
	struct vb_work *work = &ep->requests.ring[ep->requests.posted & ep->requests.mask];

	*work = (struct vb_work){ .operation = operation,
				  .suppressed = flags & DAT_COMPLETION_SUPPRESS_FLAG,
				  .cookie = cookie,
				  .ep = ep,
				  .sequence = ep->requests.posted };
	return work;
}

static unsigned send_flags(DAT_COMPLETION_FLAGS flags)
{
	return (flags & DAT_COMPLETION_SUPPRESS_FLAG ? 0 : IBV_SEND_SIGNALED) |
	       (flags & DAT_COMPLETION_BARRIER_FENCE_FLAG ? IBV_SEND_FENCE : 0);
}

static DAT_RETURN set_datagram_target(struct vb_work *work, const DAT_IB_ADDR_HANDLE *destination,
				      struct ibv_send_wr *wr)
{
	if (!(work->ah = vb_ah_find(work->ep, destination)))
		return VB_BAD_HANDLE(4);
	if (work->length > vb_ia_mtu(work->ep->object.ia))
		return TOO_LONG;
	wr->wr.ud.ah = work->ah->verbs;
	wr->wr.ud.remote_qpn = destination->qpn;
	wr->wr.ud.remote_qkey = RDMA_UDP_QKEY;
	/*
	 * Even a suppressed send is signaled, as its completion says when a freed AH can be
	 * destroyed.
	 */
	wr->send_flags = (wr->send_flags & ~IBV_SEND_FENCE) | IBV_SEND_SIGNALED;
	return DAT_SUCCESS;
}

static DAT_RETURN set_target(struct vb_work *work, const struct vb_request *request,
			     uint64_t length, struct ibv_send_wr *wr)
{
	const DAT_RMR_TRIPLET *remote = request->remote;

	if (request->flags & DAT_COMPLETION_SOLICITED_WAIT_FLAG &&
	    (wr->opcode == IBV_WR_SEND || wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM))
		wr->send_flags |= IBV_SEND_SOLICITED;
	if (length > work->ep->object.ia->port_attr.max_msg_sz)
		return TOO_LONG;
	if (request->operation == VB_SEND)
		return DAT_SUCCESS;
	if (request->operation == VB_SEND_DATAGRAM)
		return set_datagram_target(work, request->destination, wr);
	if (!remote)
		return VB_BAD_ARGUMENT(5);
	if (length > remote->segment_length)
		return TOO_LONG;
	if (request->operation == VB_FETCH_ADD || request->operation == VB_COMPARE_SWAP) {
		wr->wr.atomic.remote_addr = remote->virtual_address;
		wr->wr.atomic.rkey = remote->rmr_context;
		wr->wr.atomic.compare_add = request->operand;
		wr->wr.atomic.swap = request->swap;
		return length == sizeof(uint64_t) ? DAT_SUCCESS : TOO_LONG;
	}
	wr->wr.rdma.remote_addr = remote->virtual_address;
	wr->wr.rdma.rkey = remote->rmr_context;
	wr->imm_data = htonl((uint32_t)request->operand);
	return DAT_SUCCESS;
}

static uint64_t byte_limit(const struct vb_request *request)
{
	if (request->operation == VB_FETCH_ADD || request->operation == VB_COMPARE_SWAP)
		return sizeof(uint64_t);
	return request->operation == VB_READ && request->remote ? request->remote->segment_length
								: UINT64_MAX;
}

DAT_RETURN vb_post_request(DAT_EP_HANDLE handle, const struct vb_request *request)
{
	const struct request_kind *kind = &kinds[request->operation];
	struct vb_ep *ep = vb_find(handle, DAT_HANDLE_TYPE_EP);
	struct gathered local;

	if (!ep)
		return VB_BAD_HANDLE(_EP);

	DAT_RETURN result = check_can_post(ep, request->operation);

	if (result || (result = gather(&local, request->segments, request->count,
				       vb_request_segments(&ep->attr), byte_limit(request))))
		return result;

	struct vb_work *work = next_record(ep, request->operation, request->cookie, request->flags);
	struct ibv_send_wr *refused, wr = { .wr_id = (uintptr_t)work,
					    .sg_list = local.list,
					    .num_sge = local.count,
					    .opcode = kind->opcode,
					    .send_flags = send_flags(request->flags) };

	work->length = (uint32_t)local.length;
	if ((result = set_target(work, request, local.length, &wr)))
		return result;

	int err = ibv_post_send(ep->qp, &wr, &refused);

	if (err)
		return vb_failure(err);
	ep->requests.posted++;
	if (work->ah)
		work->ah->holders++;
	ep->counters[kind->counter]++;
	if (kind->counts_bytes)
		ep->counters[kind->counter + 1] += local.length;
	return DAT_SUCCESS;
}

DAT_RETURN vb_post_bind(struct vb_ep *ep, DAT_RMR_HANDLE rmr, struct ibv_mw *mw,
			const struct ibv_mw_bind_info *binding, DAT_RMR_COOKIE cookie,
			DAT_COMPLETION_FLAGS flags)
{
	DAT_RETURN result = check_can_post(ep, VB_BIND);

	if (result)
		return result;

	struct vb_work *work = next_record(ep, VB_BIND, cookie, flags);
	struct ibv_mw_bind bind = { (uintptr_t)work, send_flags(flags), *binding };

	work->rmr = rmr;

	int err = ibv_bind_mw(ep->qp, mw, &bind);

	if (err)
		return vb_failure(err);
	ep->requests.posted++;
	return DAT_SUCCESS;
}

/* An empty write needs no key, and the peer's consumer sees nothing of it. */
bool vb_post_flush(struct vb_ep *ep)
{
	struct vb_work *work = next_record(ep, VB_FLUSH, (DAT_DTO_COOKIE){ 0 }, 0);
	struct ibv_send_wr *refused, wr = { .wr_id = (uintptr_t)work,
					    .opcode = IBV_WR_RDMA_WRITE,
					    .send_flags = IBV_SEND_SIGNALED };

	if (ibv_post_send(ep->qp, &wr, &refused))
		return false;
	ep->requests.posted++;
	return true;
}

DAT_RETURN vb_dat_ep_post_send(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
			       DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags)
{
	VB_LOCKED;

	return vb_post_request(
		ep, &(struct vb_request){ VB_SEND, count, segments, cookie, .flags = flags });
}

DAT_RETURN vb_dat_ep_post_rdma_read(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
				    DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
				    DAT_COMPLETION_FLAGS flags)
{
	VB_LOCKED;

	return vb_post_request(ep, &(struct vb_request){ VB_READ, count, segments, cookie, flags,
							 .remote = remote });
}

DAT_RETURN vb_dat_ep_post_rdma_write(DAT_EP_HANDLE ep, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
				     DAT_DTO_COOKIE cookie, const DAT_RMR_TRIPLET *remote,
				     DAT_COMPLETION_FLAGS flags)
{
	VB_LOCKED;

	return vb_post_request(ep, &(struct vb_request){ VB_WRITE, count, segments, cookie, flags,
							 .remote = remote });
}

static struct vb_work *take_receive_record(struct vb_receives *pool)
{
	struct vb_work *work = pool->free;

	if (work) {
		pool->free = work->next_free;
	} else if ((work = malloc(sizeof(*work)))) {
		*work = (struct vb_work){ .operation = VB_RECEIVE,
					  .pool = pool,
					  .next_made = pool->made };
		pool->made = work;
	}
	pool->posted += work != NULL;
	return work;
}

void vb_receives_free(struct vb_receives *pool)
{
	for (struct vb_work *work = pool->made, *next; work; work = next) {
		next = work->next_made;
		free(work);
	}
	*pool = (struct vb_receives){ 0 };
}

/* Posts to the EP, or to the SRQ if `ep` is NULL. */
static DAT_RETURN post_receive(struct vb_ep *ep, struct vb_srq *srq, struct gathered *local,
			       DAT_DTO_COOKIE cookie)
{
	struct vb_work *work = take_receive_record(ep ? &ep->receives : &srq->receives);
	struct ibv_recv_wr *refused, wr = { (uintptr_t)work, NULL, local->list, local->count };

	if (!work)
		return VB_NO_MEMORY;
	work->ep = ep;
	work->cookie = cookie;

	int err = ep ? ibv_post_recv(ep->qp, &wr, &refused)
		     : ibv_post_srq_recv(srq->srq, &wr, &refused);

	if (err)
		vb_receive_done(work);
	return err ? vb_failure(err) : DAT_SUCCESS;
}

DAT_RETURN vb_dat_ep_post_recv(DAT_EP_HANDLE handle, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
			       DAT_DTO_COOKIE cookie, DAT_COMPLETION_FLAGS flags VB_UNUSED)
{
	VB_LOCKED;
	struct vb_ep *ep = vb_find(handle, DAT_HANDLE_TYPE_EP);
	struct gathered local;

	if (!ep)
		return VB_BAD_HANDLE(_EP);
	if (ep->parts.srq || !ep->parts.receive_evd)
		return VB_BAD_STATE(EP_EVD_RECV);
	if (ep->receives.posted >= ep->attr.max_recv_dtos)
		vb_evd_drain(ep->parts.receive_evd);
	if (ep->receives.posted >= ep->attr.max_recv_dtos)
		return QUEUE_IS_FULL;

	DAT_RETURN result = gather(&local, segments, count, ep->attr.max_recv_iov, UINT64_MAX);

	if (result || (result = post_receive(ep, NULL, &local, cookie)))
		return result;
	ep->counters[DCNT_EP_POST_RECV]++;
	ep->counters[DCNT_EP_POST_RECV_DATA] += local.length;
	return DAT_SUCCESS;
}

DAT_RETURN vb_dat_srq_post_recv(DAT_SRQ_HANDLE handle, DAT_COUNT count, DAT_LMR_TRIPLET *segments,
				DAT_DTO_COOKIE cookie)
{
	VB_LOCKED;
	struct vb_srq *srq = vb_find(handle, DAT_HANDLE_TYPE_SRQ);
	struct gathered local;

	if (!srq)
		return VB_BAD_HANDLE(_SRQ);
	if (srq->receives.posted >= srq->attr.max_recv_dtos)
		return QUEUE_IS_FULL;

	DAT_RETURN result = gather(&local, segments, count, srq->attr.max_recv_iov, UINT64_MAX);

	return result ? result : post_receive(NULL, srq, &local, cookie);
}
