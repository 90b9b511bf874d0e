#include "transport/snapshot.h"

#include <stdlib.h>

static void snapshot(struct vb_requester *requester, struct vb_guard *guard,
		     struct vb_send_wqe *wqe)
{
	struct vb_spans data;

	if ((wqe->flags & IBV_SEND_INLINE) || !wqe->length ||
	    wqe->length > vb_longest_message(requester->qp))
		return;
	data.count = 0;

	const struct vb_span copy = { .bytes = malloc(wqe->length), .length = wqe->length };

	if (copy.bytes &&
	    vb_request_add_own_bytes(requester->arena, requester->qp, guard, wqe, &data) &&
	    !vb_spans_copy_part(&copy, 0, data.items, 0, copy.length)) {
		wqe->snapshot = copy.bytes;
		wqe->flags |= VB_SEND_SNAPSHOT;
	} else {
		free(copy.bytes);
	}
	vb_guard_drop_all(guard);
}

VB_COLD void vb_snapshot_queued(struct vb_requester *requester)
{
	const struct vb_sq_record *sq = &requester->qp->sq;
	struct vb_guard *guard = vb_guard_get();

	/* Newest first, as far as the last that an earlier call copied. */
	for (uint32_t position = vb_sq_posted(sq); guard && position-- != sq->completed;) {
		struct vb_send_wqe *wqe = vb_sq_slot(requester->arena, sq, position);

		if (wqe->flags & VB_SEND_SNAPSHOT)
			break;
		snapshot(requester, guard, wqe);
	}
}
