/* Copies the bytes of datagrams that have to wait. */
#include "transport/snapshot.h"

#include <stdlib.h>

/* Listed in its requester, because a leak checker does not look in shared memory. */
struct copy {
	struct vb_list node;
	char bytes[];
};

static void snapshot(struct vb_requester *requester, struct vb_guard *guard,
		     struct vb_send_wqe *wqe)
{
	struct vb_spans data;

	if ((wqe->flags & IBV_SEND_INLINE) || !wqe->length ||
	    wqe->length > vb_longest_message(requester->qp))
		return;
	data.count = 0;

	struct copy *copy = malloc(sizeof(*copy) + wqe->length);

	if (copy && vb_request_add_own_bytes(requester->arena, requester->qp, guard, wqe, &data) &&
	    !vb_spans_copy_part(&(struct vb_span){ .bytes = copy->bytes, .length = wqe->length }, 0,
				data.items, 0, wqe->length)) {
		vb_list_append(&requester->snapshots, &copy->node);
		wqe->snapshot = copy->bytes;
		wqe->flags |= VB_SEND_SNAPSHOT;
	} else {
		free(copy);
	}
	vb_guard_drop_all(guard);
}

VB_COLD void vb_snapshot_queued(struct vb_requester *requester)
{
	const struct vb_sq_record *sq = &requester->qp->sq;
	struct vb_guard *guard = vb_guard_get();

	/* Newest first, as far as the last that an earlier call saw. */
	for (uint32_t position = vb_sq_posted(sq); guard && position-- != sq->completed;) {
		struct vb_send_wqe *wqe = vb_sq_slot(requester->arena, sq, position);

		if (wqe->flags & VB_SEND_HAS_WAITED)
			break;
		wqe->flags |= VB_SEND_HAS_WAITED;
		snapshot(requester, guard, wqe);
	}
}

VB_COLD void vb_snapshot_drop(const struct vb_send_wqe *wqe)
{
	struct copy *copy = vb_container_of(wqe->snapshot, struct copy, bytes);

	vb_list_remove(&copy->node);
	free(copy);
}
