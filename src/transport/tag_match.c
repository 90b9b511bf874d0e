/* Matches a SEND against an SRQ's tags, and starts a rendezvous. */
#include "transport/tag_match.h"

#include <infiniband/tm_types.h>

#include "fabric/bells.h"
#include "object/tags.h"

/* A card counts in 16 bits, so it asks for the program's count long before they could wrap. */
enum {
	MOST_UNREPORTED = 1 << 14
};

struct headers {
	struct ibv_tmh tag;
	struct ibv_rvh rendezvous;
};

/* The whole message goes in an ordinary receive. */
static enum vb_outcome deliver_whole(struct vb_delivery *delivery, const struct vb_request *request,
				     const struct vb_tag_list *unexpected_in)
{
	const struct vb_recv_wqe *wqe = vb_delivery_take_oldest(delivery);

	if (!wqe)
		return VB_NO_RECEIVE;
	delivery->entry.opcode = unexpected_in ? IBV_WC_TM_RECV : IBV_WC_TM_NO_TAG;
	if (unexpected_in) {
		delivery->commit_value += UINT64_C(1) << 32;
		if ((uint32_t)(delivery->commit_value >> 32) - unexpected_in->reported >
		    MOST_UNREPORTED)
			delivery->entry.wc_flags |= IBV_WC_TM_SYNC_REQ;
	}
	return vb_delivery_complete(delivery, vb_delivery_scatter(delivery, wqe->sges, wqe->num_sge,
								  request->data, request->length));
}

static void take_tag(struct vb_delivery *delivery, struct vb_tag *tag, const struct ibv_tmh *header)
{
	delivery->commit_word = &tag->state;
	delivery->commit_value = VB_TAG_CONSUMED;
	delivery->entry.wr_id = tag->wr_id;
	delivery->entry.opcode = IBV_WC_TM_RECV;
	delivery->entry.wc_flags |= IBV_WC_TM_MATCH;
	delivery->entry.match =
		(struct vb_cqe_match){ be64toh(header->tag), be32toh(header->app_ctx),
				       vb_arena_ref(delivery->to->arena, tag) };
}

static enum vb_outcome deliver_eager(struct vb_delivery *delivery, const struct vb_request *request,
				     const struct vb_tag *tag)
{
	uint32_t length = request->length - (uint32_t)sizeof(struct ibv_tmh);
	struct vb_spans payload;

	payload.count = 0;
	vb_spans_add_rest(&payload, request->data, sizeof(struct ibv_tmh), request->length);
	delivery->entry.wc_flags |= IBV_WC_TM_DATA_VALID;
	return vb_delivery_complete(
		delivery, vb_delivery_scatter(delivery, &tag->buffer, 1, payload.items, length));
}

/* The program has to finish the rendezvous itself, from the headers. */
static enum vb_outcome leave_incomplete(struct vb_delivery *delivery,
					const struct vb_request *request, const struct vb_tag *tag)
{
	delivery->entry.byte_len = VB_MIN(request->length, tag->buffer.length);
	delivery->entry.status = IBV_WC_TM_RNDV_INCOMPLETE;
	return vb_delivery_complete(delivery,
				    vb_delivery_scatter(delivery, &tag->buffer, 1, request->data,
							delivery->entry.byte_len));
}

static void write_requests(const struct vb_destination *to, uint32_t position,
			   const struct vb_tag *tag, const struct headers *headers)
{
	struct vb_send_wqe *read = vb_sq_slot(to->arena, &to->qp->sq, position);
	struct vb_send_wqe *fin = vb_sq_slot(to->arena, &to->qp->sq, position + 1);
	struct ibv_tmh reply = { .opcode = IBV_TMH_FIN,
				 .app_ctx = headers->tag.app_ctx,
				 .tag = headers->tag.tag };

	*read = (struct vb_send_wqe){
		.wr_id = tag->wr_id,
		.length = be32toh(headers->rendezvous.len),
		.opcode = IBV_WR_RDMA_READ,
		.flags = VB_SEND_RENDEZVOUS,
		.num_sge = 1,
		.remote = { .address = be64toh(headers->rendezvous.va),
			    .rkey = be32toh(headers->rendezvous.rkey),
			    .tag = vb_arena_ref(to->arena, tag) },
	};
	read->sges[0] = tag->buffer;
	/* It frees the sender's buffer, so it waits until the READ will not be repeated. */
	*fin = (struct vb_send_wqe){ .length = sizeof(reply),
				     .opcode = IBV_WR_SEND,
				     .flags = VB_SEND_RENDEZVOUS | IBV_SEND_INLINE |
					      IBV_SEND_FENCE };
	memcpy(fin->sges, &reply, sizeof(reply));
}

/* Reports the match, and leaves the READ and the FIN to the QP's owner, as for any request. */
static enum vb_outcome start_rendezvous(struct vb_delivery *delivery, const struct vb_tag *tag,
					const struct headers *headers)
{
	struct vb_qp_record *qp = delivery->to->qp;
	uint32_t position = vb_sq_posted(&qp->sq);

	if (!vb_sq_has_slot(&qp->sq, position + VB_RENDEZVOUS_REQUESTS - 1))
		return VB_BUSY;
	write_requests(delivery->to, position, tag, headers);
	delivery->commit_value = (uint64_t)qp->object.number << 32 | VB_TAG_FETCHING;
	delivery->entry.byte_len = be32toh(headers->rendezvous.len);
	delivery->entry.match.finished = 0;

	enum vb_outcome outcome = vb_delivery_complete(delivery, VB_DONE);

	if (!outcome) {
		vb_sq_publish(&qp->sq, position + VB_RENDEZVOUS_REQUESTS);
		vb_bell_ring_for_qp(qp->object.owner, qp->object.number);
	}
	return outcome;
}

enum vb_outcome vb_tag_match_deliver(struct vb_delivery *delivery, const struct vb_request *request)
{
	struct vb_arena *arena = delivery->to->arena;
	struct vb_tag_list *list = vb_arena_at(arena, delivery->to->rq->tags);
	struct headers headers = { 0 };
	struct vb_span start = { .bytes = (char *)&headers,
				 .length = VB_MIN(request->length, (uint32_t)sizeof(headers)) };
	int result = vb_spans_copy(&start, request->data, start.length);
	uint8_t opcode = headers.tag.opcode;

	if (result)
		return vb_copy_outcome(result, VB_LOCAL_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
	delivery->entry.match = (struct vb_cqe_match){ 0 };
	if (request->length < sizeof(headers.tag) ||
	    (opcode != IBV_TMH_EAGER && opcode != IBV_TMH_RNDV))
		return deliver_whole(delivery, request, NULL);

	struct vb_tag *tag = vb_tags_match(arena, list, be64toh(headers.tag.tag));

	if (!tag)
		return deliver_whole(delivery, request, list);
	take_tag(delivery, tag, &headers.tag);
	if (opcode == IBV_TMH_EAGER)
		return deliver_eager(delivery, request, tag);
	if (request->length < sizeof(headers) || request->length > VB_MAX_RENDEZVOUS_HEADER ||
	    be32toh(headers.rendezvous.len) > tag->buffer.length)
		return leave_incomplete(delivery, request, tag);
	return start_rendezvous(delivery, tag, &headers);
}
