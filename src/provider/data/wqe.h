/*
 * Writing requests into a send queue, with the requester's lock or an open batch. Requests past the
 * queue's `posted` position are invisible to the link until the caller moves it.
 */
#pragma once

#include "base/explain.h"
#include "provider/control/ah.h"
#include "provider/control/qp.h"
#include "transport/frame.h"

enum {
	VB_SEND_FLAGS = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_IP_CSUM,
};

static inline bool vb_wqe_is_postable(const struct vb_soft_qp *qp, unsigned opcode, unsigned flags)
{
	const struct vb_qp_record *record = qp->requester.qp;

	return vb_qp_state(record) >= IBV_QPS_RTS && opcode < VB_OPCODES &&
	       (qp->postable_opcodes >> opcode & 1) &&
	       (!(flags & IBV_SEND_IP_CSUM) || record->type == IBV_QPT_RAW_PACKET);
}

static inline bool vb_wqe_may_begin(const struct vb_soft_qp *qp, uint32_t position, unsigned opcode,
				    unsigned flags)
{
	return vb_wqe_is_postable(qp, opcode, flags) &&
	       vb_sq_has_slot(&qp->requester.qp->sq, position);
}

VB_COLD void vb_wqe_note_unpostable(const struct vb_soft_qp *qp, unsigned opcode);
VB_COLD void vb_wqe_note_full(const struct vb_soft_qp *qp);

/* Notes why it may not, and returns the error. */
static inline int vb_wqe_refuse(const struct vb_soft_qp *qp, unsigned opcode, unsigned flags)
{
	if (!vb_wqe_is_postable(qp, opcode, flags)) {
		vb_wqe_note_unpostable(qp, opcode);
		return EINVAL;
	}
	vb_wqe_note_full(qp);
	return ENOMEM;
}

/* Starts a request with no data at `position`. */
static inline struct vb_send_wqe *vb_wqe_start(struct vb_soft_qp *qp, uint32_t position,
					       unsigned opcode, uint64_t wr_id, unsigned flags)
{
	struct vb_send_wqe *wqe = vb_sq_slot(qp->requester.arena, &qp->requester.qp->sq, position);

	wqe->wr_id = wr_id;
	wqe->length = 0;
	wqe->opcode = (uint8_t)opcode;
	wqe->flags = (flags & VB_SEND_FLAGS) | qp->forced_flags;
	wqe->num_sge = 0;
	wqe->immediate = 0;
	return wqe;
}

/* Both steps. */
static inline int vb_wqe_begin(struct vb_soft_qp *qp, uint32_t position, unsigned opcode,
			       uint64_t wr_id, unsigned flags, struct vb_send_wqe **wqe)
{
	if (vb_unlikely(!vb_wqe_may_begin(qp, position, opcode, flags)))
		return vb_wqe_refuse(qp, opcode, flags);
	*wqe = vb_wqe_start(qp, position, opcode, wr_id, flags);
	return 0;
}

static inline bool vb_wqe_has_too_many_sges(const struct vb_soft_qp *qp, size_t count)
{
	return vb_exceeds("num_sge", count, "the QP's max_send_sge", qp->cap.max_send_sge);
}

static inline int vb_wqe_set_sges(const struct vb_soft_qp *qp, struct vb_send_wqe *wqe,
				  const struct ibv_sge *sges, size_t count)
{
	uint64_t length = 0;

	if (vb_wqe_has_too_many_sges(qp, count))
		return EINVAL;
	for (size_t i = 0; i < count; i++) {
		wqe->sges[i] = sges[i];
		length += sges[i].length;
	}
	wqe->num_sge = (uint16_t)count;
	wqe->length = (uint32_t)VB_MIN(length, UINT32_MAX);
	return 0;
}

/* Appends to the request's inline bytes. */
static inline int vb_wqe_add_inline(const struct vb_soft_qp *qp, struct vb_send_wqe *wqe,
				    const void *bytes, size_t length)
{
	if (vb_unlikely(vb_operations[wqe->opcode].fetches))
		return vb_refuse(EINVAL, "a READ or an atomic cannot be inline");
	if (vb_unlikely(length > qp->cap.max_inline_data - wqe->length))
		return vb_refuse(EINVAL, "%zu inline bytes are above the QP's max_inline_data, %u",
				 wqe->length + length, qp->cap.max_inline_data);
	if (length)
		memcpy((char *)wqe->sges + wqe->length, bytes, length);
	wqe->flags |= IBV_SEND_INLINE;
	wqe->length += (uint32_t)length;
	return 0;
}

static inline void vb_wqe_set_remote(struct vb_send_wqe *wqe, uint32_t rkey, uint64_t address,
				     uint64_t operand, uint64_t swap)
{
	wqe->remote.rkey = rkey;
	wqe->remote.address = address;
	wqe->remote.operand = operand;
	wqe->remote.swap = swap;
}

/* Its 8 bytes travel as an operand, as other atomics' do. */
static inline void vb_wqe_set_atomic_write(struct vb_send_wqe *wqe, uint32_t rkey, uint64_t address,
					   const void *bytes)
{
	uint64_t value;

	memcpy(&value, bytes, sizeof(value));
	vb_wqe_set_remote(wqe, rkey, address, value, 0);
	memcpy(wqe->sges, &value, sizeof(value));
	wqe->flags |= IBV_SEND_INLINE;
	wqe->length = sizeof(value);
}

/* ibv_bind_mw is for type 1 windows, and work requests are for type 2. */
static inline int vb_wqe_set_bind(struct vb_send_wqe *wqe, const struct ibv_mw *mw,
				  enum ibv_mw_type type, uint32_t rkey,
				  const struct ibv_mw_bind_info *info)
{
	if (!mw || mw->type != type || (info->length && !info->mr))
		return vb_refuse(EINVAL, "this way of binding needs a type %d window and an MR",
				 type);
	/* The program chooses only the tag. */
	wqe->bind.key = vb_key_make(mw->handle, (uint8_t)rkey);
	wqe->bind.mr_key = info->mr ? info->mr->lkey : 0;
	wqe->bind.address = info->addr;
	wqe->bind.length = info->length;
	wqe->bind.access = info->mw_access_flags;
	return 0;
}

static inline int vb_wqe_set_tso(const struct vb_soft_qp *qp, struct vb_send_wqe *wqe,
				 const void *header, uint16_t header_size, uint16_t mss)
{
	if (!header || !mss || header_size < VB_ETHERNET_HEADER || header_size > qp->max_tso_header)
		return vb_refuse(EINVAL, "a TSO needs an mss, and a header of %d to %u bytes",
				 VB_ETHERNET_HEADER, qp->max_tso_header);
	wqe->tso.header_size = header_size;
	wqe->tso.mss = mss;
	memcpy(vb_tso_header(&qp->requester.qp->sq, wqe), header, header_size);
	return 0;
}

static inline int vb_wqe_set_destination(struct vb_send_wqe *wqe, struct ibv_ah *ah, uint32_t qpn,
					 uint32_t qkey)
{
	if (vb_unlikely(!ah))
		return vb_refuse(EINVAL, "a datagram needs an address handle");
	wqe->datagram.path = vb_soft_ah(ah)->path;
	wqe->datagram.qpn = qpn & VB_PSN_MASK;
	wqe->datagram.qkey = qkey;
	return 0;
}
