/*
 * Most requests use the peer and the keys of the one before. A QP remembers what the checks said of
 * those, and skips them for as long as nothing in the fabric has changed. The shortcut decides
 * nothing: whatever is not plainly the same again takes the ordinary path.
 */
#pragma once

#include "transport/request.h"

struct vb_requester;

struct vb_shortcut {
	uint64_t changes; /* vb_fabric_changes(), before any of the rest was looked up */
	vb_pid learnt_by;
	uint32_t opcodes; /* a bit for each that the peer takes */
	uint32_t peer_name;
	uint32_t misses;
	struct vb_destination to;
	struct vb_known_key local, remote, receive;
};

/* Executes and completes the oldest request, or does nothing and returns false. */
bool vb_shortcut_take(struct vb_requester *requester, struct vb_guard *guard,
		      const struct vb_send_wqe *wqe);

/* A WRITE is being posted: its first line can be on its way here while it is checked. */
static inline void vb_shortcut_foresee_write(const struct vb_shortcut *shortcut, uint32_t rkey,
					     uint64_t address)
{
	const struct vb_known_key *known = &shortcut->remote;

	if (rkey == known->key && address - known->start < known->length)
		vb_prefetch_for_write(known->bytes + (address - known->start));
}
