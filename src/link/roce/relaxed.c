/* Lands a few bytes of a WRITE after those that came behind them. */
#include "link/roce/relaxed.h"

#include "base/journal.h"
#include "transport/responder.h"
#include "transport/write_target.h"

/* A CPU that watches the memory needs time to see the gap, but a long run cannot afford it. */
enum {
	GAPS_THAT_LAST = 1024
};

static _Atomic uint64_t candidates;

bool vb_roce_land_withheld(const struct vb_responder *responder, struct vb_roce_withheld *withheld)
{
	const struct vb_span bytes = { .bytes = withheld->bytes, .length = withheld->length };
	struct vb_request request = { .operation = &vb_operations[IBV_WR_RDMA_WRITE],
				      .data = &bytes,
				      .length = bytes.length,
				      .rkey = withheld->rkey,
				      .address = withheld->address,
				      .srqn = withheld->srqn };
	unsigned depth = vb_guard_depth(responder->guard);

	if (withheld->naps)
		vb_nap(withheld->naps);
	withheld->naps = 0;

	enum vb_outcome outcome = vb_respond(responder, &request);

	vb_guard_drop_to(responder->guard, depth);
	if (outcome != VB_BUSY)
		withheld->length = 0;
	return !outcome;
}

static enum vb_outcome withhold(const struct vb_responder *responder,
				struct vb_roce_withheld *withheld, const struct vb_request *request,
				uint64_t target)
{
	uint32_t length =
		VB_MIN(request->length, VB_CACHE_LINE - (uint32_t)(target % VB_CACHE_LINE));
	const struct vb_span rest = { .bytes = request->data->bytes + length,
				      .length = request->length - length };
	struct vb_request later_part = *request;

	later_part.data = &rest;
	later_part.length = rest.length;
	later_part.address += length;
	later_part.offset += length;

	enum vb_outcome outcome = vb_respond(responder, &later_part);

	if (outcome)
		return outcome;
	*withheld = (struct vb_roce_withheld){ .address = request->address,
					       .target = target,
					       .rkey = request->rkey,
					       .srqn = request->srqn };
	memcpy(withheld->bytes, request->data->bytes, length);
	withheld->length = length;
	return VB_DONE;
}

enum vb_outcome vb_roce_write_relaxed(const struct vb_responder *responder,
				      struct vb_roce_withheld *withheld, struct vb_request *request)
{
	const struct vb_write_target target = vb_write_target_of(responder, request);
	bool overlaps = target.address < withheld->target + withheld->length &&
			withheld->target < target.address + request->length;

	if (withheld->length && (!target.is_relaxed || overlaps) &&
	    !vb_roce_land_withheld(responder, withheld))
		return VB_BUSY;
	if (withheld->length || !target.is_relaxed || !request->length)
		return vb_respond(responder, request);

	const struct vb_subject subject = vb_subject_of(VB_SUBJECT_WIRE, 1, ++candidates);

	if (!vb_subject_is_struck(&subject, VB_RELAXED_ORDER))
		return vb_respond(responder, request);

	enum vb_outcome outcome = withhold(responder, withheld, request, target.address);

	if (!outcome) {
		withheld->naps = subject.number <= GAPS_THAT_LAST;
		vb_journal_decision(&subject, VB_RELAXED_ORDER, false,
				    "is part of a WRITE, and its first bytes do not land yet");
	}
	return outcome;
}
