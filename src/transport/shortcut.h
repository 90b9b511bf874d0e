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

static inline bool vb_shortcut_knows(const struct vb_shortcut *shortcut, unsigned opcode)
{
	return shortcut->opcodes >> opcode & 1;
}

/* All that the fast path needs of a request, which has one buffer. */
struct vb_brief {
	uint64_t wr_id;
	unsigned opcode, flags;
	struct ibv_sge own; /* with IBV_SEND_INLINE, an address that needs no key */
	uint64_t remote_address;
	uint32_t rkey, immediate;
};

static inline struct vb_brief vb_brief_of(const struct vb_send_wqe *wqe)
{
	bool is_inline = wqe->flags & IBV_SEND_INLINE;

	/*
	 * The fast path leaves an empty request alone, so one with several buffers counts as that.
	 */
	return (struct vb_brief){
		.wr_id = wqe->wr_id,
		.opcode = wqe->opcode,
		.flags = wqe->flags,
		.own = is_inline ? (struct ibv_sge){ (uintptr_t)wqe->sges, wqe->length, 0 }
		       : wqe->num_sge == 1 ? wqe->sges[0]
					   : (struct ibv_sge){ 0 },
		.remote_address = wqe->remote.address,
		.rkey = wqe->remote.rkey,
		.immediate = wqe->immediate,
	};
}

/*
 * Posts, executes and completes a request in one step, or does nothing and returns false. The
 * caller has the requester's lock, and has checked that the QP takes the request.
 */
bool vb_shortcut_post(struct vb_requester *requester, const struct vb_brief *brief);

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
