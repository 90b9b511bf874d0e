/* Checks the answer to a READ or an atomic, and stores it in the requester's buffer. */
#include "transport/answer.h"

#include "transport/requester.h"
#include "transport/sequence.h"

enum vb_outcome vb_answer_check_size(const struct vb_qp_record *own, const struct vb_send_wqe *wqe,
				     uint32_t offset, uint32_t length)
{
	return length == vb_segment_length(own, wqe->length, offset) ? VB_DONE : VB_BAD_RESPONSE;
}

enum vb_outcome vb_answer_open(const struct vb_responder *own, const struct vb_send_wqe *wqe,
			       struct vb_spans *buffer)
{
	buffer->count = 0;
	return vb_request_add_own_bytes(own->arena, own->qp, own->guard, wqe, buffer) ? VB_DONE
										      : VB_BAD_LKEY;
}

enum vb_outcome vb_answer_store(const struct vb_responder *own, const struct vb_send_wqe *wqe,
				const void *bytes, uint32_t offset, uint32_t length)
{
	const struct vb_span source = { .bytes = (char *)bytes, .length = length };
	struct vb_spans buffer;
	enum vb_outcome outcome = vb_answer_open(own, wqe, &buffer);

	if (outcome)
		return outcome;
	if (buffer.count && buffer.items->bytes && offset + length < buffer.items->length)
		vb_span_prefetch_next(&(struct vb_span){ .bytes = buffer.items->bytes + offset,
							 .length = length },
				      buffer.items->length - offset - length);
	return vb_copy_outcome(offset ? vb_spans_copy_part(buffer.items, offset, &source, 0, length)
				      : vb_spans_copy(buffer.items, &source, length),
			       VB_LOCAL_MEMORY_GONE, VB_LOCAL_MEMORY_GONE);
}
